"""The files of a model, in a folder of the user's or in Hugging Face's cache."""

import os
import re
from pathlib import Path
from typing import Final

from .messages import ModelError

GRAPHS: Final = "model.onnx", "onnx/model.onnx"
TOKENIZER: Final = "tokenizer.json"
POOLING: Final = "1_Pooling/config.json"
PROMPTS: Final = "config_sentence_transformers.json"
_SMALL_FILES: Final = [TOKENIZER, POOLING, PROMPTS]
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_CHOOSE: Final = "Set endpoint.search_model to a model with an ONNX build"
_EXAMPLE: Final = "such as Xenova/all-MiniLM-L6-v2"


def graph_in(folder: Path) -> Path | None:
    return next((folder / each for each in GRAPHS if (folder / each).is_file()), None)


def find_model(name: str, base_folder: Path, *, may_download: bool) -> Path | None:
    """Return the model's folder, or None if it has yet to be downloaded. Raises ModelError."""
    folder = base_folder / os.path.expanduser(name)
    if folder.is_dir():
        if not _is_whole(folder):
            lacking = TOKENIZER if graph_in(folder) else " or ".join(GRAPHS)
            raise ModelError(f"{folder} has no {lacking}. {_CHOOSE} and its tokenizer, {_EXAMPLE}.")
        return folder
    if folder.exists() or not _HUB_NAME.fullmatch(name):
        raise ModelError(
            f"{folder} is not a folder. Set endpoint.search_model to a model's folder, "
            f"or to its whole name on Hugging Face, {_EXAMPLE}."
        )
    return _downloaded(name) or (_download(name, folder) if may_download else None)


def _is_whole(folder: Path) -> bool:
    return graph_in(folder) is not None and (folder / TOKENIZER).is_file()


def _downloaded(name: str) -> Path | None:
    from huggingface_hub import errors, snapshot_download  # A folder does without this import.

    try:
        folder = Path(snapshot_download(name, allow_patterns=_SMALL_FILES, local_files_only=True))
    except (errors.LocalEntryNotFoundError, errors.HFValidationError):
        return None
    return folder if _is_whole(folder) else None


def _download(name: str, folder: Path) -> Path:
    from huggingface_hub import constants, list_repo_files, snapshot_download

    if constants.HF_HUB_OFFLINE:
        raise ModelError(f"{name} has yet to be downloaded. Unset HF_HUB_OFFLINE for one run.")
    try:
        files = list_repo_files(name)
        graph = next((each for each in GRAPHS if each in files), None)
        if graph and TOKENIZER in files:
            # The graph comes last, so that a download which has it is known to be whole.
            snapshot_download(name, allow_patterns=[*_SMALL_FILES, f"{graph}[._]data"])
            return Path(snapshot_download(name, allow_patterns=graph))
    except Exception as error:  # Which HTTP library raises it depends on the hub's version.
        raise ModelError(_why_not_downloaded(name, folder, error)) from None
    lacking = TOKENIZER if graph else " or ".join(GRAPHS)
    raise ModelError(f"{name} on Hugging Face has no {lacking}. {_CHOOSE}, {_EXAMPLE}.")


def _why_not_downloaded(name: str, folder: Path, error: Exception) -> str:
    """The error's own text is left out, as it may hold a proxy's password or a signed URL."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404) or type(error).__name__ == "HFValidationError":
        return (
            f"Hugging Face has no model {name} that we may read, and {folder} is not a folder. "
            "Check endpoint.search_model. A private model needs HF_TOKEN."
        )
    if isinstance(error, OSError) and error.strerror:
        return f"{name} could not be stored: {error.strerror}. Check the folder HF_HOME."
    cause = f"HTTP {status}" if status else type(error).__name__
    return (
        f"{name} could not be downloaded from Hugging Face ({cause}). "
        "Check the network, or set endpoint.search_model to a folder that holds the model."
    )

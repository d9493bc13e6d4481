"""The embedding model: a tokenizer and an ONNX graph, laid out as by Sentence Transformers."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final, TypeAlias

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Padding, Tokenizer, Truncation

from .messages import ModelError
from .model_files import POOLING, PROMPTS, TOKENIZER, graph_in

Floats: TypeAlias = NDArray[np.float32]

_MAX_TOKENS: Final = 128
_UNKNOWN_TOKENS: Final = "[UNK]", "<unk>"
_MAX_UNKNOWN: Final = 0.4  # As a share of a text's tokens.
_MIN_DIMENSIONS: Final = 32  # A classifier or a reranker gives fewer numbers.
# Each makes one vector of those of a text's tokens. Its length does not matter.
_POOLINGS: Final[dict[str, Callable[[Floats], Floats]]] = {
    "mean": lambda tokens: tokens.mean(axis=0),
    "mean_sqrt_len_tokens": lambda tokens: tokens.mean(axis=0),
    "max": lambda tokens: tokens.max(axis=0),
    "cls": lambda tokens: tokens[0],
    "lasttoken": lambda tokens: tokens[-1],
}
# Older files have a flag for each mode, and three flags are not named as their modes are.
_MODE_OF_FLAG: Final = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}


def unit(vectors: Floats) -> Floats:
    scaled: Floats = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)
    return scaled


class EmbeddingModel:
    def __init__(self, folder: Path) -> None:
        graph = graph_in(folder)
        assert graph
        with _reading(folder / POOLING):
            pooling = _pooling_mode(_settings(folder / POOLING))
        with _reading(folder / PROMPTS):
            settings = _settings(folder / PROMPTS)
            self._query_prompt = _prompt(settings, "query")
            self._document_prompt = _prompt(settings, "document", "passage", "corpus")
        with _reading(folder / TOKENIZER):
            tokenizer = Tokenizer.from_str((folder / TOKENIZER).read_text("utf-8-sig"))
            tokenizer.padding, tokenizer.truncation = Padding(), Truncation(_MAX_TOKENS)
            self._tokenizer = tokenizer.compile()
        with _reading(graph):
            self._session = _open_session(graph)
        self._pool = _POOLINGS[pooling]
        outputs = [each.name for each in self._session.get_outputs()]
        self._output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]
        self.dimensions = self.documents(["test"]).shape[-1]
        if self.dimensions < _MIN_DIMENSIONS or self._output == "logits":
            raise ModelError(f"{graph} is not an embedding model. Choose one that is.")
        files = [graph, *sorted(graph.parent.glob(f"{graph.name}[._]data")), folder / TOKENIZER]
        # All that a stored vector depends on.
        prompts = self._query_prompt, self._document_prompt
        self.identity = [*map(_digest, files), pooling, *prompts, _MAX_TOKENS]

    def can_read(self, text: str) -> bool:
        """Whether the text is in a script that the model knows."""
        tokens = self._tokenizer.tokenize(text, add_special_tokens=False)
        return sum(each in _UNKNOWN_TOKENS for each in tokens) < _MAX_UNKNOWN * len(tokens)

    def queries(self, texts: Sequence[str]) -> Floats:
        return self._embed([self._query_prompt + text for text in texts])

    def documents(self, texts: Sequence[str]) -> Floats:
        return self._embed([self._document_prompt + text for text in texts])

    def _embed(self, texts: list[str]) -> Floats:
        encodings = self._tokenizer.encode_batch(texts)
        mask = np.array([each.attention_mask for each in encodings])
        known = {
            "input_ids": np.array([each.ids for each in encodings]),
            "attention_mask": mask,
            "token_type_ids": np.zeros_like(mask),
            "position_ids": np.indices(mask.shape)[1],
        }
        inputs = {
            each.name: known[each.name].astype(np.int32 if "int32" in each.type else np.int64)
            for each in self._session.get_inputs()
            if each.name in known
        }
        output = self._session.run([self._output], inputs)[0].astype(np.float32)
        if output.ndim == 3:  # A vector for each token.
            output = np.array([self._pool(o[m == 1]) for o, m in zip(output, mask, strict=True)])
        return unit(output)


def _open_session(graph: Path) -> Any:
    options = onnxruntime.SessionOptions()
    # With one thread there is no pool that spins, and the other cores stay free for calls.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    onnxruntime.disable_telemetry_events()
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = str(error).replace(str(path), path.name).rstrip(".\n")
        raise ModelError(
            f"{path} cannot be used: {cause}. Replace it, or choose another model."
        ) from None


def _settings(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def _pooling_mode(settings: dict[str, Any]) -> str:
    flags = [key.partition("pooling_mode_")[2] for key, value in settings.items() if value is True]
    modes = settings.get("pooling_mode") or [_MODE_OF_FLAG.get(f, f) for f in flags if f] or "mean"
    mode = (modes if isinstance(modes, str) else " and ".join(modes)).lower()
    if mode not in _POOLINGS:
        raise ValueError(f"pooling by {mode} is not supported")
    return mode


def _prompt(settings: dict[str, Any], *names: str) -> str:
    prompts = settings.get("prompts") or {}
    candidates = (prompts.get(name) for name in (*names, settings.get("default_prompt_name")))
    return str(next(filter(None, candidates), ""))


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

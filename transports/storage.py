"""Files that outlive a run. Each holds its format's version, and is only ever replaced whole."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Final, TypeVar

import msgspec
import platformdirs

T = TypeVar("T", bound=msgspec.Struct)

_APP: Final = "mcp-actor-runtime"


class Damaged(Exception):
    """The file is there, but cannot be used."""


def state_folder() -> Path:
    return platformdirs.user_state_path(_APP)


def cache_folder() -> Path:
    return platformdirs.user_cache_path(_APP)


def digest(*parts: object) -> str:
    """A file name that tells these parts from any others, and reveals none of them."""
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:32]


def make_private(folder: Path) -> None:
    if not folder.is_dir():
        make_private(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)


def write_atomically(path: Path, data: bytes, mode: int = 0o600) -> None:
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        os.replace(draft, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise


def save(path: Path, record: msgspec.Struct) -> None:
    make_private(path.parent)
    write_atomically(path, msgspec.json.encode(record) + b"\n")


def load(path: Path, kind: type[T]) -> T | None:
    """None if there is no such file. Raises Damaged."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, msgspec.DecodeError, RecursionError) as error:
        raise Damaged(f"{path} cannot be read: {error}") from None

"""Files that outlive a run. Each holds its format's version, and is only ever replaced whole."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Final, TypeVar

import msgspec

from . import files

T = TypeVar("T", bound=msgspec.Struct)

_APP: Final = "mcp-actor-runtime"


class Damaged(Exception):
    """A stored file exists, but cannot be read or decoded."""


def state_folder() -> Path:
    return files.user_folder("state", _APP)


def default_config() -> Path:
    """Returns the config that a command means when it is given none."""
    return files.user_folder("config", _APP) / "config.toml"


def cache_folder() -> Path:
    return files.user_folder("cache", _APP)


def digest(*parts: object) -> str:
    """Returns a hash of the parts that can serve as a file name and reveals none of them."""
    import hashlib  # It takes 4 MB, which `runtime attach` cannot spare.

    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:32]


def make_private(folder: Path) -> None:
    """Creates a folder and any missing parents, for the owner only."""
    if folder.is_dir():
        return
    if folder.parent != folder:  # Else it is a drive that is not there.
        make_private(folder.parent)
    try:
        files.create_private_folder(folder)
    except FileExistsError:
        if not folder.is_dir():
            raise


def write_atomically(
    path: Path, data: bytes, mode: int | None = 0o600, *, durable: bool = True
) -> None:
    """Replaces a file in one step, so that no reader ever sees half of it.

    If `mode` is None, the umask decides. Unless the write is `durable`, a power cut may damage the
    file.
    """
    draft = path.with_name(f".draft-{os.urandom(8).hex()}")
    try:
        with open(files.create_draft(draft, path, mode), "wb") as file:
            file.write(data)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        files.replace(draft, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise


def save(path: Path, record: msgspec.Struct, *, durable: bool = True) -> None:
    make_private(path.parent)
    write_atomically(path, msgspec.json.encode(record) + b"\n", durable=durable)


def load(path: Path, kind: type[T]) -> T | None:
    """Returns the record in a file, or None if there is no such file. Raises Damaged."""
    try:
        return msgspec.json.decode(files.read_bytes(path), type=kind)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, msgspec.DecodeError, RecursionError) as error:
        raise Damaged(f"{path} cannot be read: {error}") from None

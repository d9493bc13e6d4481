"""The record of a failed start, by which the windows that waited for it need not each try."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeAlias

from msgspec import Struct

from runtime.control.instances import failure_file
from transports import storage

ConfigStamp: TypeAlias = tuple[int, int, int] | None


class FailedStart(Struct, kw_only=True):
    version: Literal[1] = 1
    at: float
    config_stamp: ConfigStamp
    reason: str


def stamp_of(config: Path) -> ConfigStamp:
    with suppress(OSError):
        found = config.stat()
        return found.st_ino, found.st_size, found.st_mtime_ns
    return None


def save(config: Path, stamp: ConfigStamp, reason: str) -> None:
    """Call this while the start lock is held."""
    with suppress(OSError, UnicodeError):
        failed = FailedStart(at=time.time(), config_stamp=stamp, reason=reason)
        storage.save(failure_file(config), failed, durable=False)


def latest(config: Path) -> FailedStart | None:
    with suppress(storage.Damaged):
        return storage.load(failure_file(config), FailedStart)
    return None

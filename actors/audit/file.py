"""The file of the audit log, which stays open and holds only whole lines. Everything here blocks.

Other processes may append to it, rename it or truncate it at any time.
"""

import errno
import os
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final, TypeAlias

from transports import files
from transports.sockets import lacks_descriptors

Line: TypeAlias = bytes | bytearray

_USUAL_LINE: Final = 1024
_LOCK_TIMEOUT: Final = 1.0
_LOCK_PAUSE: Final = 0.001


def open_log(path: Path) -> int:
    return files.open_private(path, os.O_RDWR | os.O_APPEND | os.O_CREAT)


class AuditFile:
    """Only one thread at a time may use it."""

    def __init__(self) -> None:
        self._descriptor: int | None = None

    def append(self, path: Path, lines: Sequence[Line]) -> tuple[int, OSError | None]:
        """Return how many lines were written, and why the rest were not.

        With no lines, find out whether one could be written.
        """
        data = lines[0] if len(lines) == 1 else b"".join(lines)
        written = 0
        try:
            descriptor = self._open(path)
            _check_room(descriptor, path, len(lines[0]) if lines else _USUAL_LINE)
            if lines:
                with _locked(descriptor):
                    _end_torn_line(descriptor)
                    try:
                        while written < len(data):
                            written += os.write(descriptor, memoryview(data)[written:])
                    except OSError:
                        _take_back(descriptor, written - data.rfind(b"\n", 0, written) - 1)
                        raise
        except OSError as error:
            return data.count(b"\n", 0, written), error.with_traceback(None)
        return len(lines), None

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with suppress(OSError):  # It is closed all the same.
                os.close(descriptor)

    def _open(self, path: Path) -> int:
        """Return the descriptor to write to, which is a new one only after a rotation."""
        if self._descriptor is not None:
            ours = os.fstat(self._descriptor)
            with suppress(OSError):
                if os.path.samestat(ours, os.stat(path)):
                    return self._descriptor
            if not ours.st_nlink:  # It was deleted, so nobody would read what is added.
                self.close()
        try:
            descriptor = open_log(path)
        except OSError as error:
            if self._descriptor is not None and lacks_descriptors(error):
                return self._descriptor  # The rotated file is better than none.
            raise
        self.close()
        self._descriptor = descriptor
        return descriptor


def _check_room(descriptor: int, path: Path, size: int) -> None:
    """Raise the error that writing this much would, as far as that is known without trying."""
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        files.check_room(descriptor, path, size)
    else:
        os.write(descriptor, b"")


@contextmanager
def _locked(descriptor: int) -> Iterator[None]:
    """Keep other runtimes out, whose line would look torn while it is being written."""
    deadline = time.monotonic() + _LOCK_TIMEOUT
    while not _try_to_lock(descriptor):  # A blocking call could wait for good on a stopped process.
        if time.monotonic() >= deadline:
            raise OSError(errno.EWOULDBLOCK, "Another process keeps it locked")
        time.sleep(_LOCK_PAUSE)
    try:
        yield
    finally:
        with suppress(OSError):
            files.unlock(descriptor)


def _try_to_lock(descriptor: int) -> bool:
    try:
        files.lock(descriptor)
    except OSError as error:  # A file system that has no locks is written without.
        return not isinstance(error, BlockingIOError)
    return True


def _end_torn_line(descriptor: int) -> None:
    """Begin a new line if a process was killed in the middle of one."""
    status = os.fstat(descriptor)
    if stat.S_ISREG(status.st_mode) and status.st_size:
        os.lseek(descriptor, status.st_size - 1, os.SEEK_SET)
        if os.read(descriptor, 1) not in (b"\n", b""):
            os.write(descriptor, b"\n")


def _take_back(descriptor: int, size: int) -> None:
    """Remove the last bytes that were written, unless the file has changed since."""
    with suppress(OSError):  # Then the next write ends the line.
        end = os.lseek(descriptor, 0, os.SEEK_CUR)
        if size and os.fstat(descriptor).st_size == end:
            os.ftruncate(descriptor, end - size)

"""Notices when a hidden file is replaced.

A mount covers a file, not its name. An editor saves by renaming a new file to that name, and the
sandbox would then see the new one. No mount prevents this, so the sandbox has to end at once.
"""

import sys

assert sys.platform == "linux"

import ctypes
import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Final

import trio

from .paths import resolve
from .settings import SandboxError

_NEW_NAMES: Final = 0x80 | 0x100  # IN_MOVED_TO and IN_CREATE
_libc: Final = ctypes.CDLL(None, use_errno=True)


class ReplacementWatch:
    """Watches some paths, which need not exist. Making and closing one both block."""

    def __init__(self, paths: Iterable[Path], is_shown: Callable[[Path], bool]) -> None:
        self._is_shown = is_shown
        with ExitStack() as stack:
            self._inotify = _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
            stack.callback(os.close, self._inotify)
            # Each is held open, so that a new file cannot get its number.
            self._originals: dict[Path, os.stat_result | None] = dict.fromkeys(paths)
            for path in self._originals:
                with suppress(OSError):
                    stack.callback(os.close, descriptor := os.open(path, os.O_PATH))
                    self._originals[path] = os.fstat(descriptor)
            self._watch_folders()
            self.close = stack.pop_all().close

    async def wait(self) -> Path:
        """Returns the first path that leads to another file than it did."""
        while True:
            self._watch_folders()  # One on the way may be new.
            for path, original in self._originals.items():
                with suppress(OSError):
                    found = os.stat(path)
                    if not (original and os.path.samestat(found, original)):
                        return path
            await trio.lowlevel.wait_readable(self._inotify)
            os.read(self._inotify, 65536)

    def _watch_folders(self) -> None:
        for real, links in map(resolve, self._originals):
            for folder in *filter(self._is_shown, real.parents), *(link.parent for link in links):
                if os.path.isdir(folder) and os.access(folder, os.R_OK):
                    _checked(_libc.inotify_add_watch(self._inotify, bytes(folder), _NEW_NAMES))


def _checked(result: int) -> int:
    if result < 0:
        raise SandboxError(
            f"the files to hide from it cannot be watched ({os.strerror(ctypes.get_errno())}); "
            "raise the limits in fs.inotify, or keep the config outside the listed folders"
        )
    return result

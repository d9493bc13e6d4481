"""A process that outlives the runtime just long enough to end what the runtime left behind.

SIGKILL runs no clean-up, but it does close our end of the warden's pipe. The warden waits as a
shell, which costs a megabyte where an idle Python costs ten.
"""

import itertools
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Final

import trio

from . import process_tree

# Each line is the whole list of process groups, so the last one read is the one to end.
_SCRIPT: Final = """
trap '' HUP INT TERM
while read -r line; do groups=$line; done
exec "$@" $groups
"""
_SWEEP_TIMEOUT: Final = 5.0


class Launcher:
    def __init__(self) -> None:
        self._variable = f"MCP_RUNTIME_{os.urandom(8).hex().upper()}"
        self._serials = itertools.count()
        self._groups: set[int] = set()
        self._process: subprocess.Popen[bytes] | None = None

    def mark(self) -> tuple[str, str]:
        """A variable for one server's environment, by which its orphans can be found."""
        self._tell()
        return self._variable, f"{next(self._serials)}."

    @contextmanager
    def watching(self, group: int) -> Iterator[None]:
        self._groups.add(group)
        self._tell()
        try:
            yield
        finally:
            self._groups.discard(group)
            self._tell()

    def _tell(self) -> None:
        if self._process is None or self._process.poll() is not None:
            self._process = self._start()
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.write(" ".join(map(str, self._groups)).encode() + b"\n")

    def _start(self) -> subprocess.Popen[bytes]:
        sweep = [sys.executable, "-I", "-S", process_tree.__file__, f"{self._variable}="]
        return subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "runtime-warden", *sweep],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Out of reach of a signal to the runtime's whole group.
        )

    def dismiss(self) -> None:
        """Let the warden sweep, and wait for it. Blocks."""
        if self._process:
            with suppress(subprocess.TimeoutExpired):
                self._process.communicate(timeout=_SWEEP_TIMEOUT)


@asynccontextmanager
async def open_launcher() -> AsyncIterator[Launcher]:
    """The process itself starts with the first server."""
    launcher = Launcher()
    try:
        yield launcher
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(launcher.dismiss)

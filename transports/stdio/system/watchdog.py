"""The launcher's watchdog: a process that outlives the runtime to end what that left running.

SIGKILL runs no clean-up, but it does close our end of the watchdog's pipe. The watchdog waits as
a shell, which costs a megabyte where an idle Python costs ten.
"""

import itertools
import os
import subprocess
import sys
from contextlib import suppress
from typing import Final

import trio

from . import process_tree

# Each line is the whole list of process groups, so the last one read is the one to end.
_SCRIPT: Final = """
trap '' HUP INT TERM
while read -r line; do groups=$line; done
exec "$@" $groups
"""
_EXIT_TIMEOUT: Final = 5.0


class Watchdog:
    """The runtime's side of the watchdog. The process starts when it is first needed."""

    def __init__(self) -> None:
        self._variable = f"MCP_RUNTIME_{os.urandom(8).hex().upper()}"
        self._serials = itertools.count()
        self._groups: set[int] = set()
        self._process: subprocess.Popen[bytes] | None = None

    def new_mark(self) -> tuple[str, str]:
        """Returns a variable and a value for a child's environment, to find its orphans by."""
        self._send_groups()
        return self._variable, f"{next(self._serials)}."

    def add_group(self, group: int) -> None:
        self._groups.add(group)
        self._send_groups()

    def remove_group(self, group: int) -> None:
        self._groups.discard(group)
        self._send_groups()

    async def aclose(self) -> None:
        """Closes the pipe, and waits while the watchdog ends what is left."""
        if self._process is not None:
            with suppress(subprocess.TimeoutExpired):
                await trio.to_thread.run_sync(self._process.communicate, None, _EXIT_TIMEOUT)

    def _send_groups(self) -> None:
        if self._process is None or self._process.poll() is not None:
            self._process = self._start()
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.write(" ".join(map(str, self._groups)).encode() + b"\n")

    def _start(self) -> subprocess.Popen[bytes]:
        end_all = [sys.executable, "-I", "-S", process_tree.__file__, f"{self._variable}="]
        return subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "runtime-warden", *end_all],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Out of reach of a signal to the runtime's whole group.
        )

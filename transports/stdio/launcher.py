"""The launcher, which starts and stops every child process.

Its whole interface is `Launcher.start` and the `ChildProcess` that this returns. Signals, Job
Objects and the sandbox stay behind it, in `system/`.
"""

import enum
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Final, Protocol

import trio

from ..descriptors import RECEIVE_SIZE
from .command import Command

# How long a server gets after its stdin closes, and again after TERM where there is one.
STOP_GRACE: Final = 2.0


class ProcessRole(enum.Enum):
    """What a child process is for. That decides which pipes it gets and how it is stopped."""

    # It has all three pipes. Its stdin is closed, and later it and its descendants are ended.
    SERVER = enum.auto()
    # It has stdout and stderr. It and its descendants are killed.
    JOB = enum.auto()
    # It has only stdout. It and its children are killed unless it has exited by itself, because it
    # may have started something that the user wants to keep, such as an agent or a browser.
    HELPER = enum.auto()
    # It has stdin and stdout, and is a program of ours. It and its children are killed.
    WORKER = enum.auto()

    def pipes(self, merge_stderr: bool) -> tuple[int, int]:
        """Returns the `stdin` and `stderr` arguments of `open_process`."""
        return {
            ProcessRole.SERVER: (subprocess.PIPE, subprocess.PIPE),
            ProcessRole.JOB: (
                subprocess.DEVNULL,
                subprocess.STDOUT if merge_stderr else subprocess.PIPE,
            ),
            ProcessRole.HELPER: (subprocess.DEVNULL, subprocess.DEVNULL),
            ProcessRole.WORKER: (subprocess.PIPE, subprocess.DEVNULL),
        }[self]


class RunningSandbox(Protocol):
    end_reason: str | None  # Why it ended its process, if it did.

    async def serve(self) -> None: ...

    async def aclose(self) -> None: ...


class SystemProcess(Protocol):
    """What is needed of `trio.Process`."""

    pid: int
    stdin: trio.abc.SendStream | None
    stdout: trio.abc.ReceiveStream | None
    stderr: trio.abc.ReceiveStream | None

    @property
    def returncode(self) -> int | None: ...

    async def wait(self) -> int: ...


class ChildProcess(ABC):
    """A process that the launcher has started. Whoever asked for it must call `stop`."""

    # If it has a sandbox. Whoever asked for it must then start a task for this one's `serve`.
    confinement: RunningSandbox | None = None

    def __init__(self, process: SystemProcess) -> None:
        assert process.stdout is not None
        self._process = process
        self.pid = process.pid
        self.stdin, self.stdout, self.stderr = process.stdin, process.stdout, process.stderr
        self.stderr_ended = trio.Event()

    @property
    def returncode(self) -> int | None:
        return self._process.returncode

    async def wait(self) -> int:
        return await self._process.wait()

    async def read_stderr(self, sink: Callable[[bytes], object]) -> None:
        """Passes all of stderr to `sink`, and then sets `stderr_ended`."""
        assert self.stderr is not None
        while data := await self.stderr.receive_some(RECEIVE_SIZE):
            sink(bytes(data))
        self.stderr_ended.set()

    async def stop(self) -> None:
        """Ends the process in the way that its role asks for. This cannot be cancelled."""
        with trio.CancelScope(shield=True):
            try:
                await self._stop()
            finally:
                if self.confinement:
                    await self.confinement.aclose()

    @abstractmethod
    async def _stop(self) -> None: ...

    async def _close_pipes(self) -> None:
        for stream in filter(None, [self.stdin, self.stdout, self.stderr]):
            await stream.aclose()


class Launcher(ABC):
    @abstractmethod
    async def start(
        self, command: Command, role: ProcessRole, *, merge_stderr: bool = False
    ) -> ChildProcess:
        """Starts a process, or raises OSError. `merge_stderr` sends a job's stderr to stdout."""

    @abstractmethod
    async def aclose(self) -> None:
        """Ends whatever servers and jobs have left running. This cannot be cancelled."""

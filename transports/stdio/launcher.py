"""The launcher, which starts and stops every child process.

Its whole interface is `Launcher.start` and the `ChildProcess` that this returns. Signals, process
groups, the watchdog and the sandbox stay behind it, so that another system needs no other change.
"""

import enum
import os
import signal
import subprocess
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Final

import attrs
import trio

from ..descriptors import RECEIVE_SIZE
from .command import Command
from .process_tree import ProcessTree, find_marked
from .watchdog import Watchdog

if TYPE_CHECKING:
    from ..sandbox.confinement import Confinement

# How long a server gets after its stdin closes, and again after TERM.
STOP_GRACE: Final = 2.0


class ProcessRole(enum.Enum):
    """What a child process is for. That decides which pipes it gets and how it is stopped."""

    # It has all three pipes. Its stdin is closed, then it and its descendants get TERM, then KILL.
    SERVER = enum.auto()
    # It has stdout and stderr. It and its descendants get KILL.
    JOB = enum.auto()
    # It has only stdout. Its process group gets KILL unless it has exited by itself, because it
    # may have started something that the user wants to keep, such as an agent or a browser.
    HELPER = enum.auto()
    # It has stdin and stdout, and is a program of ours. Its process group gets KILL.
    WORKER = enum.auto()


class ChildProcess:
    """A process that the launcher has started. Whoever asked for it must call `stop`."""

    # If it has a sandbox. Whoever asked for it must then start a task for this one's `serve`.
    confinement: "Confinement | None" = None

    def __init__(self, process: trio.Process) -> None:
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

    async def abandon(self) -> None:
        """Stops at once a process whose output nobody will read. This cannot be cancelled."""
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.stderr_ended.set()
        await self.stop()
        for stream in filter(None, [self.stdout, self.stderr]):
            await trio.aclose_forcefully(stream)

    async def _stop(self) -> None:
        raise NotImplementedError


class _HelperProcess(ChildProcess):
    async def _stop(self) -> None:
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        await self.wait()
        await self.stdout.aclose()


class _WatchedProcess(ChildProcess):
    """A process whose descendants end with it, even if the runtime is killed."""

    def __init__(self, process: trio.Process, watchdog: Watchdog, mark: str) -> None:
        super().__init__(process)
        self._watchdog = watchdog
        self._mark = mark
        watchdog.add_group(process.pid)

    async def stop(self) -> None:
        try:
            await super().stop()
        finally:
            self._watchdog.remove_group(self.pid)


class _JobProcess(_WatchedProcess):
    async def _stop(self) -> None:
        def kill() -> None:
            ProcessTree([self.pid], find_marked(self._mark)).signal(signal.SIGKILL)

        # A limiter of its own, so that busy worker threads cannot delay this.
        await trio.to_thread.run_sync(kill, limiter=trio.CapacityLimiter(1))
        await self.wait()  # The pipes stay open, for the caller to read what is left in them.


class _WorkerProcess(_WatchedProcess):
    async def _stop(self) -> None:
        assert self.stdin is not None
        with suppress(ProcessLookupError, PermissionError):  # macOS says the second of a zombie.
            os.killpg(self.pid, signal.SIGKILL)
        await self.wait()
        await self.stdin.aclose()
        await self.stdout.aclose()


class _ServerProcess(_WatchedProcess):
    async def _stop(self) -> None:
        assert self.stdin is not None and self.stderr is not None
        # Descendants are noted while the tree is whole. After a crash, only the mark finds them.
        crashed = self.returncode is not None
        orphans = await trio.to_thread.run_sync(find_marked, self._mark) if crashed else []
        tree = ProcessTree([self.pid], orphans)
        await self.stdin.aclose()
        with trio.move_on_after(STOP_GRACE):
            await self.wait()
        tree.signal(signal.SIGTERM)
        with trio.move_on_after(STOP_GRACE):
            await self.wait()
            # A wrapper such as npx dies at once, but the real server holds stderr until it is done.
            await self.stderr_ended.wait()
        tree.signal(signal.SIGKILL)
        with trio.move_on_after(STOP_GRACE):
            await self.wait()
        await self.stdout.aclose()
        await self.stderr.aclose()


class Launcher:
    """Starts child processes on a POSIX system, each in a session of its own."""

    def __init__(self) -> None:
        self._watchdog = Watchdog()

    async def start(
        self, command: Command, role: ProcessRole, *, merge_stderr: bool = False
    ) -> ChildProcess:
        """Starts a process, or raises OSError. `merge_stderr` sends a job's stderr to stdout."""
        if not command.sandbox:
            return await self._start(command, role, merge_stderr)
        from ..sandbox.confinement import Confinement

        confinement = await Confinement.prepare(command.sandbox, command)
        async with AsyncExitStack() as on_failure:
            on_failure.push_async_callback(confinement.aclose)
            child = await self._start(confinement.command, role, merge_stderr, confinement.passed)
            on_failure.push_async_callback(child.abandon)
            await confinement.connect(child.pid, child.stderr or child.stdout)
            on_failure.pop_all()
        child.confinement = confinement
        return child

    async def _start(
        self, command: Command, role: ProcessRole, merge_stderr: bool, passed: Sequence[int] = ()
    ) -> ChildProcess:
        spawn = partial(_spawn, passed=passed)
        if role is ProcessRole.HELPER:
            return _HelperProcess(await spawn(command, subprocess.DEVNULL, subprocess.DEVNULL))
        variable, serial = self._watchdog.new_mark()
        command = attrs.evolve(command, env={**command.env, variable: serial})
        mark = f"{variable}={serial}"
        if role is ProcessRole.SERVER:
            process = await spawn(command, subprocess.PIPE, subprocess.PIPE)
            return _ServerProcess(process, self._watchdog, mark)
        if role is ProcessRole.WORKER:
            process = await spawn(command, subprocess.PIPE, subprocess.DEVNULL)
            return _WorkerProcess(process, self._watchdog, mark)
        stderr = subprocess.STDOUT if merge_stderr else subprocess.PIPE
        return _JobProcess(await spawn(command, subprocess.DEVNULL, stderr), self._watchdog, mark)

    async def aclose(self) -> None:
        """Ends whatever servers and jobs have left running. This cannot be cancelled."""
        with trio.CancelScope(shield=True):
            await self._watchdog.aclose()


async def _spawn(command: Command, stdin: int, stderr: int, passed: Sequence[int]) -> trio.Process:
    return await trio.lowlevel.open_process(
        list(command.argv),
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=stderr,
        env=command.env,
        cwd=command.cwd,
        pass_fds=passed,
        start_new_session=True,
    )


@asynccontextmanager
async def open_launcher() -> AsyncIterator[Launcher]:
    """Opens a launcher. It uses no process or thread until it starts a server or a job."""
    launcher = Launcher()
    try:
        yield launcher
    finally:
        await launcher.aclose()

"""The launcher on Linux and macOS, which starts each process in a session of its own."""

import sys

assert sys.platform != "win32"

import os
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Final

import attrs
import trio

from ...sandbox.settings import SandboxError
from .. import launcher
from ..command import Command
from ..launcher import ChildProcess, Launcher, ProcessRole
from .process_tree import ProcessTree, find_marked, kill_group
from .watchdog import Watchdog

# With a script as one more argument, this runs the script.
SHELL: Final = "/bin/sh", "-c"
# What programs need of the environment, beside what they need on every system.
SYSTEM_VARIABLES: Final = ""


def variable_name(name: str) -> str:
    """Returns the form in which the names of environment variables are compared."""
    return name


def is_running(pid: int) -> bool:
    """Says whether this user has a process with that id."""
    with suppress(OSError):
        os.kill(pid, 0)
        return True
    return False


def find_program(name: str, env: Mapping[str, str]) -> str | None:
    """Returns the file that a command of this name would run, with these variables."""
    return shutil.which(name, path=env.get("PATH"))


class _HelperProcess(ChildProcess):
    async def _stop(self) -> None:
        if self.returncode is None:
            kill_group(self.pid)
        await self.wait()
        await self._close_pipes()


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
        kill_group(self.pid)
        await self.wait()
        await self._close_pipes()


class _ServerProcess(_WatchedProcess):
    async def _stop(self) -> None:
        assert self.stdin is not None
        # Descendants are noted while the tree is whole. After a crash, only the mark finds them.
        crashed = self.returncode is not None
        orphans = await trio.to_thread.run_sync(find_marked, self._mark) if crashed else []
        tree = ProcessTree([self.pid], orphans)
        await self.stdin.aclose()
        with trio.move_on_after(launcher.STOP_GRACE):
            await self.wait()
        tree.signal(signal.SIGTERM)
        with trio.move_on_after(launcher.STOP_GRACE):
            await self.wait()
            # A wrapper such as npx dies at once, but the real server holds stderr until it is done.
            await self.stderr_ended.wait()
        tree.signal(signal.SIGKILL)
        with trio.move_on_after(launcher.STOP_GRACE):
            await self.wait()
        await self._close_pipes()


_KINDS: Final[dict[ProcessRole, type[_WatchedProcess]]] = {
    ProcessRole.SERVER: _ServerProcess,
    ProcessRole.JOB: _JobProcess,
    ProcessRole.WORKER: _WorkerProcess,
}


class PosixLauncher(Launcher):
    def __init__(self) -> None:
        self._watchdog = Watchdog()

    async def start(
        self, command: Command, role: ProcessRole, *, merge_stderr: bool = False
    ) -> ChildProcess:
        if not command.sandbox:
            return await self._start(command, role, merge_stderr)
        if sys.platform == "linux":
            from ...sandbox.confinement import Confinement

            confinement = await Confinement.prepare(command.sandbox, command)
            async with AsyncExitStack() as on_failure:
                on_failure.push_async_callback(confinement.aclose)
                child = await self._start(
                    confinement.command, role, merge_stderr, confinement.passed
                )
                on_failure.push_async_callback(_abandon, child)
                await confinement.connect(child.pid, child.stderr or child.stdout)
                on_failure.pop_all()
            child.confinement = confinement
            return child
        raise SandboxError.needs_linux()

    async def _start(
        self, command: Command, role: ProcessRole, merge_stderr: bool, passed: Sequence[int] = ()
    ) -> ChildProcess:
        stdin, stderr = role.pipes(merge_stderr)
        spawn = partial(_spawn, stdin=stdin, stderr=stderr, passed=passed)
        if role is ProcessRole.HELPER:
            return _HelperProcess(await spawn(command))
        variable, serial = self._watchdog.new_mark()
        command = attrs.evolve(command, env={**command.env, variable: serial})
        return _KINDS[role](await spawn(command), self._watchdog, f"{variable}={serial}")

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            await self._watchdog.aclose()


async def _abandon(child: ChildProcess) -> None:
    """Stops at once a process whose output nobody will read. This cannot be cancelled."""
    kill_group(child.pid)
    child.stderr_ended.set()
    await child.stop()
    for stream in filter(None, [child.stdout, child.stderr]):
        await trio.aclose_forcefully(stream)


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

"""What the built-in tools share: the root, a way to run programs, and each client's own state."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final, TypeVar

import attrs
import trio

from actors.kernel.threads import Threads
from actors.permissions import CallerPermissions, ClientLifetime
from actors.permissions.system import resolve
from actors.permissions.system.refusal import RefusedPath
from runtime.errors import ToolError
from runtime.library.functions import Context
from transports.sandbox.settings import Sandbox
from transports.stdio import Command, Launcher
from transports.stdio.job import run_job

from .read_history import ReadHistory

T = TypeVar("T")

_FILE_THREADS: Final = Threads("built-in file tools")
_CAPTURE_TIMEOUT: Final = 60.0
_MAX_CAPTURE: Final = 32 << 20


@attrs.frozen
class Job:
    output: Path
    scope: trio.CancelScope = attrs.field(factory=trio.CancelScope)
    done: trio.Event = attrs.field(factory=trio.Event)


@attrs.frozen
class ClientState:
    read_history: ReadHistory = attrs.field(factory=ReadHistory)
    jobs: dict[str, Job] = attrs.field(factory=dict)


@attrs.define
class Captured:
    code: int | None = None  # None: it was cut short.
    out: bytearray = attrs.field(factory=bytearray)
    err: str = ""


async def in_thread(work: Callable[..., T], *arguments: object) -> T:
    """Runs a tool's work on files, in a thread that the runtime's own work does not need."""
    return await trio.to_thread.run_sync(work, *arguments, limiter=_FILE_THREADS.limiter)


def caller_of(context: Context) -> CallerPermissions:
    assert isinstance(context._caller, CallerPermissions)
    return context._caller


class ToolEnvironment:
    nursery: trio.Nursery
    sandbox: Sandbox | None = None  # That of `Bash`.

    def __init__(
        self, root: Path, job_folder: Path, env: Mapping[str, str], launcher: Launcher
    ) -> None:
        self.root = root
        self.job_folder = job_folder
        self.env = env
        self.launcher = launcher
        self._clients: dict[ClientLifetime, ClientState] = {}

    def client_state(self, context: Context) -> ClientState:
        """Returns the calling client's state, which is kept until that client leaves."""
        if (lifetime := caller_of(context).lifetime) not in self._clients:
            self._clients[lifetime] = ClientState()
            self.nursery.start_soon(self._clean_up_after, lifetime)
        return self._clients[lifetime]

    async def _clean_up_after(self, lifetime: ClientLifetime) -> None:
        try:
            await lifetime.left.wait()
        finally:
            for job in self._clients.pop(lifetime).jobs.values():
                job.scope.cancel()
                with suppress(OSError):  # On Windows, another program may hold it open.
                    job.output.unlink()

    def locate(self, context: Context, given: str) -> Path:
        """Resolves a path, and refuses it unless it still leads to the checked file. Blocks."""
        with suppress(RefusedPath):
            _, real = resolve(self.root, given or ".")
            if real == caller_of(context).check.target:
                return Path(real)
        raise ToolError(f"{given} has come to lead somewhere else. Try again.")

    async def capture(
        self, argv: Sequence[str], cwd: Path, env: Mapping[str, str] = {}
    ) -> Captured:
        """Runs a program, with `env` added to its environment, and collects its output."""
        sandbox = self.sandbox and await in_thread(_for_reading, self.sandbox, self.root, cwd)
        command, captured = Command(argv, {**self.env, **env}, cwd, sandbox), Captured()

        def out(data: bytes) -> None:
            captured.out += data
            if len(captured.out) > _MAX_CAPTURE:
                scope.cancel()

        def err(data: bytes) -> None:
            captured.err = (captured.err + data.decode(errors="replace"))[:2000]

        with trio.move_on_after(_CAPTURE_TIMEOUT) as scope:
            try:
                captured.code = await run_job(command, self.launcher, out, err)
            except OSError as error:
                raise ToolError(f"{argv[0]} could not be started: {error.strerror}") from None
        return captured


def _for_reading(of_bash: Sandbox, root: Path, folder: Path) -> Sandbox | None:
    """Returns the sandbox for a program that reads a folder, if `Bash` can write in that.

    A command could steer the program, by git's settings or by a link that it makes meanwhile.
    """
    real, *writable = (Path(os.path.realpath(each)) for each in (folder, *of_bash.write))
    if any(map(real.is_relative_to, writable)):
        more = [root]
    elif any(each.is_relative_to(real) for each in writable):
        more = [root, real]
    else:
        return None
    return attrs.evolve(of_bash, read=(*of_bash.read, *of_bash.write, *more), write=(), hosts=())

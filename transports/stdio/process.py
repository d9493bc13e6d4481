"""The stdio transport: a link to a server that runs as a child process."""

import errno
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Final

import trio

from ..decoder import decode_tolerantly
from ..dial_settings import DialSettings
from ..faults import run_link_task
from ..lines import LineLink
from ..link import Dial, Link, LinkClosed, Unreachable
from ..outbox import Outbox
from ..sandbox.settings import SandboxError
from .command import Command
from .launcher import ChildProcess, Launcher, ProcessRole

STDERR_TAIL: Final = 8192
# A descendant may hold the pipes open, so a dead server's output is read for only this long.
_OUTPUT_GRACE: Final = 0.2
# From here up, codes are those of Windows, which are looked up in hexadecimal.
_FIRST_NTSTATUS_ERROR: Final = 0xC000_0000


def make_dial(settings: DialSettings) -> Dial:
    return partial(open_process, settings.command, settings.launcher)


class _ProcessLink(LineLink):
    def __init__(self, process: ChildProcess) -> None:
        assert process.stdin is not None
        super().__init__(process.stdout, Outbox(process.stdin), decode_tolerantly)
        self._process = process
        self._tail = b""
        self._failure: LinkClosed | None = None

    async def run_task(self, task: Callable[[], Awaitable[None]]) -> None:
        """Runs one of this link's tasks, and ends the link if that raises."""
        await run_link_task(task, self._note_failure)
        if self._failure:
            await self._incoming.aclose()

    def _note_failure(self, failure: LinkClosed) -> None:
        self._failure = failure

    async def write(self) -> None:
        await self._outbox.run()
        await self._stop_reading()

    async def watch(self) -> None:
        await self._process.wait()
        await self._stop_reading()

    async def _stop_reading(self) -> None:
        await trio.sleep(_OUTPUT_GRACE)
        await self._incoming.aclose()

    async def drain_stderr(self, scope: trio.CancelScope) -> None:
        with scope, suppress(trio.ClosedResourceError):
            await self._process.read_stderr(self._keep_tail)

    def _keep_tail(self, data: bytes) -> None:
        self._tail += data
        if len(self._tail) > STDERR_TAIL:
            # Whole words only: half a secret could not be recognised and scrubbed.
            self._tail = b"".join(self._tail[-STDERR_TAIL:].split(None, 1)[1:])

    async def _cause_of_end(self) -> LinkClosed:
        if self._failure:
            return self._failure
        with trio.move_on_after(_OUTPUT_GRACE):
            await self._process.wait()
            await self._process.stderr_ended.wait()
        code, confinement = self._process.returncode, self._process.confinement
        if confinement and confinement.end_reason:
            return LinkClosed(confinement.end_reason)
        if code is None:
            reason = "it closed its stdin or stdout"
        elif code < 0:
            reason = f"it was ended by signal {-code} ({signal.strsignal(-code)})"
        elif code >= _FIRST_NTSTATUS_ERROR:
            reason = f"it exited with code 0x{code:X}"
        else:
            reason = f"it exited with code {code}" + (" in its sandbox" if confinement else "")
            if confinement and 0 < code < 128:  # From there up, a signal has ended it.
                reason += "; if it lacks a file, list that folder in `sandbox.read` or `write`"
        return LinkClosed(reason, exit_code=code)

    @property
    def stderr(self) -> str:
        return self._tail.decode(errors="replace").replace("\r\n", "\n").strip()


@asynccontextmanager
async def open_process(command: Command, launcher: Launcher) -> AsyncIterator[Link]:
    """Starts a server and yields a link to it. Leaving the block stops the server."""
    try:
        process = await launcher.start(command, ProcessRole.SERVER)
    except OSError as error:
        raise Unreachable(_explain(error, command)) from None
    link = _ProcessLink(process)
    async with trio.open_nursery() as nursery:
        # Shielded, because a server that logs while it stops must not block on a full pipe.
        draining = trio.CancelScope(shield=True)
        nursery.start_soon(link.run_task, partial(link.drain_stderr, draining))
        if process.confinement:
            nursery.start_soon(link.run_task, process.confinement.serve)
        try:
            async with trio.open_nursery() as link_tasks:
                link_tasks.start_soon(link.run_task, link.write)
                link_tasks.start_soon(link.run_task, link.watch)
                yield link
                link_tasks.cancel_scope.cancel()
        finally:
            try:
                await process.stop()
            finally:
                draining.cancel()


def _explain(error: OSError, command: Command) -> str:
    program = command.argv[0]
    if isinstance(error, SandboxError):
        return str(error)
    if command.cwd and not command.cwd.is_dir():
        return f"its folder {command.cwd} does not exist; correct `cwd`"
    if error.errno == errno.EMFILE:
        return f"{program} could not be started: {error.strerror}; raise `ulimit -Hn`"
    if error.errno != errno.ENOENT:
        return f"{program} could not be started: {error.strerror}"
    if os.sep in program and os.path.exists(os.path.join(command.cwd or "", program)):
        return f"{program} cannot be run; make it executable, or correct its `#!` line"
    if " " in program and not os.path.splitdrive(program)[0]:  # As in C:\Program Files.
        return f"no program is named {program!r}; put its arguments in `args`"
    return f"{program} was not found; install it, or give its full path as `command`"

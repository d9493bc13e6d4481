"""One server process: its start, its three streams and its end."""

import errno
import signal
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Final

import attrs
import trio

from ..decoder import decode_tolerantly
from ..descriptors import RECEIVE_SIZE
from ..lines import LineLink
from ..link import Link, LinkClosed, Unreachable
from ..outbox import Outbox
from .process_tree import ProcessTree, bearers
from .watchdog import Launcher

STDERR_TAIL: Final = 8192
# How long a server gets after its stdin closes, and again after TERM.
STOP_GRACE: Final = 2.0
# A descendant may hold the pipes open, so the last words of a dead server get only this long.
_LAST_WORDS: Final = 0.2


@attrs.frozen
class Command:
    argv: Sequence[str] = attrs.field(repr=False)
    env: Mapping[str, str] = attrs.field(repr=False)
    cwd: Path | None = None


class _ProcessLink(LineLink):
    def __init__(self, process: trio.Process) -> None:
        assert process.stdin is not None and process.stdout is not None
        super().__init__(process.stdout, Outbox(process.stdin), decode_tolerantly)
        self._process = process
        self._tail = b""
        self.stderr_ended = trio.Event()

    async def write(self) -> None:
        await self._outbox.run()
        await self._stop_reading()

    async def watch(self) -> None:
        await self._process.wait()
        await self._stop_reading()

    async def _stop_reading(self) -> None:
        await trio.sleep(_LAST_WORDS)
        await self._incoming.aclose()

    async def drain_stderr(self) -> None:
        assert self._process.stderr is not None
        while data := await self._process.stderr.receive_some(RECEIVE_SIZE):
            self._tail += data
            if len(self._tail) > STDERR_TAIL:
                # Whole words only: half a secret could not be recognised and scrubbed.
                self._tail = b"".join(self._tail[-STDERR_TAIL:].split(None, 1)[1:])
        self.stderr_ended.set()

    async def _cause_of_end(self) -> LinkClosed:
        with trio.move_on_after(_LAST_WORDS):
            await self._process.wait()
            await self.stderr_ended.wait()
        code = self._process.returncode
        if code is None:
            reason = "it closed its stdin or stdout"
        elif code < 0:
            reason = f"it was ended by signal {-code} ({signal.strsignal(-code)})"
        else:
            reason = f"it exited with code {code}"
        return LinkClosed(reason, exit_code=code)

    @property
    def stderr(self) -> str:
        return self._tail.decode(errors="replace").strip()


@asynccontextmanager
async def open_process(command: Command, launcher: Launcher) -> AsyncIterator[Link]:
    variable, serial = launcher.mark()
    process = await _spawn(command, {**command.env, variable: serial})
    link = _ProcessLink(process)
    with launcher.watching(process.pid):
        async with trio.open_nursery() as nursery:
            draining = trio.CancelScope(shield=True)
            nursery.start_soon(_drain, link, draining)
            try:
                async with trio.open_nursery() as talking:
                    talking.start_soon(link.write)
                    talking.start_soon(link.watch)
                    yield link
                    talking.cancel_scope.cancel()
            finally:
                with trio.CancelScope(shield=True):
                    await _stop(process, link, f"{variable}={serial}")
                draining.cancel()


async def _drain(link: _ProcessLink, scope: trio.CancelScope) -> None:
    # Shielded, because a server that logs while it stops must not block on a full pipe.
    with scope, suppress(trio.ClosedResourceError):
        await link.drain_stderr()


async def _spawn(command: Command, env: Mapping[str, str]) -> trio.Process:
    try:
        return await trio.lowlevel.open_process(
            list(command.argv),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env,
            cwd=command.cwd,
            start_new_session=True,
        )
    except OSError as error:
        raise Unreachable(_explain(error, command)) from None


def _explain(error: OSError, command: Command) -> str:
    program = command.argv[0]
    if command.cwd and not command.cwd.is_dir():
        return f"its folder {command.cwd} does not exist; correct `cwd`"
    if error.errno != errno.ENOENT:
        return f"{program} could not be started: {error.strerror}"
    if " " in program:
        return f"no program is named {program!r}; put its arguments in `args`"
    return f"{program} was not found; install it, or give its full path as `command`"


async def _stop(process: trio.Process, link: _ProcessLink, mark: str) -> None:
    """Close stdin, then TERM, then KILL."""
    assert process.stdin and process.stdout and process.stderr
    # Descendants are noted while the tree is whole. After a crash, only the mark finds them.
    crashed = process.returncode is not None
    family = ProcessTree(
        [process.pid], await trio.to_thread.run_sync(bearers, mark) if crashed else ()
    )
    await process.stdin.aclose()
    with trio.move_on_after(STOP_GRACE):
        await process.wait()
    family.signal(signal.SIGTERM)
    with trio.move_on_after(STOP_GRACE):
        await process.wait()
        # A wrapper such as npx dies at once, but the real server holds stderr until it is done.
        await link.stderr_ended.wait()
    family.signal(signal.SIGKILL)
    with trio.move_on_after(STOP_GRACE):
        await process.wait()
    await process.stdout.aclose()
    await process.stderr.aclose()

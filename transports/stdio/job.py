"""A command that runs to its end, and takes all that it started with it."""

import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress
from typing import Final

import trio

from ..descriptors import RECEIVE_SIZE
from .process import Command
from .process_tree import ProcessTree, bearers
from .watchdog import Launcher

_LAST_WORDS: Final = 1.0

Sink = Callable[[bytes], object]


async def run_job(command: Command, launcher: Launcher, out: Sink, err: Sink | None = None) -> int:
    """Returns the exit code. With no `err`, stderr joins stdout. Raises OSError."""
    variable, serial = launcher.mark()
    process = await trio.lowlevel.open_process(
        list(command.argv),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE if err else subprocess.STDOUT,
        env={**command.env, variable: serial},
        cwd=command.cwd,
        start_new_session=True,
    )

    def kill() -> None:
        ProcessTree([process.pid], bearers(f"{variable}={serial}")).signal(signal.SIGKILL)

    with launcher.watching(process.pid):
        async with trio.open_nursery() as nursery:
            for stream, sink in (process.stdout, out), (process.stderr, err):
                if stream and sink:
                    nursery.start_soon(_pour, stream, sink)
            try:
                await process.wait()
            finally:
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(kill, limiter=trio.CapacityLimiter(1))
                    await process.wait()
            nursery.cancel_scope.relative_deadline = _LAST_WORDS
    assert process.returncode is not None
    return process.returncode


async def _pour(stream: trio.abc.ReceiveStream, sink: Sink) -> None:
    async with stream:
        with suppress(trio.BrokenResourceError):
            while data := await stream.receive_some(RECEIVE_SIZE):
                sink(bytes(data))

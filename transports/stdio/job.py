"""Jobs: commands that run to their end, after which their descendants are killed."""

from collections.abc import Callable
from contextlib import suppress
from typing import Final

import trio

from ..descriptors import RECEIVE_SIZE
from .command import Command
from .launcher import Launcher, ProcessRole

# A descendant that escaped may hold the pipes open, so they are read for only this much longer.
_OUTPUT_GRACE: Final = 1.0

Sink = Callable[[bytes], object]


async def run_job(command: Command, launcher: Launcher, out: Sink, err: Sink | None = None) -> int:
    """Runs a command and returns its exit code. Raises OSError if it cannot start.

    Its output is passed to `out` and `err` as it comes. Without `err`, stderr goes to `out` too.
    """
    process = await launcher.start(command, ProcessRole.JOB, merge_stderr=err is None)
    async with trio.open_nursery() as nursery:
        for stream, sink in (process.stdout, out), (process.stderr, err):
            if stream and sink:
                nursery.start_soon(_copy, stream, sink)
        if process.confinement:
            nursery.start_soon(process.confinement.serve)
        try:
            await process.wait()
        finally:
            await process.stop()
        nursery.cancel_scope.relative_deadline = _OUTPUT_GRACE
    if process.confinement and (reason := process.confinement.end_reason):
        (err or out)(f"\nThe command was stopped: {reason}.\n".encode())
    assert process.returncode is not None
    return process.returncode


async def _copy(stream: trio.abc.ReceiveStream, sink: Sink) -> None:
    async with stream:
        with suppress(trio.BrokenResourceError):
            while data := await stream.receive_some(RECEIVE_SIZE):
                sink(bytes(data))

"""Copies bytes both ways between two streams."""

from contextlib import suppress

import trio

from ..descriptors import RECEIVE_SIZE
from .turns import SandboxTurns


async def tunnel(
    inside: trio.abc.Stream,
    outside: trio.abc.Stream,
    turns: SandboxTurns,
    to_outside: bytes = b"",
    to_inside: bytes = b"",
) -> None:
    """Returns once both directions have ended. The bytes are those that were read ahead."""

    async def copy(source: trio.abc.Stream, sink: trio.abc.Stream, data: bytes) -> None:
        # A client may have ended its direction before the upgrade.
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            await sink.send_all(data)
            while data := bytes(await source.receive_some(RECEIVE_SIZE)):
                await turns.take()
                await sink.send_all(data)
        if not await send_eof(sink):
            nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(copy, inside, outside, to_outside)
        nursery.start_soon(copy, outside, inside, to_inside)


async def send_eof(stream: trio.abc.Stream) -> bool:
    """Ends one direction, and returns whether the stream can do that. One with TLS cannot."""
    if not isinstance(stream, trio.abc.HalfCloseableStream):
        return False
    with suppress(trio.BrokenResourceError):
        await stream.send_eof()
    return True

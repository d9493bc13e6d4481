"""The runtime's own stdin and stdout, as the link to the client that launched it."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Final

import trio

from .decoder import decode
from .lines import LineLink
from .link import Link
from .outbox import Outbox
from .streams import stdio_streams

FLUSH_TIMEOUT: Final = 2.0


class ClientLink(LineLink):
    async def _read(self) -> bytes:
        if self.congested:  # No more requests are read until the client reads its responses.
            await self._outbox.flush()
        return await super()._read()


@asynccontextmanager
async def open_own_stdio() -> AsyncIterator[Link]:
    """Take over stdin and stdout permanently. Whatever is printed afterwards goes to stderr."""
    stdin, stdout = stdio_streams(os.dup(0), os.dup(1))
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    os.dup2(2, 1)
    outbox = Outbox(stdout)

    async def write() -> None:
        await outbox.run()
        await stdin.aclose()  # Our stdout has closed, so the client has left.

    # Closed in reverse: if both are one terminal, stdin knows the blocking mode to restore.
    async with stdin, stdout, trio.open_nursery() as nursery:
        nursery.start_soon(write)
        yield ClientLink(stdin, outbox, decode)
        with trio.move_on_after(FLUSH_TIMEOUT):
            await outbox.flush()
        nursery.cancel_scope.cancel()

"""A thin HTTP/1.1 server, which accepts connections while there is room for them."""

import errno
import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import Final, TypeAlias

import trio

from ..quota import Quota
from ..sockets import (
    descriptor_limit,
    descriptors_are_short,
    enable_keepalive,
    is_in_reserve,
    left_before_accept,
)
from .connection import ClientConnection, HttpHandler
from .heads import encode_refusal
from .shares import ConnectionShares

logger = logging.getLogger(__name__)

Listener: TypeAlias = trio.abc.Listener[trio.abc.Stream]

_SHORTAGES: Final = errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS
_PAUSE_AFTER_SHORTAGE: Final = 0.1
# Longer than a new connection may keep its room without showing a token.
_ROOM_TIMEOUT: Final = 0.6
_POLL: Final = 0.005
_WARNING_INTERVAL: Final = 60.0
# A refusal holds a descriptor that we lack, so it waits only briefly for the request to arrive.
_REFUSAL_TIMEOUT: Final = 0.25
_MAX_REFUSALS: Final = 8
_FEW_CONNECTIONS: Final = 100


class HttpServer:
    def __init__(self, handler: HttpHandler, connections: Quota) -> None:
        self._handler = handler
        self._anonymous = ConnectionShares.anonymous(connections)
        self._open: set[ClientConnection] = set()
        self._refusals = trio.CapacityLimiter(_MAX_REFUSALS)
        self._warned_at = -math.inf
        self._is_accepting = True
        self._accepts: set[trio.CancelScope] = set()

    @property
    def has_connections(self) -> bool:
        return bool(self._open)

    @property
    def is_busy(self) -> bool:
        """Whether any request is being read or answered."""
        return any(each.is_busy for each in self._open)

    def stop_accepting(self) -> None:
        """Closes the listening sockets. Connections that the system has accepted are served."""
        self._is_accepting = False
        for scope in self._accepts:
            scope.cancel()

    async def serve(self, listeners: Sequence[Listener]) -> None:
        """Serves until it is cancelled. A fault ends only its own connection."""
        async with trio.open_nursery() as nursery:
            for listener in listeners:
                nursery.start_soon(self._accept, listener, nursery)

    async def flush(self) -> None:
        """Waits until all that has been written so far has been sent, or never will be."""
        for connection in list(self._open):
            await connection.outbox.flush()

    async def _accept(self, listener: Listener, nursery: trio.Nursery) -> None:
        """While there is no room, further connections wait in the system's queue."""
        share = self._anonymous.connections
        async with listener:
            while True:
                await _retry_briefly(self._free_a_descriptor)
                try:
                    if (stream := await self._next_connection(listener)) is None:
                        return
                except OSError as error:
                    if left_before_accept(error):
                        continue
                    if error.errno not in _SHORTAGES:
                        raise
                    self._warn()
                    await trio.sleep(_PAUSE_AFTER_SHORTAGE)
                    continue
                try:
                    has_room = not is_in_reserve(stream) and await _retry_briefly(share.take)
                except trio.Cancelled:
                    await trio.aclose_forcefully(stream)
                    raise
                nursery.start_soon(self._run, self._serve if has_room else self._refuse, stream)

    async def _next_connection(self, listener: Listener) -> trio.abc.Stream | None:
        """Returns None if the listener is to close, at once, before another connection comes."""
        inner = listener.transport_listener if isinstance(listener, trio.SSLListener) else listener
        if not isinstance(inner, trio.SocketListener):
            return await listener.accept()
        if self._is_accepting:
            with trio.CancelScope() as scope:
                self._accepts.add(scope)
                try:
                    return await listener.accept()
                finally:
                    self._accepts.remove(scope)
        # Closing resets those in the queue, whose clients may have sent their requests.
        return await listener.accept() if inner.socket.is_readable() else None

    def _free_a_descriptor(self) -> bool:
        """Returns whether there are enough. A connection that gives way takes a moment to close."""
        if are_short := descriptors_are_short():
            self._anonymous.connections.quota.reclaim()
        return not are_short

    async def _run(
        self, serve: Callable[[trio.abc.Stream], Awaitable[None]], stream: trio.abc.Stream
    ) -> None:
        try:
            await serve(stream)
        except Exception:  # It would end the listener, and with it every connection.
            logger.exception("An HTTP connection failed")
        finally:
            await trio.aclose_forcefully(stream)

    async def _serve(self, stream: trio.abc.Stream) -> None:
        self._open.add(connection := ClientConnection(stream, self._handler, self._anonymous))
        try:
            enable_keepalive(stream)
            await connection.serve()
        finally:
            self._open.remove(connection)

    async def _refuse(self, stream: trio.abc.Stream) -> None:
        self._warn()
        refusal = encode_refusal(HTTPStatus.SERVICE_UNAVAILABLE, "Too many connections.")
        with trio.move_on_after(_REFUSAL_TIMEOUT), suppress(trio.BrokenResourceError):
            if self._refusals.available_tokens:
                self._refusals.acquire_nowait()
                try:
                    await stream.send_all(b"".join(refusal))
                    while await stream.receive_some():
                        pass
                finally:
                    self._refusals.release()

    def _warn(self) -> None:
        if (now := trio.current_time()) - self._warned_at >= _WARNING_INTERVAL:
            self._warned_at = now
            logger.warning(
                "There is no room for more connections; `ulimit -n` is %d", descriptor_limit()
            )


async def _retry_briefly(attempt: Callable[[], bool]) -> bool:
    for _ in range(int(_ROOM_TIMEOUT / _POLL)):
        if attempt():
            return True
        await trio.sleep(_POLL)
    return False


async def serve_http(listeners: Sequence[Listener], handler: HttpHandler) -> None:
    """Serves a few connections at a time, for a handler that has no quotas of its own."""
    await HttpServer(handler, Quota(_FEW_CONNECTIONS)).serve(listeners)

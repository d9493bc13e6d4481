"""The control socket of this instance, which is made again if something deletes it."""

import hmac
import logging
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Final

import trio

from actors.kernel import background
from runtime.errors import Error
from transports.sockets import left_before_accept

from .instances import ControlSocket, Starter, is_recorded, open_instance

logger = logging.getLogger(__name__)

_POLL: Final = 1.0
_TOKEN_TIMEOUT: Final = 5.0


class ControlListener:
    def __init__(
        self, config: Path, serving: str, started_by: Starter, log: Path | None, replica: str
    ) -> None:
        self._open_instance = partial(open_instance, config, serving, started_by, log, replica)
        self._is_needed = started_by != "user"
        self._stack = ExitStack()
        self._socket: ControlSocket | None = None

    def open(self) -> None:
        """Raises Error if that fails, and windows were to be our only clients."""
        try:
            self._replace()
        except OSError as error:
            if self._is_needed:
                raise Error(f"The control socket cannot be opened: {error}") from None
            logger.warning("`runtime status` will not find this instance: %s", error)

    def close(self) -> None:
        self._stack.close()

    async def serve(self, handler: Callable[[trio.SocketStream], Awaitable[None]]) -> None:
        """Systems clean their temporary folder, and nobody could then join or stop us."""
        async with trio.open_nursery() as handlers:
            while self._socket:
                copy = trio.socket.from_stdlib_socket(self._socket.listener.dup())
                admit = partial(_admit, self._socket.token, handler)
                async with background() as nursery:
                    serve = partial(trio.serve_listeners, handler_nursery=handlers)
                    nursery.start_soon(serve, admit, [_PatientListener(copy)])
                    await self._replace_when_lost(self._socket)

    async def _replace_when_lost(self, present: ControlSocket) -> None:
        while present is self._socket:
            await trio.sleep(_POLL)
            if not is_recorded(present):
                with suppress(OSError):  # The disk may be full for now.
                    self._replace()
        logger.warning("The control socket or its record was deleted, so there is a new one")

    def _replace(self) -> None:
        with ExitStack() as stack:
            self._socket = stack.enter_context(self._open_instance())
            self._stack.close()
            self._stack = stack.pop_all()


class _PatientListener(trio.abc.Listener[trio.SocketStream]):
    """Goes on to the next caller if one has left before it was accepted."""

    def __init__(self, listening: trio.socket.SocketType) -> None:
        self._listener = trio.SocketListener(listening)

    async def accept(self) -> trio.SocketStream:
        while True:
            try:
                return await self._listener.accept()
            except OSError as error:
                if not left_before_accept(error):
                    raise

    async def aclose(self) -> None:
        await self._listener.aclose()


async def _admit(
    token: bytes, handler: Callable[[trio.SocketStream], Awaitable[None]], stream: trio.SocketStream
) -> None:
    shown = b""
    with trio.move_on_after(_TOKEN_TIMEOUT), suppress(trio.BrokenResourceError):
        while len(shown) < len(token) and (
            more := await stream.receive_some(len(token) - len(shown))
        ):
            shown += more
    if hmac.compare_digest(shown, token):
        await handler(stream)

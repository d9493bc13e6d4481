"""MCP over WebSocket: one message to a frame, under the subprotocol `mcp`."""

import math
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Final

import httpx
import trio
from trio_websocket import (
    ConnectionClosed,
    ConnectionRejected,
    WebSocketConnection,
    wrap_client_stream,
)
from wsproto.utilities import RemoteProtocolError

from ..decoder import MAX_MESSAGE_SIZE, decode_tolerantly
from ..dial_settings import DialSettings
from ..faults import link_failure, run_link_task
from ..jsonrpc import Message, Response, encode
from ..link import Dial, Incoming, Link, LinkClosed, Unreachable
from ..sockets import enable_keepalive
from . import network
from .rejections import is_rejection
from .renewal import send_with_credentials
from .target import Remote

_CLOSE_TIMEOUT: Final = 1.0
_INTERNAL_ERROR: Final = 1011  # A close code.
# A connection that died without being closed is noticed only when we write to it.
_PING_INTERVAL: Final = 30.0
# The library handles all the frames of one read in one turn, and a frame may take two bytes.
_READ_SIZE: Final = 2048


def make_dial(settings: DialSettings) -> Dial:
    return partial(open_websocket, settings.remote)


class WebSocketLink(Link):
    def __init__(self, socket: WebSocketConnection) -> None:
        self._socket = socket
        self._queue, self._queued = trio.open_memory_channel[bytes](math.inf)
        self._backlog = 0
        self._failure: LinkClosed | None = None

    @property
    def congested(self) -> bool:
        return self._backlog > MAX_MESSAGE_SIZE

    def send(self, message: Message | list[Response], /) -> None:
        if self._socket.closed or self._failure:
            raise LinkClosed("its WebSocket has closed")
        self._queue.send_nowait(data := encode(message))
        self._backlog += len(data)

    async def receive(self) -> Incoming:
        try:
            data = await self._socket.get_message()
        except ConnectionClosed as closed:
            why = f"{closed.reason.code} {closed.reason.name}" if closed.reason else "no reason"
            raise self._failure or LinkClosed(f"its WebSocket closed ({why})") from None
        return decode_tolerantly(data.encode() if isinstance(data, str) else bytes(data))

    async def run_task(self, task: Callable[[], Awaitable[None]]) -> None:
        """Runs one of this link's tasks, and closes the WebSocket if that raises."""
        await run_link_task(task, self._note_failure)
        if self._failure:
            with trio.move_on_after(_CLOSE_TIMEOUT):
                await self._socket.aclose(_INTERNAL_ERROR)

    def _note_failure(self, failure: LinkClosed) -> None:
        self._failure = failure

    async def write(self) -> None:
        with suppress(ConnectionClosed):
            async for data in self._queued:
                await self._socket.send_message(data.decode())
                self._backlog -= len(data)

    async def keep_alive(self) -> None:
        with suppress(ConnectionClosed):
            while True:
                await trio.sleep(_PING_INTERVAL)
                await self._socket.pong()  # Unlike a ping, it needs no answer from a busy server.


class _HandshakeStream(trio.abc.Stream):
    """A stream that cancels `opening` when it ends or breaks.

    Without that, trio-websocket waits for ever if its peer closes during the handshake.
    """

    def __init__(self, stream: trio.abc.Stream) -> None:
        self._stream = stream
        self.opening = trio.CancelScope()

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        data: bytes | bytearray = b""
        try:
            return (data := await self._stream.receive_some(max_bytes))
        finally:
            if not data:
                self.opening.cancel()

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        try:
            await self._stream.send_all(data)
        except trio.BrokenResourceError:
            self.opening.cancel()
            raise

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        await trio.aclose_forcefully(self._stream)


@asynccontextmanager
async def open_websocket(remote: Remote) -> AsyncIterator[Link]:
    """Opens a link to a server over WebSocket, renewing credentials that it rejects."""
    stack = AsyncExitStack()
    link: Link | None = None

    async def handshake(credentials: Mapping[str, str]) -> tuple[int, str] | None:
        nonlocal link
        headers = {**remote.fixed_headers(), **credentials}
        try:
            link = await stack.enter_async_context(_open(remote, headers))
        except* Exception as group:
            error = group.exceptions[0]
        else:
            return None
        if isinstance(error, LinkClosed | RemoteProtocolError):
            raise error
        if not isinstance(error, ConnectionRejected):  # It came from the library's own task.
            raise Unreachable(str(link_failure(error)))
        status = error.status_code
        challenge = httpx.Headers(list(error.headers)).get("www-authenticate", "")
        if not is_rejection(status, challenge):
            raise Unreachable(f"it answered HTTP {status}, and opened no WebSocket")
        return status, challenge

    remote.credentials.link_opening()
    try:
        async with stack:
            if rejection := await send_with_credentials(remote.credentials, handshake):
                raise remote.unauthorized(rejection)
            assert link is not None
            yield link
    except* RemoteProtocolError:
        raise Unreachable("it does not speak WebSocket; check its `url` and `type`") from None


@asynccontextmanager
async def _open(remote: Remote, headers: Mapping[str, str]) -> AsyncIterator[Link]:
    url = httpx.URL(remote.url)
    # The stream is ours to close: the library leaks it when it closes over a message's size.
    async with (
        _HandshakeStream(await _connect(url, remote)) as stream,
        trio.open_nursery() as nursery,
    ):
        with stream.opening:
            socket = await wrap_client_stream(
                nursery,
                stream,  # type: ignore[arg-type]  # It needs no more than any stream has.
                url.netloc.decode(),
                url.raw_path.decode(),
                subprotocols=["mcp"],
                extra_headers=[(k.encode(), v.encode()) for k, v in headers.items()],
                max_message_size=MAX_MESSAGE_SIZE,
                receive_buffer_size=_READ_SIZE,
            )
        if stream.opening.cancelled_caught:
            raise Unreachable("it hung up during the WebSocket handshake")
        link = WebSocketLink(socket)
        nursery.start_soon(link.run_task, link.write)
        nursery.start_soon(link.run_task, link.keep_alive)
        yield link
        with trio.move_on_after(_CLOSE_TIMEOUT):
            await socket.aclose()
        nursery.cancel_scope.cancel()


async def _connect(url: httpx.URL, remote: Remote) -> trio.abc.Stream:
    scheme, port = ("https", url.port or 443) if url.scheme == "wss" else ("http", url.port or 80)
    host = url.raw_host.decode()
    proxy = network.proxy_for(scheme, url.netloc.decode()) if remote.use_proxy else None
    context = network.tls_context() if scheme == "https" else None
    try:
        if proxy:
            from .proxies import open_tunnel

            stream = await open_tunnel(proxy, host, port)
        else:
            stream = await trio.open_tcp_stream(host, port)
        enable_keepalive(stream)
        return await _start_tls(stream, context, host) if context else stream
    except (OSError, trio.BrokenResourceError) as error:
        address = f"{remote.address} through the proxy" if proxy else remote.address
        raise Unreachable(f"cannot reach {address}: {network.explain(error)}") from None


async def _start_tls(plain: trio.abc.Stream, context: ssl.SSLContext, host: str) -> trio.abc.Stream:
    stream = trio.SSLStream(plain, context, server_hostname=host, https_compatible=True)
    try:
        await stream.do_handshake()
    except BaseException:
        await trio.aclose_forcefully(stream)
        raise
    return stream

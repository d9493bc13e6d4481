"""A thin HTTP/1.1 server. It knows nothing of MCP, and its handler never waits."""

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import Final, Protocol

import trio

from ..descriptors import StreamReader
from ..outbox import Outbox
from .parser import BadRequest, HttpRequest, RequestParser

logger = logging.getLogger(__name__)

MAX_CONNECTIONS: Final = 10_000
# Longer than any client pool keeps an idle connection, so that the client is the one to close it.
IDLE_TIMEOUT: Final = 620.0
# For the whole head of a request, and for each next piece of a body, read or written.
STALL_TIMEOUT: Final = 60.0
# Closing with unread input resets the connection, which would destroy the refusal just sent.
_LINGER: Final = 2.0
# Past this, a peer counts as not reading, and messages that it can do without are dropped.
_CONGESTED_AT: Final = 4 << 20
_MAX_PIPELINED: Final = 32

_INTERNAL_ERROR: Final = "Internal error; see the runtime's log."
_STATUS_LINES: Final = {
    status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n".encode() for status in HTTPStatus
}


class HttpHandler(Protocol):
    """The application behind the server. Neither of its methods may wait."""

    def requested(self, request: HttpRequest, response: "HttpResponse") -> None:
        """Handles a request. The handler must end `response`, now or later."""

    def disconnected(self, peer: "ClientConnection") -> None: ...


class HttpResponse:
    """The response to one request.

    Either `send` it whole, or `start`, `write` and `end` it. Once the client has gone, these
    methods do nothing.
    """

    def __init__(self, peer: "ClientConnection", request: HttpRequest) -> None:
        self.peer = peer
        self.headers: dict[str, str] = {}
        self.started = False
        self.ended = False
        self._request = request

    @property
    def congested(self) -> bool:
        return self.peer.outbox.backlog > _CONGESTED_AT

    def send(self, status: int, body: bytes = b"", content_type: str = "application/json") -> None:
        self.send_pieces(status, [body] if body else [], content_type)

    def send_pieces(self, status: int, body: list[bytes | memoryview], content_type: str) -> None:
        if body:
            self.headers["content-type"] = content_type
        if status != 204:
            self.headers["content-length"] = str(sum(map(len, body)))
        if head := self._begin(status):
            self._finish(head, *(() if self._request.method == "HEAD" else body))

    def start(self, content_type: str) -> None:
        self.headers["content-type"] = content_type
        if self._request.can_chunk:
            self.headers["transfer-encoding"] = "chunked"
        if head := self._begin(HTTPStatus.OK):
            self.peer.outbox.write(head)

    def write(self, *pieces: bytes) -> None:
        if self._request.can_chunk:
            pieces = (b"%x\r\n" % sum(map(len, pieces)), *pieces, b"\r\n")
        for piece in () if self.ended else pieces:
            self.peer.outbox.write(piece)

    def end(self) -> None:
        self._finish(b"0\r\n\r\n" if self._request.can_chunk else b"")

    def abort(self) -> None:
        """Answers with 500 unless the response has started, and then closes the connection."""
        if not self.started:
            head, body = _refusal(HTTPStatus.INTERNAL_SERVER_ERROR, _INTERNAL_ERROR)
            self.peer.outbox.write_now(head, b"" if self._request.method == "HEAD" else body)
        self.started = self.ended = True
        self.peer.close()

    def _begin(self, status: int) -> bytes | None:
        """Returns the head to write, or None if the response is over.

        This runs on the stack of whoever answers, who must not fail over one connection.
        """
        if self.ended:
            return None
        if not self._request.keep_alive:
            self.headers["connection"] = "close"
        try:
            head = _head(status, self.headers)
        except (KeyError, ValueError):
            logger.exception("The head of an HTTP response cannot be encoded")
            self.abort()
            return None
        self.started = True
        return head

    def _finish(self, *pieces: bytes | memoryview) -> None:
        if not self.ended:
            self.ended = True
            self.peer.outbox.write_now(*pieces)
            self.peer.answered(self._request)


def _head(status: int, headers: Mapping[str, str]) -> bytes:
    lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
    if not lines.count("\r") == lines.count("\n") == len(headers):
        raise ValueError("a header holds a line break")
    return b"%b%b\r\n" % (_STATUS_LINES[status], lines.encode("latin-1"))


def _refusal(status: int, reason: str) -> tuple[bytes, bytes]:
    """Returns the head and the body of a connection's last response."""
    body = f"{reason}\n".encode()
    headers = {"content-type": "text/plain", "content-length": str(len(body))}
    return _head(status, headers | {"connection": "close"}), body


class ClientConnection:
    """One client's connection. It reads on while a response is due, to notice the client leave."""

    def __init__(self, stream: trio.abc.Stream, handler: HttpHandler) -> None:
        self.outbox = Outbox(stream, stall_timeout=STALL_TIMEOUT)
        self._receive = StreamReader(stream).receive
        self._handler = handler
        self._parser = RequestParser()
        self._reading = trio.CancelScope(relative_deadline=STALL_TIMEOUT)
        self._busy = False
        self._response: HttpResponse | None = None  # The one that is due.
        self._in_head = False
        self.gone = False

    async def serve(self) -> None:
        async with trio.open_nursery() as nursery:
            self._nursery = nursery
            nursery.start_soon(self._write)
            try:
                with self._reading:
                    await self._read()
            except BadRequest as refusal:
                await self._refuse(refusal)
            except Exception:
                logger.exception("Reading from an HTTP connection failed")
                if self._response:
                    self._response.abort()
                await self._refuse(BadRequest(HTTPStatus.INTERNAL_SERVER_ERROR, _INTERNAL_ERROR))
            finally:
                self._parser.requests.clear()
                self.gone, self._response = True, None
                self._handler.disconnected(self)
            await self.outbox.flush()
            nursery.cancel_scope.cancel()

    def close(self) -> None:
        """Takes no more requests. The connection ends once what was written has been sent."""
        self._parser.requests.clear()
        self._reading.cancel()

    def answered(self, request: HttpRequest) -> None:
        self._busy, self._response = False, None
        if not request.keep_alive:
            self.close()
        elif self._parser.requests:
            self._busy = True
            self._nursery.start_soon(self._handle_pipelined)
        else:
            self._reading.deadline = trio.current_time() + IDLE_TIMEOUT

    async def _write(self) -> None:
        await self.outbox.run()
        self._reading.cancel()

    async def _read(self) -> None:
        parser = self._parser
        while data := await self._receive():
            parser.feed(data)
            if len(parser.requests) > _MAX_PIPELINED:
                raise BadRequest(HTTPStatus.TOO_MANY_REQUESTS, "Too many pipelined requests.")
            if self._busy:
                continue
            if parser.requests:
                if self.outbox.backlog:  # The client must read its earlier responses first.
                    self._reading.deadline = math.inf
                    await self.outbox.flush()
                self._handle_next()
            elif parser.in_body or not self._in_head:
                self._in_head = True
                self._reading.deadline = trio.current_time() + STALL_TIMEOUT
                if parser.wants_continue:
                    parser.wants_continue = False
                    self.outbox.write(_head(HTTPStatus.CONTINUE, {}))

    def _handle_next(self) -> None:
        self._busy, self._in_head = True, False
        self._reading.deadline = math.inf
        request = self._parser.requests.popleft()
        self._response = response = HttpResponse(self, request)
        try:
            self._handler.requested(request, response)
        except Exception:
            logger.exception("The handler of an HTTP request failed")
            response.abort()

    async def _handle_pipelined(self) -> None:
        await self.outbox.flush()
        if self._parser.requests:
            self._handle_next()

    async def _refuse(self, refusal: BadRequest) -> None:
        if self._busy:  # An earlier request's response is due, so we can only close.
            return
        self.outbox.write_now(*_refusal(refusal.status, str(refusal)))
        with trio.move_on_after(_LINGER):
            while await self._receive():
                pass


async def serve_http(
    listeners: Sequence[trio.abc.Listener[trio.abc.Stream]], handler: HttpHandler
) -> None:
    """Serves HTTP on the listeners until it is cancelled. A fault ends only its own connection."""
    slots = trio.CapacityLimiter(MAX_CONNECTIONS)

    async def serve(stream: trio.abc.Stream) -> None:
        if slots.available_tokens:
            async with slots:
                try:
                    await ClientConnection(stream, handler).serve()
                except Exception:  # It would end the listener, and with it every connection.
                    logger.exception("An HTTP connection failed")
        else:
            headers = {"content-length": "0", "retry-after": "1", "connection": "close"}
            with trio.move_on_after(_LINGER), suppress(trio.BrokenResourceError):
                await stream.send_all(_head(HTTPStatus.SERVICE_UNAVAILABLE, headers))

    await trio.serve_listeners(serve, list(listeners))

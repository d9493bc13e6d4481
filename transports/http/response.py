"""The response to one HTTP request, as a handler writes it."""

import logging
from http import HTTPStatus
from typing import Final, Protocol

import trio

from ..outbox import Outbox
from .heads import encode_head, encode_refusal
from .parser import HttpRequest
from .shares import ConnectionShares

logger = logging.getLogger(__name__)

INTERNAL_ERROR_TEXT: Final = "Internal error; see the runtime's log."
# Past this, a peer counts as not reading, and messages that it can do without are dropped.
_CONGESTED_AT: Final = 4 << 20


class HttpPeer(Protocol):
    """A client's connection, as responses and handlers know it."""

    stream: trio.abc.Stream
    outbox: Outbox
    shares: ConnectionShares
    gone: bool
    local_port: int | None

    def charge_to(self, shares: ConnectionShares) -> bool:
        """Counts the connection in these shares from now on, unless they have no room for it."""

    def drop(self) -> None: ...

    def response_ended(self, *, keep_alive: bool) -> None: ...


class HttpResponse:
    """Either `send` it whole, or `start`, `write` and `end` it.

    Once the client has gone, these methods do nothing. It keeps no part of the request, which may
    be big, and it may stay open for hours.
    """

    def __init__(self, peer: HttpPeer, request: HttpRequest) -> None:
        self.peer = peer
        self.headers: dict[str, str] = {}
        self.started = False
        self.ended = False
        self.keep_alive = request.keep_alive
        self._can_chunk = request.can_chunk
        self._has_body = request.method != "HEAD"
        self._outbox = peer.outbox

    def has_room(self, size: int) -> bool:
        """Says whether a message that the client can do without should be written."""
        backlog = self._outbox.backlog
        return backlog <= _CONGESTED_AT and self.peer.shares.memory.has_room(backlog + size)

    def send(self, status: int, body: bytes = b"", content_type: str = "application/json") -> None:
        self.send_pieces(status, [body] if body else [], content_type)

    def send_pieces(self, status: int, body: list[bytes | memoryview], content_type: str) -> None:
        if body:
            self.headers["content-type"] = content_type
        if status != 204:
            self.headers["content-length"] = str(sum(map(len, body)))
        if head := self._begin(status):
            self._finish(head, *(body if self._has_body else ()))

    def start(self, content_type: str) -> None:
        self.headers["content-type"] = content_type
        if self._can_chunk:
            self.headers["transfer-encoding"] = "chunked"
        if head := self._begin(HTTPStatus.OK):
            self._outbox.write(head)

    def write(self, *pieces: bytes) -> None:
        if self._can_chunk:
            pieces = (b"%x\r\n" % sum(map(len, pieces)), *pieces, b"\r\n")
        for piece in () if self.ended else pieces:
            self._outbox.write(piece)

    def end(self) -> None:
        self._finish(b"0\r\n\r\n" if self._can_chunk else b"")

    def abort(self) -> None:
        """Answers with 500 unless the response has started, and then closes the connection."""
        if not self.started:
            head, body = encode_refusal(HTTPStatus.INTERNAL_SERVER_ERROR, INTERNAL_ERROR_TEXT)
            self._outbox.write_now(head, body if self._has_body else b"")
        self.started = self.ended = True
        self.peer.response_ended(keep_alive=False)

    def _begin(self, status: int) -> bytes | None:
        """Returns the head to write, or None if the response is over.

        This runs on the stack of whoever answers, who must not fail over one connection.
        """
        if self.ended:
            return None
        if not self.keep_alive:
            self.headers["connection"] = "close"
        try:
            head = encode_head(status, self.headers)
        except (KeyError, ValueError):
            logger.exception("The head of an HTTP response cannot be encoded")
            self.abort()
            return None
        self.started = True
        return head

    def _finish(self, *pieces: bytes | memoryview) -> None:
        if not self.ended:
            self.ended = True
            self._outbox.write_now(*pieces)
            self.peer.response_ended(keep_alive=self.keep_alive)

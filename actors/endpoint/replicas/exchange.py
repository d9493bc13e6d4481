"""One HTTP request to another replica, and the messages of its response.

That replica serves the stream as it does any connection, so it checks the caller for itself.
"""

import io
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Final, Self

import httptools
import trio

from actors import errors
from transports.cluster.interface import StoreUnavailable
from transports.cluster.stream import FrameKind, ReplicaStream
from transports.decoder import Decoded, decode_tolerantly
from transports.jsonrpc import Failure, Message, Notification, Request, RpcError, Success, encode
from transports.remote.events import EventParser

from ..client import Client
from ..http.paths import PATH
from ..http.responder import EVENT_STREAM

_OF_THE_CONNECTION: Final = "connection", "content-length", "expect", "transfer-encoding", "upgrade"
_UNCOUNTED: Final = 64 << 10  # A client with no room left still gets small answers.


class ReplicaExchange:
    """Leaving its block before the response has come cancels the request there."""

    def __init__(self, stream: ReplicaStream, client: Client) -> None:
        self._stream = stream
        self._path = f"{PATH}/{client.toolset}" if client.toolset else PATH
        self._memory = client.shares.memory
        self._charged = 0
        self._parser = httptools.HttpResponseParser(self)
        self._events: EventParser | None = None
        self._body = io.BytesIO()
        self._messages: deque[Decoded] = deque()
        self._is_complete = self._is_to_hang_up = False
        self.is_sent = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stream.close(FrameKind.CLOSE if self._is_complete else FrameKind.RESET)
        self._charge(0)
        del self._parser  # It refers back to us.

    async def send(self, message: Message, headers: Mapping[str, str]) -> None:
        body = encode(message)
        fields = {"host": "localhost"} | {
            name: value for name, value in headers.items() if name not in _OF_THE_CONNECTION
        }
        fields |= {"connection": "close", "content-length": str(len(body))}
        lines = [f"POST {self._path} HTTP/1.1", *map(": ".join, fields.items()), "", ""]
        head = "\r\n".join(lines).encode("latin-1")
        with suppress(trio.BrokenResourceError):  # It may have refused, which `receive` tells.
            for piece in (head + body,) if len(body) < _UNCOUNTED else (head, body):
                await self._stream.send_all(piece)
            self.is_sent = True
        if self._is_to_hang_up:
            self._stream.close()

    def hang_up(self) -> None:
        """Do as the client did, once all is sent. The other replica decides what that ends."""
        self._is_to_hang_up = True
        if self.is_sent:
            self._stream.close()

    async def receive(self) -> Message | None:
        """Return None at the end of the response, or after `hang_up`. Raises RpcError."""
        while not (self._messages or self._is_complete):
            try:
                data = await self._stream.receive_some()
            except trio.ClosedResourceError:
                return None
            except trio.BrokenResourceError:
                data = b""
            if not data:
                raise self.interrupted(self._stream.problem or "it hung up")
            self._parser.feed_data(data)
            self._charge(self._events.held if self._events else self._body.tell())
        if not self._messages:
            return None
        message = self._messages.popleft()
        if not isinstance(message, Request | Notification | Success | Failure):
            raise self.interrupted(f"it answered with HTTP {self._parser.get_status_code()}")
        self._is_complete |= isinstance(message, Success | Failure)
        return message

    def interrupted(self, cause: object) -> RpcError:
        if isinstance(cause, StoreUnavailable):
            cause = f"the cluster's store is not available: {cause}"
        return errors.home_lost(cause) if self.is_sent else errors.not_passed(cause)

    def _charge(self, held: int) -> None:
        held = held if held > _UNCOUNTED else 0
        if held <= self._charged:
            self._memory.give_back(self._charged - held)
        elif not self._memory.take(held - self._charged):
            raise errors.result_dropped()
        self._charged = held

    # The parser calls these.

    def on_header(self, name: bytes, value: bytes) -> None:
        if (name, value) == (b"content-type", EVENT_STREAM.encode()):
            self._events = EventParser(self._memory.quota.total)

    def on_body(self, data: bytes) -> None:
        if self._events:
            self._messages += filter(None, (each.message() for each in self._events.feed(data)))
        else:
            self._body.write(data)

    def on_message_complete(self) -> None:
        self._is_complete = True
        if self._body.tell():
            self._messages.append(decode_tolerantly(self._body.getvalue()))
            self._body = io.BytesIO()

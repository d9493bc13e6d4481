"""The kind of connection for plain HTTP with no proxy.

Such a server is usually near, so httpx's overhead would be most of a call's time.
"""

from collections.abc import Mapping
from typing import Final

import httptools
import trio

from ..descriptors import BULK_SIZE, RECEIVE_SIZE, StreamReader, try_to_send
from ..http.parser import MAX_HEAD_SIZE
from ..sockets import enable_keepalive
from ..streams import fileno_of
from .connection import ConnectionFailed, HttpConnection, Url
from .network import explain

_MANY_PIECES: Final = 256
_SMALL_READ: Final = 4096


class PlainConnection(HttpConnection):
    def __init__(self, address: str) -> None:
        self._address = address
        self._stream: trio.SocketStream | None = None
        self._pieces: list[bytes] = []
        self._read_size = RECEIVE_SIZE
        self.finished = self._reusable = False

    async def send_request(
        self, method: str, url: Url, headers: Mapping[str, str], body: bytes | None
    ) -> None:
        fields = {"host": url.netloc, **headers}
        if body is not None:
            fields["content-length"] = str(len(body))
        lines = [f"{method} {url.target} HTTP/1.1", *map(": ".join, fields.items())]
        head = "\r\n".join(lines)
        # An idle connection that is readable has been closed.
        idle = self._stream if self.finished and self._reusable else None
        if not idle or idle.socket.is_readable():
            await self._connect(url)
        self.finished = self._has_head = False
        self._pieces.clear()
        await self._send(b"%b\r\n\r\n%b" % (head.encode(), body or b""))
        size = 0
        while not self._has_head:
            if size > MAX_HEAD_SIZE:
                raise ConnectionFailed("its response has over 64 KiB of headers")
            size += self._feed(await self._reader.receive())

    async def receive(self) -> bytes:
        framing = 0
        while not (self._pieces or self.finished):
            if framing > MAX_HEAD_SIZE:
                raise ConnectionFailed("its response has over 64 KiB of trailers")
            framing += self._feed(await self._reader.receive(self._read_size))
        # A chunked body may come in pieces of one byte, each of which costs a call.
        if "content-length" not in self.headers:
            self._read_size = _SMALL_READ if len(self._pieces) > _MANY_PIECES else RECEIVE_SIZE
        data = b"".join(self._pieces)
        self._pieces.clear()
        return data

    async def aclose(self) -> None:
        if stream := self._stream:
            self._stream = None
            del self._parser  # It refers back to us.
            stream.socket.close()

    async def _connect(self, url: Url) -> None:
        await self.aclose()
        try:
            self._stream = await trio.open_tcp_stream(url.host, url.port)
        except (OSError, UnicodeError) as error:
            raise ConnectionFailed.cannot_reach(self._address, error) from None
        enable_keepalive(self._stream)
        self._reader, self._parser = StreamReader(self._stream), httptools.HttpResponseParser(self)

    async def _send(self, data: bytes) -> None:
        assert self._stream
        await trio.lowlevel.checkpoint_if_cancelled()  # A cancelled request must not run.
        if (sent := try_to_send(fileno_of(self._stream), data)) < len(data):
            try:
                await self._stream.send_all(memoryview(data)[sent:])
            except trio.BrokenResourceError as error:
                raise ConnectionFailed.broke(explain(error)) from None

    def _feed(self, data: bytes) -> int:
        if not data:
            if not self._has_head or self.headers.keys() & {"content-length", "transfer-encoding"}:
                raise ConnectionFailed.broke("the server hung up")
            self.finished, self._reusable = True, False  # Such a body ends with the connection.
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._reusable = False
            if not self.finished:
                raise ConnectionFailed.broke("its response is not valid HTTP") from None
        return len(data)

    def on_message_begin(self) -> None:
        if self.finished:
            raise ValueError("a second response")
        self._fields: dict[str, str] = {}
        self.set_cookies = []

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._has_head:
            key, text = name.decode("latin-1").lower(), value.decode("latin-1").strip()
            if key == "set-cookie":
                self.set_cookies.append(text)
            self._fields[key] = f"{self._fields[key]}, {text}" if key in self._fields else text

    def on_headers_complete(self) -> None:
        self.status, self.headers = self._parser.get_status_code(), self._fields
        self._has_head = self.status >= 200
        self._read_size = BULK_SIZE if "content-length" in self.headers else RECEIVE_SIZE

    def on_body(self, data: bytes) -> None:
        if data:
            self._pieces.append(data)

    def on_message_complete(self) -> None:
        self.finished, self._reusable = self._has_head, self._parser.should_keep_alive()

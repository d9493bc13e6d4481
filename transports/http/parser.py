"""The parser from a connection's bytes to HTTP/1.1 requests, with limits on their size."""

from collections import deque
from http import HTTPStatus
from typing import Final

import httptools
from msgspec import Struct

from ..decoder import MAX_MESSAGE_SIZE

MAX_HEAD_SIZE: Final = 64 << 10


class HttpRequest(Struct, frozen=True):
    method: str
    path: str
    query: str
    # Names are in lower case. Repeats are joined with commas, so they fail any exact comparison.
    headers: dict[str, str]
    body: bytes
    keep_alive: bool
    can_chunk: bool


class BadRequest(Exception):
    """A request cannot be accepted. It is answered with `status`, and its connection is closed."""

    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class RequestParser:
    """Parses the bytes that are given to `feed`, and appends each whole request to `requests`."""

    def __init__(self) -> None:
        self._parser = httptools.HttpRequestParser(self)
        self.requests: deque[HttpRequest] = deque()
        self.wants_continue = False
        self._reset()

    def _reset(self) -> None:
        self._url = b""
        self._headers: dict[str, str] = {}
        self._body = bytearray()
        self._unparsed = 0  # Bytes fed since the last sign of progress.
        self._head_size = 0
        self.in_body = False

    def feed(self, data: bytes) -> None:
        """Parses more bytes. Raises BadRequest, after which the parser cannot be used."""
        # llhttp buffers a header until its end, so an endless one is caught out here.
        self._unparsed += len(data)
        while data:
            try:
                self._parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserError as error:
                if isinstance(error.__context__, BadRequest):
                    raise error.__context__ from None
                raise BadRequest(HTTPStatus.BAD_REQUEST, f"Malformed HTTP: {error}.") from None
        if self._unparsed > 2 * MAX_HEAD_SIZE:
            raise _head_too_large()

    def _decline_upgrade(self) -> bytes:
        """Returns the request's head without its Upgrade header, for a new parser to read.

        Java's client offers h2c on every request, and llhttp then skips the body.
        """
        method, version = self._parser.get_method(), self._parser.get_http_version()
        if method == b"CONNECT":
            raise BadRequest(HTTPStatus.METHOD_NOT_ALLOWED, "This is not a proxy.")
        self._headers.pop("upgrade", None)
        lines = "".join(f"{name}: {value}\r\n" for name, value in self._headers.items())
        head = b"%b %b HTTP/%b\r\n" % (method, self._url, version.encode())
        self._parser = httptools.HttpRequestParser(self)
        self._reset()
        return head + lines.encode("latin-1") + b"\r\n"

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self._head_size += len(name) + len(value)
        if self._head_size > MAX_HEAD_SIZE:
            raise _head_too_large()
        if not self.in_body:  # A trailer must not pass for a header.
            key, text = name.decode("latin-1").lower(), value.decode("latin-1").rstrip(" \t")
            self._headers[key] = f"{self._headers[key]}, {text}" if key in self._headers else text

    def on_headers_complete(self) -> None:
        self.in_body = True
        if int(self._headers.get("content-length", "0").lstrip("0") or 0) > MAX_MESSAGE_SIZE:
            raise _body_too_large()
        self.wants_continue = self._headers.get("expect", "").lower() == "100-continue"

    def on_body(self, data: bytes) -> None:
        self._unparsed = 0
        self._body += data
        if len(self._body) > MAX_MESSAGE_SIZE:
            raise _body_too_large()

    def on_message_complete(self) -> None:
        if self._parser.should_upgrade():
            return
        try:
            url = httptools.parse_url(self._url)
        except httptools.HttpParserInvalidURLError:
            raise BadRequest(HTTPStatus.BAD_REQUEST, "Malformed request target.") from None
        can_chunk = self._parser.get_http_version() == "1.1"
        self.requests.append(
            HttpRequest(
                self._parser.get_method().decode(),
                (url.path or b"/").decode("latin-1"),
                (url.query or b"").decode("latin-1"),
                self._headers,
                bytes(self._body),
                keep_alive=can_chunk and self._parser.should_keep_alive(),
                can_chunk=can_chunk,
            )
        )
        self.wants_continue = False
        self._reset()


def _head_too_large() -> BadRequest:
    return BadRequest(
        HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, "The headers are over the limit of 64 KiB."
    )


def _body_too_large() -> BadRequest:
    return BadRequest(
        HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "The message is over the limit of 64 MiB."
    )

"""The parser from a connection's bytes to HTTP/1.1 requests, with limits on their size."""

import io
import re
from collections import deque
from http import HTTPStatus
from typing import Final

import httptools
from msgspec import Struct

from ..decoder import MAX_MESSAGE_SIZE

MAX_HEAD_SIZE: Final = 64 << 10
MAX_HEADERS: Final = 200
# RFC 3986's host and port. Two Host headers do not match, since they are joined with a space.
_HOST: Final = re.compile(r"(?:[\w.~%!$&'()*+,;=-]*|\[[\w.~%:-]+\])(?::\d*)?", re.ASCII)
_AUTHORITY: Final = re.compile(rb"://([^/?#]*)")


class HttpRequest(Struct, frozen=True):
    method: str
    path: str
    query: str
    # Names are in lower case. Repeats are joined with commas, so they fail any exact comparison.
    headers: dict[str, str]
    body: bytes
    keep_alive: bool
    can_chunk: bool
    size: int  # Of the head and the body.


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
        self._body = io.BytesIO()  # It gives its bytes away without a copy.
        self._unparsed = 0  # Bytes fed since the last sign of progress.
        self._head_size = self._header_count = 0
        self.in_request = self.in_body = self._is_1_1 = False
        self.declared_size: int | None = None  # Of the body.

    @property
    def size(self) -> int:
        """How much of the unfinished request has been parsed."""
        return self._head_size + self._body.tell()

    @property
    def missing(self) -> int:
        """How much of the unfinished request's body is still to come, as far as is known."""
        return self.declared_size - self._body.tell() if self.declared_size else 0

    def close(self) -> None:
        """Lets go of all that it holds, without waiting for the garbage collector."""
        self.requests.clear()
        self._reset()
        vars(self).pop("_parser", None)  # It refers back to us.

    def head(self) -> HttpRequest:
        """Returns the unfinished request without its body, as its connection's last."""
        return self._request(b"", keep_alive=False)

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

    def on_message_begin(self) -> None:
        self.in_request = True

    def on_url(self, url: bytes) -> None:
        self._url += url
        self._head_size += len(url)
        if self._head_size > MAX_HEAD_SIZE:
            raise BadRequest(
                HTTPStatus.REQUEST_URI_TOO_LONG, "The URL is over the limit of 64 KiB."
            )

    def on_header(self, name: bytes, value: bytes) -> None:
        self._head_size += len(name) + len(value)
        self._header_count += 1
        if self._head_size > MAX_HEAD_SIZE or self._header_count > MAX_HEADERS:
            raise _head_too_large()
        if not self.in_body:  # A trailer must not pass for a header.
            key, text = name.decode("latin-1").lower(), value.decode("latin-1").rstrip(" \t")
            self._headers[key] = f"{self._headers[key]}, {text}" if key in self._headers else text

    def on_headers_complete(self) -> None:
        self.in_body = True
        if length := self._headers.get("content-length"):
            self.declared_size = int(length.lstrip("0") or 0)
            if self.declared_size > MAX_MESSAGE_SIZE:
                raise _body_too_large()
        version = self._parser.get_http_version()
        _check_head(version, self._headers)
        self._is_1_1 = version == "1.1"
        if self._is_1_1 and "expect" in self._headers:  # HTTP/1.0 has no interim responses.
            self.wants_continue = self._headers["expect"].lower() == "100-continue"

    def on_body(self, data: bytes) -> None:
        self._unparsed = 0
        self._body.write(data)
        if self._body.tell() > MAX_MESSAGE_SIZE:
            raise _body_too_large()

    def on_message_complete(self) -> None:
        if not self._parser.should_upgrade():
            body, keep_alive = self._body.getvalue(), self._parser.should_keep_alive()
            self.requests.append(self._request(body, keep_alive=keep_alive))
            self.wants_continue = False
            self._reset()

    def _request(self, body: bytes, *, keep_alive: bool) -> HttpRequest:
        try:
            url = httptools.parse_url(self._url)
        except httptools.HttpParserInvalidURLError:
            raise BadRequest(HTTPStatus.BAD_REQUEST, "Malformed request target.") from None
        if url.host and (authority := _AUTHORITY.search(self._url)):
            # A target in absolute form overrides Host (RFC 9112, section 3.2.2).
            self._headers["host"] = host = authority[1].decode("latin-1")
            _check_host(host)
        return HttpRequest(
            self._parser.get_method().decode(),
            (url.path or b"/").decode("latin-1"),
            (url.query or b"").decode("latin-1"),
            self._headers,
            body,
            keep_alive=self._is_1_1 and keep_alive,
            can_chunk=self._is_1_1,
            size=self._head_size + len(body),
        )


def _check_head(version: str, headers: dict[str, str]) -> None:
    """Refuses what RFC 9112 has a server refuse, and llhttp lets through."""
    if version not in ("1.1", "1.0"):
        raise BadRequest(HTTPStatus.HTTP_VERSION_NOT_SUPPORTED, "Use HTTP/1.1.")
    if version == "1.1" or "host" in headers:
        _check_host(headers.get("host"))
    if (codings := headers.get("transfer-encoding")) is None:
        return
    *others, last = codings.lower().split(",")
    if version == "1.0" or last.strip() != "chunked":
        raise BadRequest(HTTPStatus.BAD_REQUEST, "Send Content-Length, or chunks over HTTP/1.1.")
    if any(map(str.strip, others)):
        raise BadRequest(HTTPStatus.NOT_IMPLEMENTED, "Use no transfer coding but chunked.")


def _check_host(host: str | None) -> None:
    if host is None or not _HOST.fullmatch(host):
        raise BadRequest(HTTPStatus.BAD_REQUEST, "Send one Host header, of the form host:port.")


def _head_too_large() -> BadRequest:
    return BadRequest(
        HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE,
        f"The headers are over the limit of 64 KiB, or more than {MAX_HEADERS}.",
    )


def _body_too_large() -> BadRequest:
    return BadRequest(
        HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "The message is over the limit of 64 MiB."
    )

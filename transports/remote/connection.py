"""The interface of an HTTP/1.1 connection to a server, which both kinds of connection implement."""

import re
from collections.abc import Mapping
from typing import Final, NamedTuple, Protocol, Self
from urllib.parse import quote, urljoin, urlsplit

from ..sockets import lacks_descriptors
from .network import explain

# Node and uvicorn close an idle connection after 5 s. A call sent just then would be lost.
KEEP_ALIVE: Final = 4.0
_PORTS: Final = {"http": 80, "https": 443}
_HOST = re.compile(r"[\w.:%-]+", re.ASCII)


class ConnectionFailed(Exception):
    """A connection could not be made, or broke. `sent` is whether the request may have arrived."""

    def __init__(self, reason: str, *, sent: bool = True) -> None:
        super().__init__(reason)
        self.sent = sent

    @classmethod
    def cannot_reach(cls, address: str, error: Exception) -> "ConnectionFailed":
        if lacks_descriptors(error):
            return NoDescriptors(
                "the runtime has too many open files; raise `ulimit -n`", sent=False
            )
        return cls(f"cannot reach {address}: {explain(error)}", sent=False)

    @classmethod
    def broke(cls, cause: str) -> Self:
        return cls(f"the connection broke: {cause}")


class NoDescriptors(ConnectionFailed):
    """We could not open a connection, which says nothing of the server."""


class Url(NamedTuple):
    scheme: str
    host: str
    port: int
    target: str  # The path and the query.

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parses an http or https URL. Raises ValueError for any other text."""
        parts = urlsplit(text)
        host = parts.hostname or ""
        host = host if host.isascii() else host.encode("idna").decode()
        if parts.scheme not in _PORTS or not _HOST.fullmatch(host):
            raise ValueError("not an HTTP URL")
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        return cls(
            parts.scheme,
            host,
            parts.port or _PORTS[parts.scheme],
            quote(target, "%/?:@!$&'()*+,;=[]"),
        )

    @property
    def netloc(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _PORTS[self.scheme] else f"{host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.netloc}{self.target}"

    def join(self, reference: str) -> "Url":
        return Url.parse(urljoin(str(self), reference))


class HttpConnection(Protocol):
    """A connection that carries one request at a time, and connects when it has to.

    It only moves bytes: `HttpClient` checks the headers, adds credentials, follows redirects,
    keeps time and decompresses. A connection must bound the head of a response, since it alone
    sees that arrive. Its methods raise ConnectionFailed.
    """

    status: int
    headers: Mapping[str, str]  # With names in lower case.
    set_cookies: list[str]  # Unlike other headers, these cannot be joined with commas.
    finished: bool  # Whether the response was read to its end.

    async def send_request(
        self, method: str, url: Url, headers: Mapping[str, str], body: bytes | None
    ) -> None:
        """Sends a request and waits for its response's head. An earlier, unread body is dropped."""

    async def receive(self) -> bytes:
        """Returns the next piece of the body, which is empty at the end."""

    async def aclose(self) -> None: ...

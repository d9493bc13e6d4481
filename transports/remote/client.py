"""HTTP requests to one server: with its credentials, within its origin, and never queued."""

import ssl
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import Final

import httpx
import trio

from ..decoding import Unreadable
from ..lines import Gatherer
from ..link import Unreachable
from . import network
from .target import Rejection, Remote

EVENT_STREAM: Final = "text/event-stream"
# Node and uvicorn close an idle connection after 5 s. A call sent just then would be lost.
KEEP_ALIVE: Final = 4.0
_MAX_REDIRECTS: Final = 5
# A token may be replaced by a newer stored one, then refreshed, then widened.
_MAX_RENEWALS: Final = 3
_ONE_CONNECTION: Final = httpx.Limits(max_connections=1, keepalive_expiry=KEEP_ALIVE)
_NO_TLS: Final = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Trusts nobody, and so loads at once.
_FAULTS: Final = httpx.TransportError, httpx.DecodingError, ssl.SSLError


class Broken(Exception):
    """A connection error."""

    def __init__(self, reason: str, *, sent: bool = True) -> None:
        super().__init__(reason)
        self.sent = sent


class Forbidden(Exception):
    """This request may not be made, though others may."""


class Answer:
    """A response whose body is yet to be read."""

    def __init__(self, response: httpx.Response) -> None:
        self._response = response
        self.status = response.status_code
        self.headers = response.headers
        media_type = self.headers.get("content-type", "").partition(";")[0].strip().lower()
        self.is_stream = response.is_success and media_type == EVENT_STREAM

    def __str__(self) -> str:
        phrase = httpx.codes.get_reason_phrase(self.status)
        return f"it answered HTTP {self.status} {phrase}".rstrip()

    async def pour(self, sink: Callable[[bytes], object]) -> None:
        async for chunk in self._response.aiter_bytes():
            sink(chunk)

    async def read(self, stall_timeout: float) -> bytes | Unreadable:
        body = Gatherer()
        with trio.move_on_after(stall_timeout) as stall:
            async for chunk in self._response.aiter_bytes():
                body.add(chunk)
                stall.relative_deadline = stall_timeout
            return body.take()
        raise Broken("its response stopped halfway")


class HttpClient:
    """Keeps a stack of one-connection transports, because httpx's own pool slows as it fills."""

    def __init__(self, remote: Remote, nursery: trio.Nursery) -> None:
        self._remote = remote
        self._nursery = nursery
        try:
            self.url = httpx.URL(remote.url).copy_with(userinfo=b"")
        except httpx.InvalidURL:
            raise Unreachable("its url is not valid") from None
        self._headers = remote.fixed_headers()
        self._proxy = network.proxy_for(self.url) if remote.use_proxy else None
        self._idle: deque[tuple[httpx.AsyncHTTPTransport, float]] = deque()
        self._reaping = self._admitted = False
        remote.credentials.dialling()

    def within_origin(self, reference: str, base: httpx.URL) -> httpx.URL | None:
        try:
            url = base.join(reference)
        except (httpx.InvalidURL, ValueError):
            return None
        return url if (url.scheme, url.netloc) == (self.url.scheme, self.url.netloc) else None

    @asynccontextmanager
    async def request(
        self,
        method: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        url: httpx.URL | None = None,
    ) -> AsyncIterator[Answer]:
        """Raises Broken, Forbidden, Unauthorized or Unreachable."""
        transport = self._idle.pop()[0] if self._idle else self._new_transport()
        reusable = False
        try:
            response = await self._authorized(transport, method, url or self.url, headers, body)
            yield Answer(response)
            reusable = response.is_closed
        except (httpx.ConnectError, httpx.ProxyError) as error:
            where = f"{self._remote.place}{' through the proxy' if self._proxy else ''}"
            raise Broken(f"cannot reach {where}: {network.explain(error)}", sent=False) from None
        except httpx.LocalProtocolError:  # Its text would quote the header.
            raise Broken("a header cannot be sent as it is", sent=False) from None
        except _FAULTS as error:
            raise Broken(f"the connection broke: {network.explain(error)}") from None
        finally:
            if reusable:
                self._keep(transport)
            else:
                await transport.aclose()

    async def aclose(self) -> None:
        while self._idle:
            await self._idle.pop()[0].aclose()

    async def _authorized(
        self,
        transport: httpx.AsyncHTTPTransport,
        method: str,
        url: httpx.URL,
        headers: Mapping[str, str],
        body: bytes | None,
    ) -> httpx.Response:
        credentials, renewals = self._remote.credentials, 0
        while True:
            sent = await credentials.headers()
            whole = {**self._headers, **sent, **headers}
            response = await self._redirected(transport, method, url, whole, body)
            if (status := response.status_code) not in (401, 403):
                self._admitted = True
                return response
            await response.aclose()
            challenge = response.headers.get("www-authenticate", "")
            rejection = Rejection(status, challenge, sent, earlier=renewals)
            if (renewals := renewals + 1) > _MAX_RENEWALS or not await credentials.renew(rejection):
                if status == HTTPStatus.UNAUTHORIZED or (challenge and not self._admitted):
                    raise self._remote.unauthorized(rejection)
                raise Forbidden(self._remote.refusal(rejection))

    async def _redirected(
        self,
        transport: httpx.AsyncHTTPTransport,
        method: str,
        url: httpx.URL,
        headers: Mapping[str, str],
        body: bytes | None,
    ) -> httpx.Response:
        timeout = self._remote.request_timeout
        with trio.move_on_after(timeout):
            for _ in range(_MAX_REDIRECTS + 1):
                request = httpx.Request(method, url, headers=headers, content=body)
                response = await transport.handle_async_request(request)
                # 303 says that the request has run, and is not to be sent anywhere else.
                if not response.has_redirect_location or response.status_code == 303:
                    return response
                await response.aclose()
                if not (moved := self.within_origin(response.headers["location"], url)):
                    raise Forbidden(
                        "it redirects to another origin; if you trust that, use its url"
                    )
                if url is self.url:  # Spares every later request the detour.
                    self.url = moved if moved.path.rstrip("/") == url.path.rstrip("/") else url
                url = moved
            raise Forbidden("it redirects in a loop")
        raise Broken(f"it did not start answering within {timeout:g} s (`request_timeout`)")

    def _new_transport(self) -> httpx.AsyncHTTPTransport:
        context = network.tls_context() if self.url.scheme == "https" else _NO_TLS
        try:
            return httpx.AsyncHTTPTransport(context, limits=_ONE_CONNECTION, proxy=self._proxy)
        except (ValueError, ImportError, httpx.InvalidURL):
            raise Unreachable("the proxy in the environment must be an http(s) URL") from None

    def _keep(self, transport: httpx.AsyncHTTPTransport) -> None:
        self._idle.append((transport, trio.current_time() + KEEP_ALIVE))
        if not self._reaping:
            self._reaping = True
            self._nursery.start_soon(self._reap)

    async def _reap(self) -> None:
        while self._idle:
            if (due := self._idle[0][1]) > trio.current_time():
                await trio.sleep_until(due)
            else:
                await self._idle.popleft()[0].aclose()
        self._reaping = False

"""Connections through an HTTP or SOCKS proxy. Imported only once a proxy applies to a host."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Final

import httpx
import python_socks
import socksio
import trio
from python_socks.async_.trio.v2 import Proxy as Tunneler

from ..link import Unreachable
from . import network

# Desktops write `socks://`. Under each of these, it is the proxy that looks names up.
_SOCKS: Final = "socks", "socks5", "socks5h"
_PORTS: Final = {"http": 80, "https": 443} | dict.fromkeys(_SOCKS, 1080)


def parse_proxy(text: str) -> httpx.Proxy:
    """Parses the value of a proxy variable. Raises Unreachable, which does not quote it."""
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text)
        if url.scheme in _PORTS and url.host and (port := url.port or _PORTS[url.scheme]) < 1 << 16:
            scheme = "socks5h" if url.scheme in _SOCKS else url.scheme
            context = network.tls_context() if scheme == "https" else None
            return httpx.Proxy(url.copy_with(scheme=scheme, port=port), ssl_context=context)
    raise Unreachable(
        "the proxy in the environment must be an http, https or socks5 URL; "
        "correct HTTPS_PROXY, HTTP_PROXY or ALL_PROXY, or add the host to NO_PROXY"
    )


@contextmanager
def translating_socks_errors(kind: type[Exception]) -> Iterator[None]:
    """Raises `kind` in place of the one error of SOCKS that httpx lets through."""
    try:
        yield
    except socksio.ProtocolError as error:
        raise kind(str(error)) from error


class ProxyTransport(httpx.AsyncHTTPTransport):
    def __init__(self, proxy: str, **options: Any) -> None:
        self._proxy = parse_proxy(proxy)
        super().__init__(network.tls_context(), proxy=self._proxy, **options)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        # tinyproxy forwards one request a connection, does not say so, and loses the next.
        if request.url.scheme == "http" and self._proxy.url.scheme not in _SOCKS:
            request.headers["connection"] = "close"
        with translating_socks_errors(httpx.ProxyError):
            return await super().handle_async_request(request)


async def open_tunnel(proxy: str, host: str, port: int) -> trio.abc.Stream:
    """Returns a stream to a host, by CONNECT or SOCKS. Raises OSError or BrokenResourceError."""
    parsed = parse_proxy(proxy)
    url, kinds = parsed.url, python_socks.ProxyType
    user, password = parsed.auth or (None, None)
    tunneler = Tunneler(
        kinds.SOCKS5 if url.scheme in _SOCKS else kinds.HTTP,
        url.host,
        url.port or _PORTS[url.scheme],
        user,
        password,
        rdns=True,
        proxy_ssl=parsed.ssl_context,
    )
    try:
        stream: trio.abc.Stream = (await tunneler.connect(host, port)).trio_stream
    except python_socks.ProxyError as error:
        raise OSError(str(error)) from None
    return stream

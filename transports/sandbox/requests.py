"""The requests on one connection to a sandbox's proxy. Each is judged by its own target."""

import re
import socket
from base64 import b64encode
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import Final, NamedTuple

import h11
import trio

from ..link import Unreachable
from ..remote import network
from .forwarding import Headers, HttpEnd, forward, headers_to_pass
from .hosts import Host, HostRule, normalize, split_port
from .refusals import RefusedHost
from .routes import HostDenied, HostPolicy, connect
from .tunnel import send_eof, tunnel
from .turns import SandboxTurns

HEAD_TIMEOUT: Final = 30.0
CONNECT_TIMEOUT: Final = 30.0
_LINGER: Final = 1.0
_PORTS: Final = {"http": 80, "https": 443}
_URL: Final = re.compile(r"(https?)://(?:[^/?#]*@)?([^/?#]*)([^#]*).*", re.IGNORECASE)


class _ProxyTarget(NamedTuple):
    host: Host
    port: int
    scheme: str | None = None  # None for CONNECT.
    path: str = ""

    @property
    def authority(self) -> str:
        is_default = self.port == _PORTS.get(self.scheme or "")
        return str(HostRule(self.host, None if is_default else self.port))

    @property
    def proxy(self) -> str | None:
        """The one that the runtime itself is behind."""
        return network.proxy_for(self.scheme or "https", str(HostRule(self.host, self.port)))


class _NotForwarded(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


async def serve_requests(
    stream: trio.abc.Stream,
    policy: HostPolicy,
    report: Callable[[RefusedHost], None],
    turns: SandboxTurns,
) -> None:
    client = HttpEnd(h11.SERVER, stream, turns)
    try:
        while request := await _next_request(client):
            await _serve(request, client, policy)
            if set(client.http.states.values()) != {h11.DONE}:
                break
            client.http.start_next_cycle()
    except HostDenied as error:
        report(error.refused)
        await _refuse(client, HTTPStatus.FORBIDDEN, f"The sandbox refused this: {error.refused}.")
    except _NotForwarded as error:
        await _refuse(client, error.status, str(error))
    # Closing with a body unread resets the connection, and the client may then miss the response.
    await send_eof(stream)
    with trio.move_on_after(_LINGER), suppress(trio.BrokenResourceError):
        while await stream.receive_some():
            await turns.take()


async def _next_request(client: HttpEnd) -> h11.Request | None:
    with trio.move_on_after(HEAD_TIMEOUT), suppress(trio.BrokenResourceError):
        try:
            event = await client.receive()
        except h11.RemoteProtocolError as error:
            text = "The sandbox's proxy takes HTTP/1.1, with a head of ordinary size."
            raise _NotForwarded(error.error_status_hint, text) from None
        return event if isinstance(event, h11.Request) else None
    return None


async def _serve(request: h11.Request, client: HttpEnd, policy: HostPolicy) -> None:
    target = _target_of(request)
    try:
        async with _open(target, policy) as (outside, for_proxy):
            if target.scheme:
                onward = _rewritten(request, target, for_proxy)
                await forward(onward, client, HttpEnd(h11.CLIENT, outside, client.turns))
            else:
                await client.send(h11.Response(status_code=200, reason="OK", headers=[]))
                await tunnel(client.stream, outside, client.turns, client.http.trailing_data[0])
    except trio.TooSlowError:
        text = f"{target.authority} did not answer in {CONNECT_TIMEOUT:.0f} seconds."
        raise _NotForwarded(HTTPStatus.GATEWAY_TIMEOUT, text) from None
    except (OSError, Unreachable, trio.BrokenResourceError, h11.ProtocolError) as error:
        way = " through the runtime's own proxy" if target.proxy else ""
        text = f"The request to {target.authority}{way} failed: {network.explain(error)}."
        raise _NotForwarded(HTTPStatus.BAD_GATEWAY, text) from None


def _target_of(request: h11.Request) -> _ProxyTarget:
    text = request.target.decode()
    try:
        if request.method == b"CONNECT":
            name, port = split_port(text)
            if port:
                return _ProxyTarget(normalize(name), port)
        elif url := _URL.fullmatch(text):
            scheme, (name, port) = url[1].lower(), split_port(url[2])
            path = url[3] if url[3].startswith("/") else f"/{url[3]}"
            return _ProxyTarget(normalize(name), port or _PORTS[scheme], scheme, path)
        why = "send CONNECT with a host and a port, or a request with a whole URL"
    except ValueError:
        why = "its host or its port is malformed"
    raise _NotForwarded(HTTPStatus.BAD_REQUEST, f"The sandbox's proxy cannot pass this on: {why}.")


def _rewritten(request: h11.Request, to: _ProxyTarget, for_proxy: Headers | None) -> h11.Request:
    # The target decides, as in RFC 9112. Another Host could pick another site at that address.
    headers = [(b"Host", to.authority.encode())]
    headers += (each for each in headers_to_pass(request) if each[0].lower() != b"host")
    if not any(name == b"Connection" for name, _ in headers):
        headers.append((b"Connection", b"close"))
    target = to.path if for_proxy is None else f"http://{to.authority}{to.path}"
    return h11.Request(method=request.method, target=target, headers=headers + (for_proxy or []))


@asynccontextmanager
async def _open(
    target: _ProxyTarget, policy: HostPolicy
) -> AsyncIterator[tuple[trio.abc.Stream, Headers | None]]:
    """Yields a stream and, if the runtime's own proxy reads the request, the headers for that."""
    host, port, proxy, for_proxy = target.host, target.port, target.proxy, None
    try:
        addresses = await policy.addresses_of(host, port)
    except socket.gaierror:
        if not proxy:  # Behind a proxy, often only the proxy can look names up.
            raise
    with trio.fail_after(CONNECT_TIMEOUT):
        stream: trio.abc.Stream
        if proxy:
            stream, for_proxy = await _open_through(proxy, target)
        else:
            stream = await connect(addresses, port)
    try:
        if target.scheme == "https":  # Some clients, such as axios, leave TLS to the proxy.
            stream = await _with_tls(stream, str(host))
        yield stream, for_proxy
    finally:
        await trio.aclose_forcefully(stream)


async def _open_through(proxy: str, to: _ProxyTarget) -> tuple[trio.abc.Stream, Headers | None]:
    from ..remote.proxies import open_tunnel, parse_proxy

    parsed = parse_proxy(proxy)
    if to.scheme != "http" or parsed.url.scheme not in _PORTS:
        return await open_tunnel(proxy, str(to.host), to.port), None
    # Many proxies allow CONNECT only to port 443.
    url, auth = parsed.url, parsed.raw_auth
    stream: trio.abc.Stream = await trio.open_tcp_stream(url.host, url.port or _PORTS[url.scheme])
    if parsed.ssl_context:
        stream = trio.SSLStream(
            stream, parsed.ssl_context, server_hostname=url.host, https_compatible=True
        )
    return stream, [
        (b"Proxy-Authorization", b"Basic " + b64encode(b":".join(auth)))
    ] if auth else []


async def _with_tls(stream: trio.abc.Stream, name: str) -> trio.abc.Stream:
    context = await trio.to_thread.run_sync(network.tls_context)
    secured = trio.SSLStream(stream, context, server_hostname=name, https_compatible=True)
    with trio.fail_after(CONNECT_TIMEOUT):
        await secured.do_handshake()
    return secured


async def _refuse(client: HttpEnd, status: int, text: str) -> None:
    """Does nothing once a response has begun."""
    body = f"{text}\n".encode()
    headers = [
        ("Content-Type", "text/plain; charset=utf-8"),
        ("Content-Length", str(len(body))),
        ("Connection", "close"),
    ]
    response = h11.Response(status_code=status, reason=HTTPStatus(status).phrase, headers=headers)
    with suppress(h11.LocalProtocolError, trio.BrokenResourceError):
        await client.send(response)
        await client.send(h11.Data(body))  # h11 refuses this after HEAD.

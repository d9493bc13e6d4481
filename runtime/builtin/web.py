"""The built-in tool `WebFetch`."""

import ipaddress
import socket
from collections.abc import Callable
from contextlib import aclosing
from typing import TYPE_CHECKING, Annotated, Final, TypeVar

import trio

from actors.kernel.threads import Threads
from actors.permissions import CallerPermissions, Decision
from actors.permissions.checks import check_host, names_host
from actors.permissions.syntax import host_name
from runtime.errors import ToolError
from runtime.library.functions import Context
from transports.addresses import is_public as is_public_address
from transports.addresses import unmapped
from transports.identity import USER_AGENT
from transports.link import Unreachable

from .environment import caller_of
from .read_tool import MAX_TEXT

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")

TIMEOUT: Final = 60.0
MAX_DOWNLOAD: Final = 2_000_000
MAX_REDIRECTS: Final = 10
_HEADERS: Final = {
    "user-agent": USER_AGENT,
    "accept": "text/markdown, text/html;q=0.9, */*;q=0.5",
    "accept-encoding": "identity",
}
_TEXTUAL: Final = "text/", "json", "xml", "javascript", "yaml"
# Servers also put such things as a charset in `Content-Encoding`, and those are ignored.
_CODINGS: Final = "gzip", "x-gzip", "deflate", "br", "zstd", "compress"
_THREADS: Final = Threads("WebFetch")


async def fetch(
    context: Context,
    url: str,
    prompt: Annotated[str, "What you are looking for. The page comes back as it is."],
) -> str:
    """Fetch a web page, as Markdown."""
    import httpx

    from transports.remote import network

    caller = caller_of(context)
    with trio.move_on_after(TIMEOUT):
        try:
            address = httpx.URL(url.strip())
            for _ in range(MAX_REDIRECTS + 1):
                response, body = await _get(address, caller)
                if not response.has_redirect_location:
                    return await _in_thread(_response_text, response, body)
                address = address.join(response.headers["location"])
        except Unreachable as error:
            raise ToolError(f"The page cannot be fetched: {error}") from None
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            raise ToolError(f"The page cannot be fetched: {network.explain(error)}") from None
        raise ToolError(f"The page redirects more than {MAX_REDIRECTS} times.")
    raise ToolError(f"The page did not arrive within {TIMEOUT:g} s.")


async def _in_thread(work: Callable[..., T], *arguments: object) -> T:
    return await trio.to_thread.run_sync(
        work, *arguments, abandon_on_cancel=True, limiter=_THREADS.limiter
    )


async def _get(url: "httpx.URL", caller: CallerPermissions) -> tuple["httpx.Response", bytes]:
    import httpx

    from transports.remote import network
    from transports.remote.httpx_connection import make_transport

    if url.scheme not in ("http", "https") or not url.host:
        raise ToolError("Only http and https URLs can be fetched.")
    host = host_name(url.raw_host.decode())
    proxy = network.proxy_for(url.scheme, url.netloc.decode())
    if host != caller.check.target:
        _check_redirect(url, host, caller)
    addresses = await _resolve(host, caller, optional=proxy is not None)
    headers = _HEADERS | {"host": url.netloc.decode()}
    # httpx would expect this name in the certificate of an https proxy too.
    extensions = {"sni_hostname": None if proxy else host, "timeout": {"connect": TIMEOUT / 4}}
    async with await _in_thread(make_transport, proxy) as transport:
        # Connect to the addresses that were checked, as a second DNS lookup might give others.
        targets = [url] if proxy else [url.copy_with(host=each) for each in addresses]
        for target in targets:
            request = httpx.Request("GET", target, headers=headers, extensions=extensions)
            try:
                response = await transport.handle_async_request(request)
                break
            except (httpx.ConnectError, httpx.ConnectTimeout):
                if target is targets[-1]:
                    raise
        async with aclosing(response):
            return response, b"" if response.has_redirect_location else await _body(response)


async def _body(response: "httpx.Response") -> bytes:
    """Reads a body up to one byte past the limit. httpx would decompress it without a bound."""
    from transports.remote.compression import Decompressor
    from transports.remote.connection import ConnectionFailed

    named = response.headers.get_list("content-encoding", split_commas=True)
    codings = [each for each in map(str.lower, named) if each in _CODINGS]
    if codings not in ([], ["gzip"], ["x-gzip"], ["deflate"]):
        raise ToolError(f"The page is encoded as {', '.join(codings)[:100]}, which is not read.")
    body = bytearray()
    async with aclosing(response.aiter_raw()) as chunks:  # type: ignore[type-var]

        async def receive_raw() -> bytes:
            # What is compressed can also be endless, and expand to nothing.
            if response.num_bytes_downloaded > 2 * MAX_DOWNLOAD:
                raise ToolError("The page is too big, even compressed.")
            return await anext(chunks, b"")

        receive = Decompressor(receive_raw).receive if codings else receive_raw
        try:
            while len(body) <= MAX_DOWNLOAD and (piece := await receive()):
                body += piece
        except ConnectionFailed:
            raise ToolError(f"The page is not valid {codings[0]}.") from None
    return bytes(body[: MAX_DOWNLOAD + 1])


def _check_redirect(url: "httpx.URL", host: str, caller: CallerPermissions) -> None:
    rule_match = check_host(caller.policy, host)
    if rule_match.decision is Decision.DENY:
        raise ToolError(f"The page redirects to {host}, which the {rule_match.source} denies.")
    if rule_match.decision is Decision.ASK:
        raise ToolError(f"The page redirects to a host that needs approval. Fetch {url} to ask.")


async def _resolve(host: str, caller: CallerPermissions, *, optional: bool) -> list[str]:
    """Looks up a host's addresses, and refuses private ones unless a rule names the host."""
    try:  # trio's own lookup would take a thread from the default limiter.
        found = await _in_thread(socket.getaddrinfo, host.encode(), None, 0, socket.SOCK_STREAM)
    except socket.gaierror:
        if optional:  # Behind a proxy, often only the proxy can look names up.
            return []
        raise
    addresses = list(dict.fromkeys(str(each[4][0]) for each in found))
    if not all(map(is_public, addresses)) and not names_host(caller.policy, host):
        raise ToolError(
            f"{host} is a private address. To fetch from it, the user must add "
            f"WebFetch(domain:{host}) to `allow` or `ask` under [permissions]."
        )
    return addresses


def is_public(text: str) -> bool:
    return is_public_address(unmapped(ipaddress.ip_address(text)))


def _response_text(response: "httpx.Response", body: bytes) -> str:
    kind = response.headers.get("content-type", "text/plain").partition(";")[0].lower()
    if not any(each in kind for each in _TEXTUAL):
        raise ToolError(
            f"The answer is HTTP {response.status_code} with {kind}, which is not text."
        )
    if "html" in kind:
        text = _markdown(body, response.charset_encoding)
    else:
        text = body.decode(response.encoding or "utf-8", "replace")
    if not response.is_success:
        raise ToolError(f"The answer is HTTP {response.status_code}.\n\n{text[:2000]}".strip())
    cut = len(text) > MAX_TEXT or len(body) > MAX_DOWNLOAD
    return f"{text[:MAX_TEXT]}\n[The page goes on.]" if cut else text


def _markdown(html: bytes, encoding: str | None) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(html, "html.parser", from_encoding=encoding)
    for element in page(["script", "style", "noscript", "template", "svg"]):
        element.decompose()
    return str(MarkdownConverter(heading_style="ATX").convert_soup(page)).strip()

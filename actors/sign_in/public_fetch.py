"""Fetching a URL that a stranger chose, which must not reach into our own network."""

import socket
from collections.abc import Callable
from functools import partial
from ipaddress import ip_address
from typing import Final

import httpx2
import trio
from mcp.client.oauth import OAuthError

from transports.addresses import IpAddress, is_public
from transports.credentials.oauth_http import make_client

MAX_SIZE: Final = 16 << 10
TIMEOUT: Final = 5.0


class FetchFailed(Exception):
    """Its text is for the log. It would tell a stranger which names our network has."""


async def fetch_public(
    url: str, is_allowed: Callable[[IpAddress], bool] = is_public
) -> tuple[bytes, httpx2.Headers]:
    """Return the body and the headers. No redirect is followed. Raises FetchFailed."""
    try:
        with trio.move_on_after(TIMEOUT):
            target = httpx2.URL(url)
            *others, last = await _resolve(target, is_allowed)
            for address in others:
                try:
                    return await _get(target, address)
                except (OAuthError, httpx2.ConnectTimeout):  # It cannot be reached.
                    continue
            return await _get(target, last)
    except (OAuthError, httpx2.HTTPError, httpx2.InvalidURL, OSError, UnicodeError) as error:
        raise FetchFailed(str(error) or type(error).__name__) from None
    raise FetchFailed(f"it took more than {TIMEOUT:.0f} seconds")


async def _resolve(url: httpx2.URL, is_allowed: Callable[[IpAddress], bool]) -> list[str]:
    # With trio's shared limiter, names that resolve slowly would hold up all other threads.
    look_up = partial(socket.getaddrinfo, url.raw_host, None, type=socket.SOCK_STREAM)
    alone = trio.CapacityLimiter(1)
    found = await trio.to_thread.run_sync(look_up, abandon_on_cancel=True, limiter=alone)
    addresses = [str(each[4][0]) for each in found]
    if not all(is_allowed(ip_address(each)) for each in addresses):
        raise FetchFailed("its host has an address that is not public")
    return addresses


async def _get(url: httpx2.URL, address: str) -> tuple[bytes, httpx2.Headers]:
    """Connect to the address that was checked, as the name may have another one by now."""
    body = bytearray()
    async with (
        make_client() as http,
        http.stream(
            "GET",
            url.copy_with(host=address),
            headers={"host": url.netloc.decode(), "accept-encoding": "identity"},
            extensions={"sni_hostname": url.raw_host.decode()},
            timeout=httpx2.Timeout(TIMEOUT, connect=TIMEOUT / 2),
        ) as response,
    ):
        if response.status_code != 200:
            raise FetchFailed(f"it answered HTTP {response.status_code}")
        async for chunk in response.aiter_raw():
            body += chunk
            if len(body) > MAX_SIZE:
                raise FetchFailed(f"it is larger than {MAX_SIZE >> 10} KB")
    return bytes(body), response.headers

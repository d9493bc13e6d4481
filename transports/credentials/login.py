"""Logging in to a server and out of it. Only `runtime login` and `logout` do either."""

import secrets
from collections.abc import Awaitable, Callable
from typing import Final
from urllib.parse import SplitResult, parse_qs, urlsplit

import trio
from mcp.client import oauth as sdk

from ..http.connection import HttpHandler
from ..http.listener import serve_http
from ..http.parser import HttpRequest
from ..http.response import HttpResponse
from . import oauth, records, url_login
from .settings import ProtectedResource
from .token_store import TokenStore

TIMEOUT: Final = 600.0
# A pre-registered address is compared as text, and other clients register this one.
_REGISTERED_URI: Final = "http://localhost/callback"
# The path tells which issuer is answering.
_DYNAMIC_URI: Final = "http://127.0.0.1/{issuer_hash}/callback"

# Sends the user to a URL. It may return the address at which their browser ended up.
Visit = Callable[[str], Awaitable[str | None]]


async def log_in(server: ProtectedResource, token_store: TokenStore, visit: Visit) -> None:
    """Obtains and stores tokens, using `visit` if the user has to sign in. Raises OAuthError."""
    login_records = records.LoginRecords(server)
    refusal = await login_records.refusal()
    challenge = oauth.challenge_of(server, refusal.status, refusal.challenge) if refusal else None
    if not await login_records.login():
        # First, so that no crash can leave tokens that nobody looks for.
        earlier = await records.LoginRecords(await url_login.account_in_use(server)).login()
        await login_records.save_login(earlier.issuer if earlier else None)
    auth = await oauth.server_auth(server, token_store, challenge)
    if not server.oauth.unattended:
        await _authorize(auth, challenge, visit, _redirect_uri(server), server.oauth.callback_port)
    else:
        try:
            await auth.refresh()
        except sdk.AuthorizationRequiredError:
            if not (server.oauth.xaa and (provider := server.provider)):
                raise
            provider_auth = oauth.provider_auth(provider, token_store)
            await _authorize(provider_auth, None, visit, _REGISTERED_URI, provider.callback_port)
            await auth.refresh()
    await url_login.leave(server)
    await login_records.clear(login_too=False)


async def log_out(server: ProtectedResource, token_store: TokenStore) -> bool:
    """Forgets the tokens, and returns whether they were revoked too. Raises OAuthError."""
    revoked = await _delete_tokens(server, token_store)
    if set(await url_login.sharers(server)) <= {server.account}:
        revoked = await _delete_tokens(url_login.owner(server), token_store) or revoked
    await url_login.leave(server)
    if server.oauth.xaa and server.provider:
        revoked = await oauth.provider_auth(server.provider, token_store).delete_tokens() or revoked
    return revoked


async def _delete_tokens(server: ProtectedResource, token_store: TokenStore) -> bool:
    login_records, revoked = records.LoginRecords(server), False
    if (login := await login_records.login()) and (
        login.issuer or server.oauth.issuer or not server.oauth.client_id
    ):
        revoked = await (await oauth.server_auth(server, token_store, None)).delete_tokens()
    await login_records.clear(login_too=True)
    return revoked


def _redirect_uri(server: ProtectedResource) -> str:
    return server.oauth.redirect_uri or (
        _REGISTERED_URI if server.oauth.client_id else _DYNAMIC_URI
    )


def account_key(url: str) -> sdk.StoreKey:
    return sdk.StoreKey(kind="account", id=urlsplit(url).netloc)


async def set_account_token(url: str, token_store: TokenStore, token: str | None) -> None:
    """Stores an account's token, or deletes it if `token` is None."""
    key = account_key(url)
    while (old := await token_store.store.get(key)) != token:
        await token_store.store.compare_and_set(key, old, token, None)


class _RedirectHandler(HttpHandler):
    """Receives the OAuth redirect, either from the browser or as an address that was pasted."""

    def __init__(self, origin: str, state: str) -> None:
        self._origin = origin
        self._state = state
        self.arrived = trio.Event()
        self.url = ""

    def requested(self, request: HttpRequest, response: HttpResponse) -> None:
        if parse_qs(request.query).get("state") != [self._state]:
            return response.send(404)
        response.send(200, b"You can close this tab and return to the terminal.", "text/plain")
        self.arrive(f"{self._origin}{request.path}?{request.query}")

    def arrive(self, url: str | None) -> None:
        if url and not self.url:
            self.url = url
            self.arrived.set()


async def _listen(uri: str, port: int | None) -> tuple[trio.SocketListener, SplitResult]:
    """Opens the port for the redirect, and returns it with the whole redirect URI.

    An http URI is on loopback, and gets that port if it has none. An https one is somewhere else,
    and its redirect is forwarded to `port` or pasted.
    """
    parts = urlsplit(uri)
    is_local, name = parts.scheme == "http", parts.hostname
    host = name if is_local and name != "localhost" else "127.0.0.1"
    port = port or (parts.port if is_local else None) or 0
    try:
        (listener,) = await trio.open_tcp_listeners(port, host=host)
    except OSError as error:
        message = f"Port {port} cannot take the redirect: {error.strerror}"
        raise sdk.OAuthError(message, reason="port_in_use") from None
    if is_local and not parts.port:
        name = f"[{name}]" if parts.netloc.startswith("[") else name
        parts = parts._replace(netloc=f"{name}:{listener.socket.getsockname()[1]}")
    return listener, parts


async def _authorize(
    auth: sdk.UserAuth, challenge: sdk.Challenge | None, visit: Visit, uri: str, port: int | None
) -> None:
    listener, redirect = await _listen(uri, port)
    session = secrets.token_hex(16)
    async with listener:
        request = await auth.start_authorization(
            challenge, session_id=session, redirect_uri=redirect.geturl()
        )
        callback = _RedirectHandler(f"{redirect.scheme}://{redirect.netloc}", request.state)

        async def send_user() -> None:
            callback.arrive(await visit(request.url))

        async with trio.open_nursery() as nursery:
            nursery.start_soon(serve_http, [listener], callback)
            nursery.start_soon(send_user)
            with trio.move_on_after(TIMEOUT):
                await callback.arrived.wait()
            await trio.sleep(0.1)  # For the page to reach the browser.
            nursery.cancel_scope.cancel()
    if not callback.url:
        message = f"The browser did not come back within {TIMEOUT / 60:g} minutes"
        raise sdk.OAuthError(message, reason="no_redirect")
    await auth.finish_authorization(callback.url, session_id=session)

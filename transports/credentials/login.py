"""Logging in to a server and out of it. Only `runtime login` and `logout` do either."""

import secrets
from collections.abc import Awaitable, Callable
from typing import Final
from urllib.parse import parse_qs, urlsplit

import trio
from mcp.client import oauth as sdk

from ..http.connection import HttpHandler
from ..http.listener import serve_http
from ..http.parser import HttpRequest
from ..http.response import HttpResponse
from . import oauth, records
from .settings import ProtectedResource
from .token_store import TokenStore

TIMEOUT: Final = 600.0

# Sends the user to a URL. It may return the address at which their browser ended up.
Visit = Callable[[str], Awaitable[str | None]]


async def log_in(server: ProtectedResource, token_store: TokenStore, visit: Visit) -> None:
    """Obtains and stores tokens, using `visit` if the user has to sign in. Raises OAuthError."""
    login_records = records.LoginRecords(server)
    refusal = login_records.refusal()
    challenge = oauth.challenge_of(server, refusal.status, refusal.challenge) if refusal else None
    if not login_records.login():
        # First, so that no crash can leave tokens that nobody looks for.
        login_records.save_login(None)
    auth = await oauth.server_auth(server, token_store, challenge)
    if not server.oauth.unattended:
        # A pre-registered address is compared as text, and other clients register this host.
        host = "localhost" if server.oauth.client_id else "127.0.0.1"
        address = host, server.oauth.callback_port, oauth.redirect_path(server)
        await _authorize(auth, challenge, visit, *address)
    else:
        try:
            await auth.refresh()
        except sdk.AuthorizationRequiredError:
            if not (server.oauth.xaa and (provider := server.provider)):
                raise
            address = "localhost", provider.callback_port, "/callback"
            await _authorize(oauth.provider_auth(provider, token_store), None, visit, *address)
            await auth.refresh()
    login_records.clear(login_too=False)


async def log_out(server: ProtectedResource, token_store: TokenStore) -> bool:
    """Forgets the tokens, and returns whether they were revoked too. Raises OAuthError."""
    login_records, revoked = records.LoginRecords(server), False
    if (login := login_records.login()) and (
        login.issuer or server.oauth.issuer or not server.oauth.client_id
    ):
        revoked = await (await oauth.server_auth(server, token_store, None)).delete_tokens()
    if server.oauth.xaa and server.provider:
        revoked = await oauth.provider_auth(server.provider, token_store).delete_tokens() or revoked
    login_records.clear(login_too=True)
    return revoked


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


async def _authorize(
    auth: sdk.UserAuth,
    challenge: sdk.Challenge | None,
    visit: Visit,
    host: str,
    port: int | None,
    path: str,
) -> None:
    try:
        (listener,) = await trio.open_tcp_listeners(port or 0, host="127.0.0.1")
    except OSError as error:
        raise sdk.OAuthError(f"callback_port {port} cannot be used: {error.strerror}") from None
    origin, session = f"http://{host}:{listener.socket.getsockname()[1]}", secrets.token_hex(16)
    async with listener:
        request = await auth.start_authorization(
            challenge, session_id=session, redirect_uri=origin + path
        )
        callback = _RedirectHandler(origin, request.state)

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
        raise sdk.OAuthError(f"The browser did not come back within {TIMEOUT / 60:g} minutes")
    await auth.finish_authorization(callback.url, session_id=session)

"""Choosing each server's credentials, keeping them fresh, and noticing a login made elsewhere."""

import shlex
import time
from collections.abc import Callable
from functools import partial
from typing import Final
from urllib.parse import urlsplit

import trio

from actors.connection import (
    CredentialsChanged,
    Pool,
)
from runtime.config import Config, ServerConfig
from transports.credentials import OAuthSettings, ProtectedResource, records
from transports.credentials.bearers import (
    FetchedBearer,
    OAuthBearer,
    RenewableCredentials,
    account_token,
)
from transports.credentials.helper import run_helper
from transports.stdio import Launcher
from transports.table import TRANSPORTS

_POLL: Final = 0.5


def protected(server: ServerConfig, config: Config) -> ProtectedResource:
    command = shlex.join(["runtime", "login", str(config.path.absolute()), server.name])
    oauth = server.oauth or OAuthSettings()
    return ProtectedResource(server.url, oauth, config.xaa if oauth.xaa else None, command)


def uses_oauth(server: ServerConfig) -> bool:
    if not TRANSPORTS[server.type].oauth or server.headers_helper:
        return False
    has_own = "authorization" in map(str.lower, server.headers) or urlsplit(server.url).username
    return bool(server.oauth) or not has_own


class ServerCredentials:
    def __init__(self, nursery: trio.Nursery, launcher: Launcher) -> None:
        self._launcher = launcher
        self._nursery = nursery
        self._bearers: dict[str, RenewableCredentials] = {}
        self._first_bearer = trio.Event()  # Until then there is nothing to poll for.
        self._last_ring = records.last_change()

    def credentials(
        self, server: ServerConfig, config: Config, note_secret: Callable[[str], None]
    ) -> RenewableCredentials | None:
        login, fetched = (
            protected(server, config),
            partial(FetchedBearer, self._nursery, note_secret),
        )
        bearer: RenewableCredentials
        if server.headers_helper:
            helper = partial(
                run_helper,
                self._launcher,
                server.headers_helper,
                server.name,
                server.url,
                server.cwd,
            )
            bearer = fetched(helper, "check what its `headers_helper` prints")
        elif server.type == "claudeai-proxy":
            account = partial(account_token, server.url, login.login_command)
            bearer = fetched(account, f"give it a current token with `{login.login_command}`")
        elif uses_oauth(server):
            bearer = OAuthBearer(self._nursery, note_secret, login)
        else:
            self.forget(server.name)
            return None
        self._bearers[server.name] = bearer
        self._first_bearer.set()
        return bearer

    def forget(self, server: str) -> None:
        self._bearers.pop(server, None)

    async def watch(self, pool: Pool) -> None:
        await self._first_bearer.wait()
        while True:
            await trio.sleep(_POLL)
            now, ring = time.time(), records.last_change() if self._bearers else None
            if ring and ring != self._last_ring:
                self._last_ring = ring
                self._start_over(pool)
            for bearer in self._bearers.values():
                if bearer.refresh_at <= now:
                    bearer.refresh()

    def _start_over(self, pool: Pool) -> None:
        for connection in pool:
            if bearer := self._bearers.get(connection.spec.name):
                bearer.forget()
                connection.mailbox.post(CredentialsChanged())

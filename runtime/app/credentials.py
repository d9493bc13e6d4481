"""The credentials of each remote server: which kind it gets, and their refreshing."""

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
    return ProtectedResource(
        server.url,
        oauth,
        config.xaa if oauth.xaa else None,
        command,
        server.headers,
        account=server.name,
        config=str(config.path.absolute()),
        entries_with_url=partial(_entries_with_url, config, server.url),
    )


def _entries_with_url(config: Config, url: str) -> list[str]:
    return [name for name, each in config.servers.items() if each.url == url and uses_oauth(each)]


def uses_oauth(server: ServerConfig) -> bool:
    if not TRANSPORTS[server.type].oauth or server.headers_helper:
        return False
    has_own = "authorization" in map(str.lower, server.headers) or urlsplit(server.url).username
    return bool(server.oauth) or not has_own


class ServerCredentials:
    def __init__(self, nursery: trio.Nursery, launcher: Launcher) -> None:
        self._launcher = launcher
        self._nursery = nursery
        self._shared: dict[str, RenewableCredentials] = {}
        self._any_shared = trio.Event()  # Until it is set, there is nothing to poll for.
        self._last_change = records.last_change()

    def shared(
        self, server: ServerConfig, config: Config, note_secret: Callable[[str], None]
    ) -> RenewableCredentials | None:
        """Make the credentials that a server's links share. None: its `headers` are all."""
        resource = protected(server, config)
        credentials: RenewableCredentials
        if server.headers_helper:
            credentials = self._from_helper(server, note_secret)
        elif server.type == "claudeai-proxy":
            fetch = partial(account_token, server.url, resource.login_command)
            remedy = f"give it a current token with `{resource.login_command}`"
            credentials = FetchedBearer(self._nursery, note_secret, fetch, remedy)
        elif uses_oauth(server):
            credentials = OAuthBearer(self._nursery, note_secret, resource)
        else:
            self.forget(server.name)
            return None
        self._shared[server.name] = credentials
        self._any_shared.set()
        return credentials

    def for_one_owner(
        self, server: ServerConfig, note_secret: Callable[[str], None]
    ) -> RenewableCredentials | None:
        """Make the credentials for one client's own links. None: they use the shared ones.

        A helper is run for each link, and one client's new link must not replace another's headers.
        """
        return self._from_helper(server, note_secret) if server.headers_helper else None

    def forget(self, server: str) -> None:
        self._shared.pop(server, None)

    async def watch(self, pool: Pool) -> None:
        """Refresh tokens before they expire, and take up a login made by another process."""
        await self._any_shared.wait()
        while True:
            await trio.sleep(_POLL)
            now, change = time.time(), records.last_change() if self._shared else None
            if change and change != self._last_change:
                self._last_change = change
                self._read_afresh(pool)
            for credentials in self._shared.values():
                if credentials.refresh_at <= now:
                    credentials.refresh()

    def _read_afresh(self, pool: Pool) -> None:
        for connection in pool:
            if credentials := self._shared.get(connection.spec.name):
                credentials.forget()
                connection.mailbox.post(CredentialsChanged())

    def _from_helper(
        self, server: ServerConfig, note_secret: Callable[[str], None]
    ) -> RenewableCredentials:
        command = server.headers_helper
        fetch = partial(run_helper, self._launcher, command, server.name, server.url, server.cwd)
        remedy = "check what its `headers_helper` prints"
        return FetchedBearer(self._nursery, note_secret, fetch, remedy)

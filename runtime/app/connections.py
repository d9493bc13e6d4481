"""The servers that each person may connect, as the page for that sees them."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec

from actors.catalog import Catalog
from actors.connection import CredentialsChanged, Pool
from actors.endpoint import Endpoint
from actors.principal import Principal
from runtime.config import Config

from .credentials import ServerCredentials
from .shared_state import CONNECTIONS, SharedState

if TYPE_CHECKING:
    from actors.sign_in.pages import Redirect, Visit, WebPage
    from transports.credentials.personal_logins import PersonalLogins

    from .connections_page import ConnectionsPage


class _ConnectionChange(msgspec.Struct, array_like=True):
    server: str
    entry: str
    issuer: str | None
    subject: str | None
    shares_entry: bool


class Connections:
    def __init__(
        self,
        credentials: ServerCredentials,
        pool: Pool,
        catalog: Catalog,
        endpoint: Endpoint,
        config: Callable[[], Config],
        shared: SharedState | None,
    ) -> None:
        self._shared = shared
        self._credentials = credentials
        self._pool = pool
        self._catalog = catalog
        self._endpoint = endpoint
        self._config = config
        self._page: ConnectionsPage | None = None
        if shared:
            shared.changes.listen(CONNECTIONS, self._changed_elsewhere)

    async def visit(self, visit: "Visit") -> "WebPage | Redirect":
        from .connections_page import ConnectionsPage

        self._page = self._page or ConnectionsPage(self._logins_of, self._changed)
        return await self._page(visit)

    def _logins_of(self, principal: Principal) -> dict[str, "PersonalLogins"]:
        config = self._config()
        return {
            name: logins
            for name, server in config.servers.items()
            if server.credentials == "user" and not (server.disabled or server.problem)
            if self._sees(principal, name)
            if (logins := self._credentials.personal(server, config).logins)
        }

    async def _changed(self, server: str, principal: Principal) -> None:
        self._reconnect(server, principal)
        if self._shared:
            who = principal.name, principal.issuer, principal.subject, principal.shares_entry
            change = msgspec.msgpack.encode(_ConnectionChange(server, *who))
            await self._shared.changes.announce(CONNECTIONS, change)

    def _changed_elsewhere(self, payload: bytes) -> None:
        change = msgspec.msgpack.decode(payload, type=_ConnectionChange)
        who = Principal(
            change.entry, change.issuer, change.subject, shares_entry=change.shares_entry
        )
        self._reconnect(change.server, who)

    def _reconnect(self, server: str, principal: Principal) -> None:
        if connection := self._pool.get(server):
            connection.mailbox.post(CredentialsChanged(principal))

    def _sees(self, principal: Principal, server: str) -> bool:
        settings, record = self._endpoint.settings, self._catalog.snapshot.records.get(server)
        toolset = settings.bound_toolsets.get(principal.name, settings.http_toolset)
        policy = settings.policy_of(principal.name, toolset)
        return record is not None and policy.sees(record.server)

"""Copying what a single runtime has stored for one config into the store of its replicas."""

import time
from collections import Counter
from pathlib import Path
from typing import Final

import attrs
import msgspec
import trio
from mcp.client.oauth import AuthContext

from actors.approvals import grants
from actors.catalog import pins, shared_pins
from actors.public_url import PublicUrl
from actors.sign_in.seals import retire, stored_keys
from runtime.config import Config
from transports import storage
from transports.credentials import url_login
from transports.credentials.login import account_key
from transports.credentials.records import LoginRecords
from transports.credentials.token_store import (
    SHARED_PREFIX,
    open_token_store,
    read_entries,
    shared_token_store,
)
from transports.store import Store, StoredValue

from .credentials import protected
from .settings import own_store

PREFIX: Final = "imported/"
# The other kinds are caches, locks, or last only minutes.
_OF_SIGN_IN: Final = "sign_in_login_", "sign_in_grant_", "sign_in_revoked_", "sign_in_used_"
_SIGN_IN: Final = "records of company sign-in"


class _Tokens(msgspec.Struct):
    context: AuthContext


class ClusterImport:
    """Raises StoreUnavailable, Unreachable, OAuthError or SignInUnavailable."""

    def __init__(self, config: Config, source: Path, store: Store) -> None:
        """`source` is the path of the config that the single runtime ran with."""
        self._config, self._source, self._store = config, source, store
        self.copied: Counter[str] = Counter()
        self.skipped = 0

    async def run(self) -> None:
        await self._copy_tokens()  # First, so that no replica finds a login without them.
        await self._copy_logins()
        own = own_store(self._source)
        for key in await own.keys(grants.PREFIX):
            await self._copy("grants", key, await own.get(key))
        for key in await own.keys(pins.PREFIX):
            if (value := await own.get(key)) is not None:
                is_taken = await shared_pins.copy_in(StoredValue(self._store, key), value)
                self._count("servers' pins", is_taken)

    async def _copy_tokens(self) -> None:
        """The token store serves all of a user's configs, and only this one's part is copied."""
        config, entries = self._config, await read_entries()
        servers = [protected(each, config) for each in config.servers.values() if each.url]
        owners = {(each.url, account) for each in servers for account in (each.account, None)}
        owners |= {(each.provider.issuer, None) for each in servers if each.provider}
        accounts = {str(account_key(each.url)) for each in servers}
        url = config.endpoint.public_url if config.auth and config.auth.client_id else None
        for key, value, ttl in entries:
            if "/tokens/" in key:
                context = msgspec.json.decode(value, type=_Tokens).context
                kind = "tokens" if (context.server_url, context.account) in owners else None
            elif key.startswith(_OF_SIGN_IN):
                kind = _SIGN_IN if url else None
            else:
                kind = "tokens" if key in accounts else None
            if kind:
                await self._copy(kind, SHARED_PREFIX + key, value.encode(), ttl)
        if url and entries:
            await self._retire_key(str(PublicUrl.parse(url)))

    async def _retire_key(self, public_url: str) -> None:
        """The replicas then accept the client ids and tokens that the single runtime gave out."""
        own = await trio.to_thread.run_sync(open_token_store)
        if key := await stored_keys(own.store).get(public_url):
            shared = shared_token_store(self._store).store
            _, is_new = await retire(shared, public_url, {key: time.time()})
            self._count(_SIGN_IN, is_new)

    async def _copy_logins(self) -> None:
        single = attrs.evolve(self._config, path=self._source)
        for entry in self._config.servers.values():
            own, shared = protected(entry, single), protected(entry, self._config, self._store)
            is_logged_in = await LoginRecords(await url_login.account_in_use(own)).login()
            for find in (
                lambda server: LoginRecords(server).stored_login,
                lambda server: LoginRecords(url_login.owner(server)).stored_login,
                url_login.stored_sharers,
                url_login.stored_departure,
            ):
                await self._copy("records of logins", find(shared).key, await find(own).get())
            if is_logged_in:  # A replica may have been refused for want of it.
                await LoginRecords(shared).clear(login_too=False)

    async def _copy(
        self, kind: str, key: str, value: bytes | None, ttl: float | None = None
    ) -> None:
        """A mark keeps a second run from bringing back what the replicas have since deleted."""
        if value is None:
            return
        mark, digest = PREFIX + storage.digest(key), storage.digest(value).encode()
        is_new = await self._store.get(mark) != digest
        self._count(kind, is_new and await self._store.compare_and_set(key, None, value, ttl))
        if is_new:
            await self._store.set(mark, digest, ttl)

    def _count(self, kind: str, is_copied: bool) -> None:
        if is_copied:
            self.copied[kind] += 1
        else:
            self.skipped += 1

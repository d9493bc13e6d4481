"""A login that version 0.1 stored, which belongs to a URL and not to an entry.

Its tokens are never copied, as two copies of a rotating refresh token would revoke each other. The
entries that a config had for that URL go on sharing it, each until it logs in or out.
"""

from contextlib import suppress
from typing import Literal

import attrs
import msgspec

from .. import storage
from ..cluster.interface import StoreUnavailable
from ..store import StoredValue
from .records import LoginRecords
from .settings import ProtectedResource


class _Sharers(msgspec.Struct):
    """A record of the entries that one config had for the URL when it first found the login."""

    version: Literal[1] = 1
    names: list[str] = []


class _Departure(msgspec.Struct):
    """A record that an entry has logged in or out since."""

    version: Literal[1] = 1


def owner(server: ProtectedResource) -> ProtectedResource:
    """Returns the account that the URL's login is stored under."""
    return attrs.evolve(server, account=None)


async def account_in_use(server: ProtectedResource) -> ProtectedResource:
    """Returns the account whose tokens an entry sends: its own, or that of its URL."""
    return owner(server) if server.account in await sharers(server) else server


async def sharers(server: ProtectedResource) -> list[str]:
    """Returns the entries of the server's config that use its URL's login."""
    if not await LoginRecords(owner(server)).login():
        return []
    stored, present = stored_sharers(server), server.entries_with_url()
    recorded = await stored.load(_Sharers)
    names = recorded.names if recorded else []
    # An entry that was added beside the others is a new account. One in their place was renamed.
    if not recorded or (await _remaining(server, names) and set(names).isdisjoint(present)):
        names = present
        with suppress(StoreUnavailable):  # Without the record, later entries share the login too.
            await stored.save(_Sharers(names=names))
    return await _remaining(server, [name for name in names if name in present])


async def leave(server: ProtectedResource) -> None:
    """Ends an entry's use of its URL's login."""
    if await LoginRecords(owner(server)).login():
        await stored_departure(server).save(_Departure())


def stored_sharers(server: ProtectedResource) -> StoredValue:
    return _stored(server, "config", server.config)


def stored_departure(server: ProtectedResource) -> StoredValue:
    return _stored(server, "left", server.account)


async def _remaining(server: ProtectedResource, names: list[str]) -> list[str]:
    return [name for name in names if await _stored(server, "left", name).get() is None]


def _stored(server: ProtectedResource, kind: str, key: str | None) -> StoredValue:
    return StoredValue(server.store, f"logins/{kind}-{storage.digest(server.url, key)}")

"""Grants: the answers of "always". Every function here raises StoreUnavailable.

A grant is read at every ask, so deleting it from the store revokes it.
"""

from typing import Final, Literal

import msgspec

from transports import storage
from transports.store import Store, StoredValue

from .settings import ApproverKind

PREFIX: Final = "grants/"


class Grant(msgspec.Struct, kw_only=True):
    version: Literal[1] = 1
    client: str
    tool: str
    given_by: ApproverKind = "client"  # An older file does not say, so it may be the client's own.


def _value(store: Store, client: str, tool: str) -> StoredValue:
    return StoredValue(store, PREFIX + storage.digest(client, tool))


async def find(store: Store, client: str, tool: str) -> Grant | None:
    grant = await _value(store, client, tool).load(Grant)
    return grant if grant and (grant.client, grant.tool) == (client, tool) else None


async def save(store: Store, grant: Grant) -> None:
    await _value(store, grant.client, grant.tool).save(grant)


async def revoke(store: Store, grant: Grant) -> None:
    await _value(store, grant.client, grant.tool).save(None)


async def stored(store: Store) -> list[Grant]:
    found = [await StoredValue(store, key).load(Grant) for key in await store.keys(PREFIX)]
    return sorted(filter(None, found), key=lambda grant: (grant.client, grant.tool))

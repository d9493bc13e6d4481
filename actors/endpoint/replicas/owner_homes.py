"""The home of each owner: the one replica that holds its isolated links and built-in tools' state.

A session's is the replica that opened it. Any other, and one in the place of a home that has gone,
is claimed in the store. A replica claims a new one only for itself.
"""

import math
from collections import OrderedDict
from collections.abc import Container
from contextlib import suppress
from typing import Final, NamedTuple

import trio

from actors.principal import Principal
from transports import storage
from transports.cluster.cluster import Cluster
from transports.cluster.interface import StoreUnavailable

from ..client import Client

CLAIM_LIFETIME: Final = 24 * 3600.0
RENEW_AFTER: Final = 3600.0
# The store may have come back empty. For this long, homes may write their claims again.
RESTORE_TIME: Final = 2.0
_POLL: Final = 0.25
MAX_REMEMBERED: Final = 50_000


class _Claim(NamedTuple):
    home: str
    written_at: float


def digest_of(principal: Principal) -> str:
    return storage.digest(principal.name, principal.issuer, principal.subject)


class OwnerHomes:
    def __init__(self, cluster: Cluster) -> None:
        self._store, self._here = cluster.store, cluster.replica
        self._turns = cluster.valkey.turns
        self._claims: OrderedDict[str, _Claim] = OrderedDict()  # Latest used last.
        self._restored_by = -math.inf

    async def find(self, client: Client, gone: Container[str] = ()) -> str:
        """Return the home of a client's owner, which is none of `gone`. Raises StoreUnavailable.

        With the store down, a replica that was the home goes on as that.
        """
        session, person = client.session, digest_of(client.principal)
        key = f"homes/{session.key if session else person}"
        first = session.home if session else None
        try:
            async with self._turns.of(person):
                return await self._agree(key, first, gone)
        except StoreUnavailable:
            if self._last_known(key, first) != self._here:
                raise
            return self._here

    def connected(self) -> None:
        self._restored_by = trio.current_time() + RESTORE_TIME

    async def restore(self) -> None:
        """Write this replica's claims again, where the store has none."""
        oldest = trio.current_time() - CLAIM_LIFETIME
        with suppress(StoreUnavailable):  # The next connect begins again.
            for key, claim in list(reversed(self._claims.items())):
                if claim.home == self._here and claim.written_at > oldest:
                    await self._store.compare_and_set(
                        key, None, self._here.encode(), CLAIM_LIFETIME
                    )

    async def _agree(self, key: str, first: str | None, gone: Container[str]) -> str:
        while True:
            stored = await self._store.get(key)
            home = stored.decode() if stored else self._last_known(key, first)
            if not stored and home != self._here and trio.current_time() < self._restored_by:
                await trio.sleep(_POLL)
                continue
            if home is None or home in gone:
                home = self._here
            if not stored and home == first:
                return home
            now, claim = trio.current_time(), self._claims.get(key)
            written_at = claim.written_at if claim else now
            if stored != home.encode() or written_at + RENEW_AFTER <= now:
                if not await self._store.compare_and_set(
                    key, stored, home.encode(), CLAIM_LIFETIME
                ):
                    continue
                written_at = now
            self._remember(key, _Claim(home, written_at))
            return home

    def _last_known(self, key: str, first: str | None) -> str | None:
        return self._claims[key].home if key in self._claims else first

    def _remember(self, key: str, claim: _Claim) -> None:
        self._claims[key] = claim
        self._claims.move_to_end(key)
        if len(self._claims) > MAX_REMEMBERED:
            self._claims.popitem(last=False)

"""What replicas keep in their store, and their means of telling each other of a change to it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Final

import trio

from actors.catalog import Catalog, PinsChanged, pins, shared_pins
from actors.catalog.shared_pins import SharedPins
from actors.connection import Connection, EnsureConnected, Idle, Pool
from actors.kernel import Reply
from runtime.config import Config
from transports import storage
from transports.cluster.interface import StoreUnavailable
from transports.store import Store, StoredValue

from .cluster import open_cluster
from .settings import own_store

if TYPE_CHECKING:
    from transports.cluster.cluster import Cluster

# The topics of changes.
LOGINS: Final = "logins"
CONNECTIONS: Final = "connections"
REVOCATIONS: Final = "revocations"


class SharedState:
    def __init__(self, cluster: "Cluster", config: Config) -> None:
        from transports.cluster.changes import ChangeLog

        assert config.cluster
        self.cluster = cluster
        self.store: Store = cluster.store
        self.changes = ChangeLog(cluster)
        self._section = config.cluster
        self._own = own_store(config.path)
        self._pins: dict[str, SharedPins] = {}

    def pins_of(self, server: str) -> SharedPins:
        if server not in self._pins:
            key, copy = pins.key_of(server), storage.digest(self._section.prefix, server)
            self._pins[server] = SharedPins(
                StoredValue(self.store, key),
                own_copy=StoredValue(self._own, f"cluster-pins/{copy}"),
                of_single_runtime=StoredValue(self._own, key),
                trusts_first_sight=self._section.pin_first_sight,
                ask_others_to_sync=self.changes.ask_others_to_sync,
            )
        return self._pins[server]

    async def wait_for_write_back(self) -> None:
        """Give the other replicas time to store again what the store has lost."""
        await self.changes.ask_others_to_sync()
        await trio.sleep(shared_pins.WRITE_BACK_WAIT)

    async def sync_pins(self, pool: Pool, catalog: Catalog) -> None:
        for server, each in list(self._pins.items()):
            with suppress(StoreUnavailable):
                if await each.have_changed():
                    catalog.mailbox.post(PinsChanged(server))
                    _list_if_idle(pool.get(server))


def _list_if_idle(connection: Connection | None) -> None:
    """A lazy server is screened only when it lists, and until then offers what it did before."""
    if connection and isinstance(connection.statistics().state, Idle):
        connection.mailbox.post(EnsureConnected(Reply(lambda outcome: None)))


@asynccontextmanager
async def open_shared_state(config: Config) -> AsyncIterator[SharedState | None]:
    """For a command that runs no actors. Yields None without `[cluster]`."""
    async with open_cluster(config) as cluster:
        yield SharedState(cluster, config) if cluster else None

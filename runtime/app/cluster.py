"""Joining the cluster that a config names."""

import importlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import trio

from actors.kernel import background
from runtime.config import Config
from transports.cluster.url import StoreUrl

if TYPE_CHECKING:
    from transports.cluster.cluster import Cluster


@asynccontextmanager
async def open_cluster(config: Config) -> AsyncIterator["Cluster | None"]:
    """Yield None without `[cluster]`. A store that is down is no error here."""
    if not (section := config.cluster):
        yield None
        return
    await trio.to_thread.run_sync(importlib.import_module, "transports.cluster.cluster")
    from transports.cluster.cluster import join

    async with background() as nursery:
        yield await join(nursery, StoreUrl.parse(section.store), section.secret, section.prefix)

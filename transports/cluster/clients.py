"""The library's client and subscription for each kind of store: one server, Sentinel or Cluster."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeAlias

from coredis import ClusterConnectionPool, ConnectionPool, Redis, RedisCluster, Sentinel
from coredis.connection import TCPLocation
from coredis.patterns.pubsub import BasePubSub
from coredis.retry import NoRetryPolicy

from .url import StoreUrl

ValkeyClient: TypeAlias = Redis[bytes] | RedisCluster[bytes]

# A node that does not answer must leave time to ask the next.
_DISCOVERY_TIMEOUT = 0.5

# It logs a traceback for each failed attempt. We log the cause, once.
logging.getLogger("coredis").disabled = True


@asynccontextmanager
async def open_client(url: StoreUrl) -> AsyncIterator[ValkeyClient]:
    """The client never retries, since a command whose reply was lost may have run."""
    pool = ConnectionPool.from_url(url.of_first_node, decode_components=True)
    shared: dict[str, Any] = {**pool.connection_kwargs}
    del shared["processing_budget"]
    nodes = [TCPLocation(*node) for node in url.nodes]
    if url.kind == "sentinel":
        of_sentinels = {
            "username": url.options.get("sentinel_username"),
            "password": url.options.get("sentinel_password"),
            "ssl_context": shared.get("ssl_context"),
            "connect_timeout": _DISCOVERY_TIMEOUT,
            "stream_timeout": _DISCOVERY_TIMEOUT,
        }
        sentinel: Sentinel[bytes] = Sentinel(nodes, sentinel_kwargs=of_sentinels, **shared)
        async with sentinel, sentinel.primary_for(url.service) as primary:
            yield primary
    elif url.kind == "cluster":
        shards = ClusterConnectionPool(nodes, connect_timeout=_DISCOVERY_TIMEOUT, **shared)
        async with RedisCluster(connection_pool=shards, retry_policy=NoRetryPolicy()) as cluster:
            yield cluster
    else:
        async with Redis(connection_pool=pool, retry_policy=NoRetryPolicy()) as server:
            yield server


def subscription(client: ValkeyClient, channels: Sequence[str]) -> BasePubSub[bytes, Any]:
    # In a Cluster, only a shard channel tells its publisher whether anyone listens.
    make = client.sharded_pubsub if isinstance(client, RedisCluster) else client.pubsub
    return make(channels=channels, ignore_subscribe_messages=True, retry_policy=NoRetryPolicy())


async def subscribed_channels(client: ValkeyClient, pattern: str) -> set[bytes]:
    is_sharded = isinstance(client, RedisCluster)
    return await (client.pubsub_shardchannels if is_sharded else client.pubsub_channels)(pattern)


async def publish(client: ValkeyClient, channel: str, message: bytes) -> int:
    """Return how many have been sent the message."""
    send = client.spublish if isinstance(client, RedisCluster) else client.publish
    return await send(channel, message)

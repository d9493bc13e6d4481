"""Members of a cluster in this process, with no actors."""

from contextlib import asynccontextmanager

import trio

from actors.kernel import background
from transports.cluster.cluster import join
from transports.cluster.url import StoreUrl

SECRET = "s" * 32


@asynccontextmanager
async def member(url, secret=(SECRET,), prefix="test"):
    async with background() as nursery:
        yield await join(nursery, StoreUrl.parse(url), secret, prefix)


def inbox(cluster, topic="topic"):
    """A channel of the (sender, payload) that arrive."""
    sender, receiver = trio.open_memory_channel(float("inf"))
    cluster.bus.listen(topic, lambda *message: sender.send_nowait(message))
    return receiver


async def until(condition):
    with trio.fail_after(60):
        while not condition():
            await trio.sleep(0.01)


async def until_up(*clusters):
    await until(lambda: all(each.valkey.problem is None for each in clusters))

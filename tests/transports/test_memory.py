import inspect

import pytest
import trio

from transports.jsonrpc import Notification, Request, Success
from transports.link import LinkClosed
from transports.memory import linked_pair


async def test_chained_round_trips_do_not_grow_the_stack(nursery):
    client, server = linked_pair()
    depths = set()

    async def answer():
        while True:
            request = await server.receive()
            if request.id % 10_000 == 0:
                depths.add(len(inspect.stack(0)))
            server.send(Success(request.id, {}))

    nursery.start_soon(answer)
    for id in range(100_000):
        client.send(Request(id, "ping", {}))
        assert (await client.receive()).id == id
    assert len(depths) == 1


async def test_delivery_waits_for_the_scheduler_and_keeps_order(nursery):
    left, right = linked_pair()
    heard = []

    async def listen():
        while True:
            heard.append((await right.receive()).method)

    nursery.start_soon(listen)
    await trio.testing.wait_all_tasks_blocked()
    for method in "abc":
        left.send(Notification(method, {}))
    assert heard == []
    await trio.testing.wait_all_tasks_blocked()
    assert heard == list("abc")


async def test_closing_either_end_closes_both_once():
    left, right = linked_pair()
    left.send(Notification("last", {}))
    right.close("first")
    left.close("second")
    assert (await right.receive()).method == "last"
    for end in left, right:
        with pytest.raises(LinkClosed, match="first"):
            await end.receive()
        with pytest.raises(LinkClosed, match="first"):
            end.send(Notification("late", {}))

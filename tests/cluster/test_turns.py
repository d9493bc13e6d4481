"""One person's flood of requests that need the store, beside another person's."""

import pytest
import trio

from actors.endpoint import shared_rate_limits
from actors.kernel import background
from tests.actors.conftest import running_clock as running_clock
from tests.actors.rig import FakeServer
from tests.actors.script_rig import until
from tests.actors.task_rig import TaskServer
from transports.cluster.turns import MAX_IN_PROGRESS, MAX_OF_PERSON
from transports.protocol import Era

from .homes_rig import Later, open_replicas


@pytest.mark.parametrize(
    "sent",
    [
        ("tasks/list",),
        ("tools/call", {"name": "mcp__own__echo"}),
        ("tools/call", {"name": "mcp__counted__echo"}),
    ],
    ids=["tasks", "isolated", "counted"],
)
async def test_a_flood_leaves_turns_at_the_store_for_others(
    running_clock, valkey, monkeypatch, sent
):
    def servers():
        own = FakeServer("own", isolation="client")
        return TaskServer(speaks=Era.LEGACY), own, FakeServer("counted")

    monkeypatch.setattr(shared_rate_limits, "PATIENCE", 60)
    limits = [{"tools": ["mcp__counted"], "calls": 1000, "seconds": 1}]
    async with (
        open_replicas(valkey, servers, 1, rate_limits=limits) as replicas,
        background() as nursery,
    ):
        greedy, polite = await replicas.client(), await replicas.client(who="bob")
        store = replicas[0].actors.cluster.valkey
        held, released, run, turn_of, asked = [], trio.Event(), store._run, store.turns.of, []

        async def hold_the_first(*arguments):
            if len(asked) <= MAX_IN_PROGRESS:
                held.append(None)
                await released.wait()
            return await run(*arguments)

        monkeypatch.setattr(store, "_run", hold_the_first)
        monkeypatch.setattr(store.turns, "of", lambda name: asked.append(name) or turn_of(name))
        flood = [Later(nursery, greedy.request, *sent) for _ in range(MAX_IN_PROGRESS)]
        await until(lambda: len(asked) == MAX_IN_PROGRESS and len(held) >= MAX_OF_PERSON)
        assert "result" in await polite.request(*sent)
        released.set()
        for each in flood:
            assert "result" in await each.value()

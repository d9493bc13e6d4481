"""A runtime that is among its own servers, directly or through other gateways."""

import pytest
import trio

from actors.catalog import Kind, rings
from tests.actors.rig import FakeServer, open_rig, tool
from tests.support.gateway import Gateway, said, until


@pytest.mark.parametrize("protocol", ["auto", "legacy"])
async def test_a_runtime_refuses_its_own_url(gateway, protocol):
    client = await gateway.serve(servers := {"p": gateway.puppet()})
    before = await client.listing()
    gateway.write(servers | {"me": {"url": gateway.url, "protocol": protocol}})
    await until(lambda: "it is this runtime" in gateway.log)
    assert await client.listing() == before


async def test_the_runtime_that_would_close_a_ring_refuses_to(gateway, tmp_path_factory):
    second, third = (Gateway(tmp_path_factory.mktemp("ring")) for _ in range(2))
    try:
        client = await gateway.serve(servers := {"p": gateway.puppet()})
        before = await client.listing()
        await second.start({"a": {"url": gateway.url, "protocol": "legacy"}})
        last = await third.serve({"b": {"url": second.url}})
        assert said(await last.call("mcp__b__mcp__a__mcp__p__echo", text="far")) == "far"
        gateway.write(servers | {"c": {"url": third.url}})
        await until(lambda: "form a ring" in gateway.log)
        assert await client.listing() == before
    finally:
        with trio.CancelScope(shield=True):
            await second.aclose()
            await third.aclose()


async def test_a_ring_through_another_gateway_shows_in_the_names(autojump_clock):
    async with open_rig(FakeServer("own"), other := FakeServer("other", tools=[])) as rig:
        client = rig.client()
        await rig.listed()
        for _ in range(5):
            other.change_tools([tool(f"gw_{name}") for name in await client.tool_names()])
            await trio.sleep(2)
        assert rig.catalog.snapshot.records["other"].listing_error == rings.REASON
        assert not rig.originals(other)
        other.change_tools([tool("mended")])
        await trio.sleep(60)
        assert rig.originals(other) == ["mended"]


async def test_names_that_hold_the_prefix_by_chance_are_no_ring(autojump_clock):
    server = FakeServer(prefix="git", tools=[tool("Status"), tool("gitStatus")])
    server.capabilities["resources"] = {}
    server.handlers["resources/list"] = lambda asked: asked.answer(resources=[{"uri": "git:1"}])
    async with open_rig(server) as rig:
        await rig.listed()
        assert len(rig.originals(server) + rig.originals(server, Kind.RESOURCES)) == 3

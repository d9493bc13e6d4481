"""A legacy server gets its roots, and time to apply them, before a call."""

import pytest
import trio

from actors.connection import roots_wait
from transports.jsonrpc import Notification, Request, Success, pack
from transports.protocol import CLIENT_CAPABILITIES, Era

from .rig import OPENING, FakeServer, ignore, open_rig, settle

ROOTS = {"roots": [{"uri": "file:///work"}]}


def asking(**keys):
    """Asks for its roots at once. A call returns the answers that it had by then."""

    def initialize(asked):
        server.initialize(asked)
        if "roots" in asked.params["capabilities"]:
            asked.peer.send(Request("first", "roots/list", {}))

    server = FakeServer(speaks=Era.LEGACY, **keys)
    server.handlers["initialize"] = initialize
    server.handlers["tools/call"] = lambda asked: asked.answer(content=[], had=asked.peer.answers)
    return server


async def answer_roots(client, after):
    await trio.sleep(after)
    request = [each for each in client.heard if each.get("method") == "roots/list"][-1]
    client.link.send(Success(request["id"], pack(ROOTS)))


async def legacy_client(rig):
    client = rig.client(Era.LEGACY)
    await client.ask("initialize", **OPENING | {"capabilities": {"roots": {}}})
    await rig.listed()
    return client


async def test_a_call_waits_for_a_clients_roots_at_first_and_after_a_change(autojump_clock):
    async with open_rig(server := asking(isolation="client")) as rig:
        client = await legacy_client(rig)
        call = client.send("tools/call", name="mcp__s__echo")
        await answer_roots(client, after=2)
        assert (await client.response(call))["result"]["had"] == {"first": ROOTS}
        assert trio.current_time() == pytest.approx(2 + roots_wait.PAUSE)

        client.link.send(Notification("notifications/roots/list_changed", {}))
        call = client.send("tools/call", name="mcp__s__echo")
        await settle()
        server.peer.send(Request("second", "roots/list", {}))
        await answer_roots(client, after=2)
        assert "second" in (await client.response(call))["result"]["had"]


async def test_a_modern_client_is_asked_within_the_call_that_waits(autojump_clock):
    async with open_rig(asking(isolation="client")) as rig:
        client = rig.client()
        client.meta = {CLIENT_CAPABILITIES: {"roots": {}}}
        asked = (await client.ask("tools/call", name="mcp__s__echo"))["result"]
        responses = dict.fromkeys(asked["inputRequests"], ROOTS)
        retry = {"requestState": asked["requestState"], "inputResponses": responses}
        answer = await client.ask("tools/call", name="mcp__s__echo", **retry)
        assert answer["result"]["had"] == {"first": ROOTS}


async def test_a_client_that_does_not_answer_holds_its_call_for_a_limited_time(autojump_clock):
    async with open_rig(asking(isolation="client")) as rig:
        answer = await (await legacy_client(rig)).ask("tools/call", name="mcp__s__echo")
        assert (answer["result"]["had"], trio.current_time()) == ({}, roots_wait.LONGEST)


@pytest.mark.parametrize(
    ("keys", "ping", "delay"),
    [({}, ignore, 0), ({"roots": ["."]}, None, 0.2), ({"roots": ["."]}, ignore, 1)],
)
async def test_only_a_server_with_roots_is_waited_for(keys, ping, delay, autojump_clock):
    server = FakeServer(speaks=Era.LEGACY, **keys)
    server.handlers |= {"ping": ping} if ping else {}
    async with open_rig(server) as rig:
        for _ in range(2):
            await rig.call(server).result()
        assert trio.current_time() == delay


async def test_a_server_that_keeps_asking_is_not_pinged_each_time(autojump_clock):
    async with open_rig(server := asking(roots=["."])) as rig:
        await settle()
        for id in range(100):
            server.peer.send(Request(id, "roots/list", {}))
        await rig.call(server).result()
    assert len(server.asked("ping")) < 10

"""Clients on links: waiting for servers, relaying, and hearing of changes."""

import pytest
import trio

from actors import errors
from transports.jsonrpc import INVALID_PARAMS, INVALID_REQUEST
from transports.link import Unreachable
from transports.protocol import PROTOCOL_VERSION, SUBSCRIPTION_ID, Era

from .rig import FakeServer, open_rig, settle, tool

ECHO, HOLD = "mcp__s__echo", "mcp__s__hold"


@pytest.mark.parametrize("era", Era)
@pytest.mark.parametrize(("delay", "opened", "listed"), [(1, 1, 1), (5, 2, 5), (20, 2, 10)])
async def test_opening_waits_two_seconds_at_most_and_listing_ten(
    era, delay, opened, listed, autojump_clock
):
    server = FakeServer(start_delay=delay)
    server.instructions = "Be brief."
    async with open_rig(server, FakeServer("quick", tools=[tool("t")])) as rig:
        client = rig.client(era)
        assert ("instructions" in await client.open()) == (delay == opened)
        assert trio.current_time() == opened
        for _ in range(2):
            names = await client.tool_names()
            assert trio.current_time() == listed
        assert names == [ECHO, HOLD] * (delay == listed) + ["mcp__quick__t"]


async def test_an_early_call_waits_only_for_its_own_server_and_ten_seconds_at_most(autojump_clock):
    async with open_rig(FakeServer(start_delay=3), FakeServer("slow", start_delay=20)) as rig:
        client = rig.client()
        too_early = client.send("tools/call", name="mcp__slow__echo")
        assert "result" in await client.ask("tools/call", name=ECHO)
        assert trio.current_time() == 3
        assert "still be connecting" in (await client.response(too_early))["error"]["message"]
        assert trio.current_time() == 10


async def test_a_call_wakes_a_server_that_has_never_listed(autojump_clock):
    server = FakeServer()
    server.dial_error = Unreachable("no route")
    async with open_rig(server) as rig:
        client = rig.client()
        assert await client.tool_names() == []
        assert "no route" in (await client.ask("tools/call", name=ECHO))["error"]["message"]
        server.dial_error = None
        assert "result" in await client.ask("tools/call", name=ECHO)
        assert trio.current_time() == 0.5


async def test_a_wrong_name_gets_a_suggestion(autojump_clock):
    async with open_rig(FakeServer()) as rig:
        for name in "echo", "mcp__s__ehco":
            error = (await rig.client().ask("tools/call", name=name))["error"]
            assert error["code"] == INVALID_PARAMS
            assert error["message"].endswith(f"Did you mean {ECHO}?")


@pytest.mark.parametrize("server_era", Era)
@pytest.mark.parametrize("client_era", Era)
async def test_results_errors_and_unknown_fields_pass_between_any_eras(
    client_era, server_era, autojump_clock
):
    async with open_rig(server := FakeServer(speaks=server_era)) as rig:
        client = rig.client(client_era)
        await client.open()
        good = client.send("tools/call", name=HOLD, novel=2**70, meta={"trace": "t"})
        await settle()
        bad = client.send("tools/call", name=HOLD)
        await settle()
        first, second = server.held
        assert (first.params["novel"], first.params["_meta"]["trace"]) == (2**70, "t")
        assert (PROTOCOL_VERSION in first.params["_meta"]) == (server_era is Era.MODERN)
        complete = {"resultType": "complete"}
        result = {"content": [], "isError": True, "novel": [2**70]}
        first.answer(**result, **complete if server_era is Era.MODERN else {})
        second.refuse(42, {"why": "because"})
        expected = result | complete if client_era is Era.MODERN else result
        assert (await client.response(good))["result"] == expected
        error = (await client.response(bad))["error"]
        assert error == {"code": 42, "message": "No.", "data": {"why": "because"}}


async def test_clients_with_the_same_ids_and_tokens_are_kept_apart(autojump_clock):
    async with open_rig(server := FakeServer()) as rig:
        clients = [rig.client() for _ in range(3)]
        for client in clients:
            client.send("tools/call", id=1, name=HOLD, meta={"progressToken": "token"})
            await settle()
        for n, asked in enumerate(server.held):
            asked.progress(n)
        await settle()
        clients[0].cancel(1)
        await settle()
        for n, asked in enumerate(server.held):
            asked.answer(n=n)
        await settle()
        assert server.peer.cancelled == [server.held[0].id]
        for n, client in enumerate(clients):
            assert client.notified("progress") == [{"progressToken": "token", "progress": n}]
            assert [each["result"]["n"] for each in client.responses(1)] == ([n] if n else [])


async def test_an_id_in_use_and_a_call_over_the_limit_are_refused(autojump_clock):
    async with open_rig(server := FakeServer(), limits={"calls": 1}) as rig:
        await rig.listed()
        client = rig.client()
        client.send("tools/call", id=1, name=HOLD)
        assert (await client.ask("tools/call", id=1, name=ECHO))["error"]["code"] == INVALID_REQUEST
        assert (await client.ask("tools/call", id="1", name=ECHO))["error"]["code"] == errors.BUSY
        await settle()
        client.cancel(1)
        await settle()
        assert "result" in await client.ask("tools/call", name=ECHO)
    assert len(server.asked("tools/call")) == 2


async def test_a_client_that_leaves_has_its_calls_cancelled_after_a_grace(autojump_clock):
    async with open_rig(server := FakeServer()) as rig:
        client = rig.client()
        client.send("tools/call", name=HOLD)
        client.link.close()
        await trio.sleep(2.9)
        assert server.peer.cancelled == []
        await trio.sleep(0.2)
        assert server.peer.cancelled == [server.held[0].id]


async def test_stopping_answers_what_is_in_flight(autojump_clock):
    async with open_rig(FakeServer()) as rig:
        client = rig.client()
        id = client.send("tools/call", name=HOLD)
        await settle()
    assert [each["error"]["code"] for each in client.responses(id)] == [errors.INTERRUPTED]


async def test_changes_close_together_are_announced_once_to_those_who_care(autojump_clock):
    servers = [FakeServer(name) for name in "abc"]
    async with open_rig(*servers) as rig:
        await trio.sleep(5)
        reader, idler, listener, other = map(rig.client, [Era.LEGACY] * 2 + [Era.MODERN] * 2)
        for client in reader, idler, listener, other:
            await client.open()
        await reader.tool_names()
        await other.tool_names()
        id = listener.send("subscriptions/listen", notifications={"toolsListChanged": True})
        for server in servers:
            server.change_tools([tool("new")])
            await trio.sleep(0.03)
        assert not reader.notified("tools/list_changed")
        await trio.sleep(5)
        assert reader.notified("tools/list_changed") == [{}]
        assert listener.notified("tools/list_changed") == [{"_meta": {SUBSCRIPTION_ID: id}}]
        assert not idler.notified("tools/list_changed") + other.notified("tools/list_changed")
        assert await reader.tool_names() == [f"mcp__{name}__new" for name in "abc"]


async def test_a_reconnect_that_changes_nothing_is_not_announced(autojump_clock):
    async with open_rig(server := FakeServer()) as rig:
        await trio.sleep(5)
        client = rig.client(Era.LEGACY)
        await client.open()
        await client.tool_names()
        server.peer.close()
        await trio.sleep(5)
        assert len(server.asked("tools/list")) == 2
        assert not client.notified("tools/list_changed")

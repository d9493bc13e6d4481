"""Clients on links: waiting for servers, relaying, and hearing of changes."""

import pytest
import trio

from actors import errors
from actors.endpoint import call_path
from actors.endpoint.methods import table
from transports import memory
from transports.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, Request
from transports.link import Unreachable
from transports.protocol import PROTOCOL_VERSION, SUBSCRIPTION_ID, Era

from .rig import FakeServer, ignore, open_rig, settle, tool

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


async def test_a_client_that_does_not_read_loses_progress_but_not_its_result(
    autojump_clock, monkeypatch
):
    async with open_rig(server := FakeServer()) as rig:
        client = rig.client(reads=False)
        id = client.send("tools/call", name=HOLD, meta={"progressToken": 1})
        await settle()
        monkeypatch.setattr(memory, "_CONGESTED_AT", 3)
        for step in range(10):
            server.held[0].progress(step)
        server.held[0].answer(content=[])
        await settle()
        rig.nursery.start_soon(client.listen)
        assert "result" in await client.response(id) and len(client.notified("progress")) == 3


async def test_a_plain_call_has_no_task_even_with_auditing_and_paging(autojump_clock):
    class Spawns(trio.abc.Instrument):
        def task_spawned(self, task):
            spawned.append(task.name)

    sections = {"audit": {"path": "audit"}, "endpoint": {"max_result_chars": 1000}}
    async with open_rig(FakeServer(), **sections) as rig:
        await (client := rig.client()).tool_names()
        await client.ask("tools/call", name=ECHO)  # The first starts the link's liveness timer.
        await trio.sleep(1)
        spawned = []
        trio.lowlevel.add_instrument(Spawns())
        assert "result" in await client.ask("tools/call", name=ECHO)
        assert [name for name in spawned if not name.startswith("actors.audit")] == []


@pytest.mark.parametrize("where", ["before", "after", "in a task", "translation", "clean-up"])
async def test_an_exception_in_one_call_is_that_calls_alone(where, autojump_clock, monkeypatch):
    def fail(*arguments):
        raise ZeroDivisionError

    async def fail_later():
        await trio.sleep(1)
        fail()

    class FaultyStage:
        def run(self, call):
            if call.name != ECHO:
                return None
            if where == "clean-up":
                return call.request.when_ended(fail)
            if where == "translation":
                return call.result.update(structuredContent=b"")
            return fail_later() if where == "in a task" else fail()

    def with_faulty(parts, settings):
        usual = list(call_path.stages(parts, settings))
        return [FaultyStage(), *usual] if where == "before" else [*usual, FaultyStage()]

    monkeypatch.setattr(table, "stages", with_faulty)
    async with open_rig(server := FakeServer(), expected_error="tools/call request") as rig:
        await (client := rig.client(Era.LEGACY)).open()
        await client.tool_names()
        other = client.send("tools/call", name=HOLD)
        response = await client.ask("tools/call", name=ECHO)
        assert "result" in response if where == "clean-up" else "Internal error" in str(response)
        await settle()
        server.held[0].answer(content=[])
        assert "result" in await client.response(other)


async def test_an_exception_in_one_message_on_a_link_is_answered(autojump_clock):
    async with open_rig(expected_error="could not be handled") as rig:
        client = rig.client()
        client.link.send(Request(1, "ping", None))
        assert (await client.response(1))["error"]["code"] == INTERNAL_ERROR


@pytest.mark.parametrize("turns", range(6))
async def test_a_call_cancelled_as_its_server_is_listed_is_not_left_running(turns, autojump_clock):
    server = FakeServer()
    server.handlers["tools/list"] = ignore
    async with open_rig(server) as rig:
        id = (client := rig.client()).send("tools/call", name=HOLD)
        await settle()
        server.list_tools(server.asked("tools/list")[0])
        for _ in range(turns * 2):
            await trio.lowlevel.checkpoint()
        client.cancel(id)
        await settle()
        assert server.peer.cancelled == [asked.id for asked in server.held]
        assert not client.responses(id)


async def test_draining_refuses_new_calls_and_waits_for_old_ones_but_not_listeners(autojump_clock):
    async def drain():
        await rig.endpoint.drain(1000)
        drained.append(trio.current_time())

    async with open_rig(server := FakeServer()) as rig:
        client, drained = rig.client(), []
        client.send("subscriptions/listen", notifications={"toolsListChanged": True})
        client.send("tools/call", name=HOLD)
        await settle()
        rig.nursery.start_soon(drain)
        await trio.sleep(5)
        assert "stopping" in str(await client.ask("tools/call", name=ECHO)) and not drained
        server.held[0].answer(content=[])
        await trio.sleep(1)
        assert drained

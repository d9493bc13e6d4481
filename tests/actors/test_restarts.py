"""Each real actor is crashed, by a message that it does not know."""

import json

import pytest
import trio

from actors import errors
from actors.approvals import ApprovalAnswer
from actors.connection import Connected, Disable, Disabled, Failed, Idle
from actors.endpoint.http.routes import Routes
from actors.kernel import GaveUp, RestartPolicy
from runtime.app.status import StateLog
from runtime.app.wiring import PartlyApplied
from runtime.control.operations import Operations
from transports.jsonrpc import Request, Success, pack
from transports.protocol import Era

from .http_rig import HttpClient
from .rig import FakeServer, open_rig, settle, tool
from .test_relay import FORM, YES, hold, join, librarian

ECHO = "mcp__s__echo"
PAUSE = RestartPolicy().pause


def crashing_rig(*servers, **sections):
    return open_rig(*servers, expected_error="crash", **sections)


async def crash(actor, times=1):
    for _ in range(times):
        actor.mailbox.post("not a message")
    await settle()


async def test_a_connection_fails_its_own_calls_and_connects_afresh_after_a_pause(autojump_clock):
    async with crashing_rig(server := FakeServer(), other := FakeServer("other")) as rig:
        lost, kept = rig.call(server, "hold"), rig.call(other, "hold")
        await settle()
        await crash(rig.pool["s"])
        assert (await lost.error()).code == errors.INTERRUPTED and server.peer.released
        assert "result" in await rig.client().ask("tools/call", name=ECHO)
        assert server.dialled_at == [0, PAUSE] and len(server.held) == 1
        other.held[0].answer(done=True)
        assert await kept.result() == {"done": True}


async def test_a_restarted_connection_gets_its_subscriptions_back(autojump_clock):
    async with crashing_rig(server := librarian("s")) as rig:
        client = await join(rig, Era.LEGACY)
        await client.ask("resources/subscribe", uri="note://a")
        server.watched.clear()
        await crash(rig.pool["s"])
        await trio.sleep(1)
        server.peer.notify("resources/updated", uri="note://a")
        await settle()
        assert server.watched == ["note://a"] and len(client.notified("resources/updated")) == 1


async def test_a_crash_does_not_start_a_server_that_the_user_disabled(autojump_clock):
    async with crashing_rig(server := FakeServer()) as rig:
        await rig.listed()
        rig.tell(server, Disable())
        await crash(rig.pool["s"])
        await trio.sleep(5)
        assert isinstance(rig.state(server), Disabled) and len(server.peers) == 1


async def test_a_replaced_connection_that_crashes_is_not_restarted(autojump_clock):
    async with crashing_rig(server := FakeServer()) as rig:
        old, ticket = rig.pool["s"], rig.call(server, "hold")
        await settle()
        server.entry["args"] = ["edited"]
        await rig.reload()
        await crash(old)
        await trio.sleep(1)
        assert ticket.outcomes and old.gone.is_set()
        assert [peer.entry.args for peer in server.peers] == [(), ("edited",)]


async def test_a_connection_that_is_given_up_shows_as_failed_until_a_reload(autojump_clock):
    async with crashing_rig(server := FakeServer(start_delay=1), FakeServer("other")) as rig:
        client = rig.client()
        await crash(rig.pool["s"], times=6)
        await trio.sleep(5)
        assert isinstance(rig.state(server), Failed)
        assert "save the config" in rig.actors.statuses()[0].error
        assert "not available" in str(await client.ask("tools/call", name=ECHO))
        assert await client.tool_names() == ["mcp__other__echo", "mcp__other__hold"]
        assert trio.current_time() == 5
        await rig.reload()
        assert "result" in await client.ask("tools/call", name=ECHO)


async def test_calls_go_on_while_the_catalog_restarts_and_then_it_lists_again(autojump_clock):
    server, sleeper = FakeServer(), FakeServer("sleeper", idle_timeout=1)
    async with crashing_rig(server, sleeper) as rig:
        await trio.sleep(2)
        server.tools = [tool("new")]
        await crash(rig.catalog)
        client = rig.client()
        assert "result" in await client.ask("tools/call", name=ECHO) and trio.current_time() == 2
        await trio.sleep(1)
        names = await client.tool_names()
        assert names == ["mcp__s__new", "mcp__sleeper__echo", "mcp__sleeper__hold"]
        assert isinstance(rig.state(sleeper), Idle)


async def test_approvals_refuses_what_was_open_and_keeps_its_approvers(autojump_clock):
    async with crashing_rig(server := FakeServer(), permissions={"ask": [ECHO]}) as rig:
        withdrawn = rig.add_approver(ApprovalAnswer.ONCE, after=5)
        id = (client := rig.client()).send("tools/call", name=ECHO)
        await settle()
        await crash(rig.approvals)
        assert (await client.response(id))["error"]["code"] == errors.BUSY and withdrawn
        assert not server.asked("tools/call")
        assert "result" in await client.ask("tools/call", name=ECHO)


async def test_the_audit_log_loses_no_record(autojump_clock, tmp_path):
    async with crashing_rig(FakeServer(), folder=tmp_path, audit={"path": "audit"}) as rig:
        client = rig.client()
        for _ in range(2):  # The last record is still queued when the runtime stops.
            await client.ask("tools/call", name=ECHO)
            await crash(rig.actors.audit_log)
            await client.ask("tools/call", name=ECHO)
            await trio.sleep(PAUSE * 0.9)
    lines = (tmp_path / "audit").read_text().splitlines()
    assert [json.loads(line)["outcome"] for line in lines] == ["ok"] * 4


async def test_the_endpoint_answers_every_request_and_keeps_a_links_session(autojump_clock):
    servers = FakeServer(speaks=Era.LEGACY), FakeServer("slow", start_delay=20)
    async with crashing_rig(*servers) as rig:
        legacy, modern = await join(rig, Era.LEGACY), rig.client()
        running = await hold(legacy)
        waiting = modern.send("tools/call", name="mcp__slow__echo")
        listening = modern.send("subscriptions/listen", notifications={"toolsListChanged": True})
        await settle()
        await crash(rig.endpoint)
        assert legacy.responses(running)[0]["error"]["code"] == errors.INTERRUPTED
        assert modern.responses(waiting)[0]["error"]["code"] == errors.BUSY
        assert "result" in modern.responses(listening)[0]
        assert servers[0].peer.cancelled == [servers[0].held[0].id]
        began = trio.current_time()
        assert "result" in await legacy.ask("tools/call", name=ECHO)
        assert trio.current_time() == began + PAUSE
        await trio.sleep(20)
        assert legacy.notified("tools/list_changed")


async def test_an_answer_from_before_the_endpoints_crash_settles_no_later_question(autojump_clock):
    async with crashing_rig(server := FakeServer(speaks=Era.LEGACY)) as rig:
        client = await join(rig, Era.LEGACY)

        async def ask(id):
            await hold(client)
            server.peer.send(Request(id, "elicitation/create", pack(FORM)))
            await settle()
            return client.heard[-1]["id"]

        stale = await ask("before")
        await crash(rig.endpoint)
        await trio.sleep(20)
        await ask("after")
        client.link.send(Success(stale, pack(YES)))
        await settle()
        assert server.peer.answers.keys() == {"before"}
        assert server.peer.answers["before"].code == errors.CANCELLED


async def test_the_endpoint_keeps_http_sessions_but_not_their_streams_or_links(autojump_clock):
    async with crashing_rig(server := FakeServer(isolation="client")) as rig:
        session = await (http := HttpClient(rig)).join()
        await http.post("tools/call", {"name": ECHO}, mcp_session_id=session)
        stream = (await http.send("GET", mcp_session_id=session)).stream
        await http.send("DELETE", mcp_session_id=(ended := await http.join()))
        await crash(rig.endpoint)
        assert await stream.receive_some() == b"0\r\n\r\n"
        assert [peer.released for peer in server.peers] == [False, True]
        assert await http.ping(session) == 200 and await http.ping(ended) == 404


async def test_a_reload_that_crashes_the_endpoint_says_so_and_is_not_kept(
    autojump_clock, monkeypatch
):
    def reconfigure(routes, settings):
        assert not settings.search
        usual(routes, settings)

    usual = Routes.reconfigure
    monkeypatch.setattr(Routes, "reconfigure", reconfigure)
    async with crashing_rig(server := FakeServer()) as rig:
        with pytest.raises(PartlyApplied, match="the endpoint failed"):
            await rig.reload(endpoint={"mode": "search"})
        await trio.sleep(100)
        assert ECHO in await rig.client().tool_names() and isinstance(rig.state(server), Connected)


async def test_an_endpoint_that_keeps_crashing_ends_the_runtime(autojump_clock):
    with pytest.raises(GaveUp, match="endpoint keeps crashing"):
        async with crashing_rig(server := FakeServer()) as rig:
            await crash(rig.endpoint, times=6)
            await trio.sleep(5)
    assert server.peer.released


async def test_the_control_commands_explain_a_connection_that_is_given_up(autojump_clock):
    async with crashing_rig(FakeServer()) as rig:
        await crash(rig.pool["s"], times=6)
        await trio.sleep(5)
        operations, params = Operations(rig.actors, StateLog(), None), pack({"server": "s"})
        assert (await operations.perform("logs", params))["stderr"] == ""
        (status,) = (await operations.perform("reconnect", params))["servers"]
        assert "save the config" in status.error

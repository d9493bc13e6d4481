"""Isolated links, which each owner has on one replica."""

import pytest
import trio

from actors import errors
from actors.endpoint.replicas import owner_homes
from actors.kernel import background
from tests.actors.conftest import running_clock as running_clock
from tests.actors.rig import FakeServer, tool
from tests.actors.script_rig import until
from tests.support.gateway import said
from transports.jsonrpc import Request, pack
from transports.protocol import Era

from .homes_rig import LEGACY, MODERN, Later, open_replicas
from .members import until_up

ECHO, HOLD = "mcp__s__echo", "mcp__s__hold"
FORM = {"message": "Well?", "requestedSchema": {"type": "object"}}
NOTE = {"uri": "note://today"}
either_era = pytest.mark.parametrize("version", [LEGACY, MODERN])


def servers(speaks=Era.MODERN):
    return FakeServer(isolation="client", speaks=speaks), FakeServer("plain")


def links_called(replicas):
    return {asked.peer for each in replicas.servers() for asked in each.asked("tools/call")}


@either_era
async def test_an_owners_calls_reach_one_link(running_clock, valkey, version):
    async with open_replicas(valkey, servers, endpoint={"scripts": True}) as replicas:
        client = await replicas.client(version)
        async with trio.open_nursery() as nursery:
            calls = [Later(nursery, client.at(n % 3).call, ECHO, n=n) for n in range(6)]
        assert [(await e.value())["result"]["structuredContent"]["n"] for e in calls] == [*range(6)]
        (link,) = links_called(replicas)
        home = replicas.calls().index(6)
        away, before = client.at((home + 1) % 3), replicas.commands()
        await away.call(ECHO)
        assert replicas.commands() == before + 2  # The home takes the other replica's word.
        assert "7" in said(
            await away.call("run_script", code=f"await call_tool('{ECHO}', {{'n': 7}})")
        )
        assert links_called(replicas) == {link}

        # Its lists come by that link too, and so does a tool that only they have.
        server = replicas.servers()[home]
        server.handlers["tools/list"] = lambda asked: asked.answer(
            tools=server.tools + [tool("own")] * (asked.peer is link)
        )
        link.notify("tools/list_changed")
        while "mcp__s__own" not in [each["name"] for each in await away.listing()]:
            await trio.sleep(0.05)
        assert "result" in await away.call("mcp__s__own")
        assert [len(each.peers) for each in replicas.servers()].count(1) == 2

        before = replicas.commands()
        for n in range(3):
            assert "result" in await client.at(n).call("mcp__plain__echo")
        assert (replicas.calls("plain"), replicas.commands()) == ([1, 1, 1], before)

        await (await replicas.client(version, who="bob")).at(1).call(ECHO)
        assert len(links_called(replicas)) == 2


@either_era
async def test_only_the_home_goes_on_without_the_store(running_clock, valkey, version, monkeypatch):
    # A session's first home has no claim to restore, so all of that time would pass.
    monkeypatch.setattr(owner_homes, "RESTORE_TIME", 60 if version == MODERN else 0)
    async with open_replicas(valkey, servers, endpoint={"scripts": True}) as replicas:
        client = await replicas.client(version)
        for n in 0, 1:
            await client.at(n).call(ECHO)
        await client.at(2).call("mcp__plain__echo")
        valkey.stop()
        assert "result" in await client.at(0).call(ECHO)
        error = (await client.at(1).call(ECHO))["error"]
        assert error["code"] == errors.BUSY and "store" in error["message"]
        assert len(await client.at(1).listing()) == 5
        for name, text in (ECHO, "store"), ("mcp__plain__echo", "fine"):
            code = f"await call_tool('{name}', {{'n': 'fine'}})"
            assert text in said(await client.at(1).call("run_script", code=code))
        valkey.start()  # It is empty, and the third replica has never looked this owner up.
        await until_up(*(rig.actors.cluster for rig in replicas))
        assert "result" in await client.at(2).call(ECHO)
        assert replicas.calls() == [4, 0, 0]


async def test_a_tool_that_turns_out_to_be_isolated_needs_its_home(running_clock, valkey):
    async with open_replicas(
        valkey, lambda: [FakeServer(isolation="client", prefix="")], 2
    ) as replicas:
        client = await replicas.client(MODERN)
        await client.at(0).call("echo")
        replicas.servers()[1].tools.append(tool("new"))
        valkey.stop()
        assert "store" in said(await client.at(1).call("new"))
        assert replicas.calls() == [1, 0]


async def test_a_listener_hears_of_its_own_links_changes(running_clock, valkey):
    async with open_replicas(valkey, servers, 2) as replicas, background() as nursery:
        client, home = await replicas.client(MODERN), replicas.servers()[0]
        await client.at(0).listing()
        await client.at(0).call(ECHO)
        wanted = {"notifications": {"toolsListChanged": True}}
        Later(nursery, client.at(1).request, "subscriptions/listen", wanted)
        await until(lambda: client.notifications("subscriptions/acknowledged"))
        await until(lambda: not replicas[1].actors.quotas.calls.used)  # It holds up no drain.
        home.change_tools([tool("new")])
        await until(lambda: client.notifications("tools/list_changed"))


@either_era
async def test_a_home_that_is_stopping_is_replaced(running_clock, valkey, version):
    async with open_replicas(valkey, servers) as replicas:
        client = await replicas.client(version)
        await client.at(0).call(ECHO)
        await replicas[0].endpoint.drain(1)
        for n in 1, 2, 1:
            assert "result" in await client.at(n).call(ECHO)
        assert replicas.calls() == [1, 3, 0]


async def test_a_passed_legacy_call_asks_reports_and_is_cancelled(running_clock, valkey):
    async with (
        open_replicas(valkey, lambda: servers(Era.LEGACY)) as replicas,
        background() as nursery,
    ):
        client = await replicas.client(answer=lambda _: {"action": "accept"})
        server, params = replicas.servers()[0], {"name": HOLD, "_meta": {"progressToken": "p"}}
        call = Later(nursery, client.at(1, answers_at=2).request, "tools/call", params, id="slow")
        (held,) = await until(lambda: server.held)
        held.progress(1)
        held.peer.send(Request("x", "elicitation/create", pack(FORM)))
        assert await until(lambda: held.peer.answers) == {"x": {"action": "accept"}}
        assert client.notifications("progress") == [{"progressToken": "p", "progress": 1}]
        await client.at(1).notify("notifications/cancelled", {"requestId": "slow"})
        assert await call.value() is None
        assert await until(lambda: held.peer.cancelled) == [held.id]


async def test_a_legacy_hang_up_ends_only_a_call_that_awaits_approval(running_clock, valkey):
    async with (
        open_replicas(valkey, servers, 2, permissions={"ask": [ECHO]}) as replicas,
        background() as nursery,
    ):
        client, server = await replicas.client(capabilities={}), replicas.servers()[0]
        home, entry = (rig.actors.quotas.calls for rig in replicas)
        replicas[0].add_approver(None, after=6000)
        for name in HOLD, ECHO:
            call = Later(nursery, client.at(1).call, name)
            await until(lambda: server.held and home.used == 1 + (name == ECHO) and entry.used)  # noqa: B023
            call.scope.cancel()
            await until(lambda: not entry.used and home.used == 1)
        assert not server.held[0].peer.cancelled


async def test_a_replica_that_stops_says_that_a_passed_call_may_have_run(running_clock, valkey):
    async with open_replicas(valkey, servers, 2, expected_error="endpoint") as replicas:
        client, server = await replicas.client(MODERN), replicas.servers()[0]
        await client.at(0).call(ECHO)
        async with trio.open_nursery() as nursery:
            call = Later(nursery, client.at(1).call, HOLD)
            (held,) = await until(lambda: server.held)
            replicas[1].endpoint.mailbox.post("a message that crashes it")
        assert "may have run" in said(await call.value())
        await until(lambda: held.peer.cancelled)


async def test_a_sessions_subscription_is_made_on_its_own_link(running_clock, valkey):
    def watched():
        server = FakeServer(isolation="client", speaks=Era.LEGACY)
        server.capabilities["resources"] = {"subscribe": True}
        server.handlers["resources/list"] = lambda a: a.answer(resources=[NOTE | {"name": "note"}])
        for method in "resources/subscribe", "resources/unsubscribe":
            server.handlers[method] = lambda asked: asked.answer()
        return [server]

    async with open_replicas(valkey, watched) as replicas, background() as nursery:
        client, home = await replicas.client(), replicas.servers()[0]
        nursery.start_soon((streaming := client.at(2)).listen)
        await streaming.listening.wait()
        await client.at(1).call(ECHO)
        assert "result" in await client.at(1).request("resources/subscribe", NOTE)
        (link,) = links_called(replicas)
        asked = [
            each for server in replicas.servers() for each in server.asked("resources/subscribe")
        ]
        assert [each.peer for each in asked] == [link]
        link.notify("resources/updated", **NOTE)
        await until(lambda: client.notifications("resources/updated"))
        await client.at(2).request("resources/unsubscribe", NOTE)
        await until(lambda: home.asked("resources/unsubscribe"))

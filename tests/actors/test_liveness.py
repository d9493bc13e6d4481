"""Servers that go silent, a runtime that was suspended, and what a reload must not lose."""

import pytest
import trio

from actors import errors
from actors.connection import Cancel
from runtime.app.status import removed_statuses
from transports.link import Delivery, Lost, Unreachable
from transports.protocol import Era

from .http_rig import HttpClient
from .rig import Asked, FakeServer, ignore, open_rig, settle
from .test_relay import join, librarian
from .test_subscriptions import NOTE, linked, updates, watch


def freeze(server):
    """It answers nothing more on the link that is open now."""
    server.peer.send = lambda message: None


def is_responsive(rig):
    return rig.actors.statuses()[0].responsive


@pytest.mark.parametrize("era", Era)
async def test_a_busy_server_shows_as_not_responsive_and_is_left_to_work(autojump_clock, era):
    async with open_rig(server := FakeServer(speaks=era)) as rig:
        await rig.listed()
        freeze(server)
        long = rig.call(server, "hold")
        await trio.sleep(69)
        assert is_responsive(rig)
        await trio.sleep(2)
        metrics = await HttpClient(rig).send("GET", path="/metrics")
        assert 'runtime_server_responsive{server="s"} 0' in metrics.body
        assert "not responsive" in rig.actors.statuses()[0].detail
        await trio.sleep(1000)
        del server.peer.send
        server.held[0].answer()
        await long.result()
        await settle()
        assert is_responsive(rig) and len(server.peers) == 1


async def test_a_silent_link_is_replaced_once_nobody_waits_for_an_earlier_call(autojump_clock):
    async with open_rig(server := FakeServer()) as rig:
        await rig.listed()
        freeze(server)
        earlier = rig.call(server)
        await trio.sleep(10)
        later = rig.call(server)
        await trio.sleep(500)
        assert len(server.peers) == 1
        rig.tell(server, Cancel(earlier.call))
        assert "answered nothing for 510 s" in str(await later.error())
        await rig.call(server).result()
        assert len(server.peers) == 2 and is_responsive(rig)


@pytest.mark.parametrize("on_ping", [Asked.answer, Asked.refuse, ignore])
async def test_any_answer_to_a_probe_counts(autojump_clock, on_ping):
    server = FakeServer(speaks=Era.LEGACY, call_timeout=1)
    server.handlers["ping"] = on_ping
    async with open_rig(server) as rig:
        await rig.call(server, "hold").error()
        await trio.sleep(1000)
        assert len(server.asked("ping")) == 1 and len(server.peers) == 1


async def test_a_link_that_owes_nothing_is_not_probed(autojump_clock):
    async with open_rig(server := FakeServer(speaks=Era.LEGACY)) as rig:
        await rig.call(server).result()
        await trio.sleep(1000)
        assert not server.asked("ping")


async def test_a_cancelled_call_does_not_get_a_server_replaced_in_its_next(autojump_clock):
    server = FakeServer(speaks=Era.LEGACY)
    async with open_rig(server) as rig:
        cancelled = rig.call(server, "hold")
        await trio.sleep(1)
        rig.tell(server, Cancel(cancelled.call))
        await trio.sleep(30)
        server.handlers["tools/call"] = lambda asked: freeze(server)
        rig.call(server)
        await trio.sleep(1000)
        assert len(server.peers) == 1 and not is_responsive(rig)


async def test_a_servers_retry_after_reaches_the_caller(autojump_clock):
    server = FakeServer()
    server.handlers["tools/call"] = lambda asked: asked.peer.link.deliver(
        Lost(asked.id, "it answered HTTP 429", Delivery.BUSY, retry_after=7)
    )
    async with open_rig(server) as rig:
        error = (await rig.client().ask("tools/call", name="mcp__s__echo"))["error"]
        assert (error["code"], error["data"]) == (errors.BUSY, {"retryAfterSeconds": 7})
        assert not server.peer.cancelled


async def test_a_call_outlasts_its_timeout_while_the_runtime_is_suspended(autojump_clock):
    async with open_rig(server := FakeServer(call_timeout=5)) as rig:
        answered, unanswered = rig.call(server, "hold"), rig.call(server, "hold")
        await settle()
        autojump_clock.jump(30)
        await settle()  # The time limit is noticed before the answer is read.
        server.held[0].answer()
        await answered.result()
        assert (await unanswered.error()).code == errors.TIMED_OUT and unanswered.settled_at == 32


async def test_a_handshake_outlasts_its_timeout_while_the_runtime_is_suspended(autojump_clock):
    server, greetings = FakeServer(protocol="modern"), []
    server.handlers["server/discover"] = greetings.append
    async with open_rig(server) as rig:
        ticket = rig.call(server)
        await settle()
        autojump_clock.jump(100)
        await settle()
        server.discover(greetings[0])
        await ticket.result()


@pytest.mark.parametrize("change", ["removed", "replaced"])
async def test_drain_timeout_bounds_a_server_that_a_reload_retires(autojump_clock, change):
    async with open_rig(server := FakeServer(), limits={"drain_timeout": 15}) as rig:
        hung = rig.call(server, "hold")
        await settle()
        if change == "removed":
            del rig.servers["s"]
        server.entry["args"] = ["new"]
        await rig.reload()
        await trio.sleep(14)
        shown = [(each.name, each.state) for each in removed_statuses(rig.pool)]
        assert shown == [("s", "removed")] * (change == "removed")
        assert (await hung.error()).code == errors.INTERRUPTED and hung.settled_at == 15
        await settle()
        assert server.peers[0].released and not removed_statuses(rig.pool)


async def test_a_reload_keeps_the_links_that_results_gave(autojump_clock):
    async with open_rig(server := librarian("s"), librarian("other")) as rig:
        await linked(client := await join(rig, Era.LEGACY), server, "made://1")
        for sections in {}, {"permissions": {"deny": ["mcp__other"]}}:
            await rig.reload(**sections)
            answer = await client.ask("resources/read", uri="made://1")
            assert answer["result"]["contents"][0]["text"] == "s"


@pytest.mark.parametrize("era", Era)
async def test_a_subscription_outlives_a_refusal_after_a_reconnect(autojump_clock, caplog, era):
    def grant_nothing(asked):
        asked.params["notifications"].pop("resourceSubscriptions")
        handlers[method](asked)

    server = librarian("s", era)
    handlers = dict(server.handlers)
    method = "resources/subscribe" if era is Era.LEGACY else "subscriptions/listen"
    async with open_rig(server) as rig:
        await watch(await join(rig, Era.LEGACY), NOTE)
        server.handlers[method] = Asked.refuse if era is Era.LEGACY else grant_nothing
        server.watched = []
        server.peer.close()
        await trio.sleep(10)
        assert not server.watched and caplog.text.count("is tried again") == 1
        server.handlers = handlers
        await trio.sleep(60)
        assert server.watched == [NOTE]


async def test_a_subscription_outlives_a_replacement_that_fails_at_first(autojump_clock):
    async with open_rig(server := librarian("s")) as rig:
        await watch(client := await join(rig, Era.LEGACY), NOTE)
        server.entry["args"], server.dial_error = ["new"], Unreachable("not yet")
        await rig.reload()
        await trio.sleep(10)
        server.dial_error = None
        await trio.sleep(70)
        assert await updates(client, server) == [NOTE]

"""Sessions on several replicas, which run in this process on a real Valkey."""

import json
import time
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import pytest
import trio
import trio.testing
from hypothesis import given
from hypothesis import strategies as st

from actors.endpoint import actor
from actors.endpoint.http import responder
from actors.endpoint.sessions import ids
from actors.endpoint.sessions.shared import holder, keeper, marks, pacing
from actors.endpoint.sessions.shared.notifications import PAUSE
from actors.errors import BUSY
from tests.actors.rig import FakeServer, open_rig, settle, tool
from tests.actors.session_rig import LISTS, NOTE, UPDATED, Session, http_of
from tests.actors.test_relay import FORM, YES, librarian
from tests.actors.test_saved_sessions import CLIENTS, A, B, declared
from transports.jsonrpc import Request, pack
from transports.protocol import CLIENT_CAPABILITIES, LOG_LEVEL, Era

from .members import SECRET, until, until_up


@pytest.fixture
def replica(valkey):
    """Opens a replica with a server of its own, as `rig.server`."""

    @asynccontextmanager
    async def open_replica(make_server=FakeServer, secret=SECRET, **sections):
        cluster = {"store": valkey.url, "secret": secret}
        async with open_rig(server := make_server("s"), cluster=cluster, **sections) as rig:
            rig.server, rig.valkey = server, rig.actors.cluster.valkey
            await rig.listed()
            await trio.testing.wait_all_tasks_blocked(0.11)  # The first lists are announced.
            yield rig

    return open_replica


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """A busy machine must not look like a replica that has gone."""
    monkeypatch.setattr(holder, "_HAND_OVER_WAIT", 60)
    monkeypatch.setattr(holder, "RESTORE_WAIT", 60)


@pytest.fixture
def clock():
    return trio.testing.MockClock(rate=1)


@asynccontextmanager
async def several(replica, count, *args, **sections):
    async with AsyncExitStack() as stack:
        yield [await stack.enter_async_context(replica(*args, **sections)) for _ in range(count)]


async def eventually(probe, expected):
    with trio.fail_after(60):
        while await probe() != expected:
            await trio.sleep(0.01)


async def until_ended(session, *rigs):
    for rig in rigs:
        await eventually(partial(session.ping, rig), 404)


async def until_store_is_read(one, two, **headers):
    """A replica takes up another's session only after that."""
    for opens, serves in (one, two), (two, one):
        assert await (await Session.open(opens, **headers)).ping(serves) == 200


async def stop(valkey, *rigs):
    valkey.stop()
    await until(lambda: all(each.valkey.problem for each in rigs))


async def start(valkey, *rigs):
    valkey.start()
    await until_up(*rigs)


async def level_at(session, rig):
    return (await declared(session, rig, rig.server))[LOG_LEVEL]


async def test_any_replica_serves_a_session_with_no_store_command(replica, clock):
    async with several(replica, 2, clients=CLIENTS) as (one, two):
        await until_store_is_read(one, two, **B)
        before = one.valkey.commands, two.valkey.commands
        session = await Session.open(one, {"capabilities": {"sampling": {}}}, **A)
        assert await session.ping(two, **B) == 404
        assert (await declared(session, two, two.server))[CLIENT_CAPABILITIES] == {"sampling": {}}
        assert (one.valkey.commands, two.valkey.commands) == before


async def test_an_old_secret_opens_ids_while_it_is_listed(replica, clock):
    async with replica() as old:
        session = await Session.open(old)
    async with replica(secret=["n" * 32, SECRET]) as both, replica(secret="n" * 32) as new:
        assert [await session.ping(each) for each in (both, new)] == [200, 404]
        assert await (await Session.open(both)).ping(new) == 200


async def test_a_replica_lets_go_of_idle_sessions_and_only_the_id_expires(
    replica, clock, monkeypatch
):
    async with replica(limits={"sessions": 1}) as rig:
        first, _ = await Session.open(rig), await Session.open(rig)
        assert await first.ping(rig) == 200
        later = time.time() + ids.LIFETIME
        monkeypatch.setattr(time, "time", lambda: later)
        clock.jump(5)
        await until_ended(first, rig)


async def test_an_ending_reaches_all_and_outlasts_an_empty_store(replica, clock, valkey):
    async with several(replica, 2, clients=CLIENTS) as (one, two):
        deleted, kept = [await Session.open(one, **A) for _ in range(2)]
        revoked = await Session.open(one, **B)
        stream = await deleted.stream(two)
        assert (await deleted.delete(one)).status == 200
        assert await stream.next() is None
        await stop(valkey, one, two)
        refusal = await kept.delete(two)
        assert refusal.status == 503 and "store" in refusal.json["error"]["message"]
        await one.reload(clients={"a": CLIENTS["a"]})
        await start(valkey, one, two)
        await until_ended(revoked, two)
        await until(lambda: valkey.cli("zcard", one.valkey.key("sessions/marks")) == "2")
        async with replica(clients=CLIENTS) as late:
            assert [await each.ping(late) for each in (deleted, revoked, kept)] == [404, 404, 200]
    assert all(int(valkey.cli("ttl", key)) > 0 for key in valkey.cli("keys", "*").split())


@pytest.mark.parametrize("cause", ["cut off", "frozen"])
async def test_a_replica_that_missed_an_ending_reads_it_later(replica, clock, valkey, cause):
    async with several(replica, 2) as (one, two):
        session = await Session.open(two)
        handlers, two.actors.cluster.bus._handlers = two.actors.cluster.bus._handlers, {}
        await session.delete(one)
        assert await session.ping(two) == 200
        if cause == "frozen":
            await trio.testing.wait_all_tasks_blocked(0.01)
            clock.jump(60)
        else:
            valkey.cli("client", "kill", "type", "pubsub")
        await until_ended(session, two)
        two.actors.cluster.bus._handlers = handlers


async def test_a_flood_of_endings_revives_no_session_and_ends_none_that_is_held(
    replica, clock, valkey, monkeypatch
):
    monkeypatch.setattr(marks, "MAX_MARKS_OF_PERSON", 3)
    async with replica() as rig:
        held, *ended = [await Session.open(rig) for _ in range(12)]
        for session in ended:
            await session.delete(rig)
        await until(lambda: valkey.cli("zcard", rig.valkey.key("sessions/marks")) == "4")
        async with replica() as late:
            await eventually(partial(held.ping, late), 200)
            assert {await each.ping(late) for each in ended} == {404}
            await held.delete(rig)
            await until_ended(held, rig, late)


@given(st.lists(st.tuples(st.integers(0, 40), st.sampled_from("abc"), st.booleans())))
def test_marks_are_bounded_and_never_forget_an_ending(added):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(marks, "MAX_MARKS_OF_PERSON", 3)
        patch.setattr(marks, "MAX_MARKS", 7)
        table = marks.SessionMarks()
        for number, person, ends in added:
            table.add(marks.mark_name(f"{number:02}", person, "ended" if ends else "level"), "")
    counted = [name.split("/")[1] for name in table.values if not name.endswith("floor")]
    assert len(counted) <= 7 and all(counted.count(each) <= 3 for each in "abc")
    for key, person in ((f"{number:02}", person) for number, person, ends in added if ends):
        assert table.has_ended(key, person) or table.is_under_floor(key, person)
    table.expire("99")
    assert not table.values


async def test_a_cancellation_finds_its_call_and_a_flood_of_them_is_batched(replica, clock):
    async with several(replica, 2) as (one, two), trio.open_nursery() as nursery:
        session, other = [await Session.open(one, {"protocolVersion": "2025-03-26"}) for _ in "ab"]
        call = {"id": "x" * 999, "method": "tools/call", "params": {"name": "mcp__s__hold"}}
        for count, each in enumerate((other, session), 1):
            nursery.start_soon(each.post, one, call)
            await until(lambda count=count: len(one.server.held) == count)
        await until_store_is_read(one, two)
        before, began = two.valkey.commands, trio.current_time()
        cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled"}
        flood = [cancel | {"params": {"requestId": id}} for id in (*range(900), call["id"])]
        await session.send(two, "POST", json.dumps(flood))
        await until(lambda: one.server.peer.cancelled)
        assert one.server.peer.cancelled == [one.server.held[1].id]
        assert two.valkey.commands - before <= 2 + (trio.current_time() - began) / PAUSE
        nursery.cancel_scope.cancel()


async def test_the_log_level_holds_on_every_replica(replica, clock, valkey):
    async with several(replica, 2) as (one, two):
        session = await Session.open(one)
        for rig, level in (one, "debug"), (two, "error"):
            assert "result" in await session.ask(rig, "logging/setLevel", level=level)
        await eventually(partial(level_at, session, one), "error")
        async with replica() as late:
            assert await level_at(session, late) == "error"
        await stop(valkey, one, two)
        assert (await session.ask(one, "logging/setLevel", level="info"))["error"]["code"] == BUSY
        assert await level_at(session, one) == "error"


async def test_one_persons_use_of_the_store_is_paced(autojump_clock):
    paced = pacing.StorePacing()
    for _ in range(pacing.BURST + pacing.PER_SECOND):
        await paced.wait("greedy")
        paced.expire()
    await paced.wait("modest")
    assert trio.current_time() == pytest.approx(1)


async def test_past_the_pace_a_delete_is_refused_and_a_stream_is_closed(
    replica, clock, monkeypatch
):
    monkeypatch.setattr(pacing, "MAX_WAITING", 0)
    async with replica() as rig:
        session = await Session.open(rig)
        assert "too many" in (await session.delete(rig)).body
        assert await (await session.stream(rig)).next() is None
        assert await session.ping(rig) == 200


async def update(stream, rig, uri=NOTE):
    """The next message must be this update, so nothing has come twice before it."""
    rig.server.peer.notify("resources/updated", uri=uri)
    message = await stream.next()
    assert (message["method"], message["params"]) == (UPDATED, {"uri": uri})


async def until_watched(rigs, *uris):
    await until(lambda: [set(each.server.watched) for each in rigs] == list(map(set, uris)))


async def test_subscriptions_follow_the_stream(replica, clock):
    async with several(replica, 3, librarian) as rigs:
        session = await Session.open(rigs[0])
        await session.ask(rigs[0], "resources/subscribe", uri=NOTE)
        rigs[0].server.peer.notify("resources/updated", uri=NOTE)
        await settle()
        first = await session.stream(rigs[1])
        assert await first.methods(1) == [UPDATED]  # It has waited for a stream.
        await session.ask(rigs[2], "resources/subscribe", uri="t://b")
        await update(first, rigs[1], "t://b")
        await until_watched(rigs, [], [NOTE, "t://b"], [])
        for rig in rigs:
            rig.server.change_tools([tool("new")])
        assert await first.methods(1) == ["notifications/tools/list_changed"]
        await trio.testing.wait_all_tasks_blocked(0.11)
        await session.ask(rigs[0], "resources/unsubscribe", uri="t://b")
        second = await session.stream(rigs[2])
        await update(second, rigs[2])
        assert await first.next() is None
        await until_watched(rigs, [], [], [NOTE])
        await update(second, rigs[2])
        rigs[2].server.handlers["resources/subscribe"] = lambda asked: asked.refuse(-5)
        assert (await session.ask(rigs[0], "resources/subscribe", uri="t://c"))["error"][
            "code"
        ] == -5
        assert "error" in await session.ask(rigs[0], "resources/subscribe", uri="t://" + "x" * 5000)
        await session.stream(rigs[0])
        await until_watched(rigs, [NOTE], [], [])


async def test_the_old_holder_unsubscribes_before_the_new_one_subscribes(replica, clock):
    async with several(replica, 2, librarian) as (old, new):
        session, at_old = await Session.open(old), []
        await session.ask(old, "resources/subscribe", uri=NOTE)

        def subscribe(asked):
            at_old.append([*old.server.watched])
            asked.answer()

        new.server.handlers["resources/subscribe"] = subscribe
        await session.stream(new)
        assert at_old == [[]]


async def test_a_subscription_holds_though_a_stream_opens_elsewhere_meanwhile(replica, clock):
    async with several(replica, 2, librarian) as (old, new):
        session, streams = await Session.open(old), []
        old.server.handlers["resources/subscribe"] = lambda asked: None
        old.server.handlers["resources/unsubscribe"] = lambda asked: asked.answer()

        async def open_stream():
            await until(lambda: old.server.asked("resources/subscribe"))
            streams.append(await session.stream(new))

        async with trio.open_nursery() as nursery:
            nursery.start_soon(open_stream)
            assert "error" not in await session.ask(old, "resources/subscribe", uri=NOTE)
        await update(streams[0], new)


async def test_a_reconnect_gets_the_subscriptions_of_a_replica_that_has_gone(
    replica, clock, monkeypatch
):
    monkeypatch.setattr(actor, "TICK", 0.2)
    async with replica(librarian) as stays:
        async with replica(librarian) as goes:
            session = await Session.open(goes)
            await session.stream(goes)
            await session.ask(stays, "resources/subscribe", uri=NOTE)
        stream = await session.stream(stays)
        assert await stream.methods(3) == LISTS
        await update(stream, stays)
        before = stays.valkey.commands
        monkeypatch.setattr(responder, "HEARTBEAT", 0)
        for _ in range(5):
            assert b"alive" in await stream.connection.receive_some()
        await update(stream, stays)
        assert stays.valkey.commands == before


async def test_streams_outlast_the_store_and_refill_it(replica, clock, valkey):
    async with several(replica, 2, librarian) as (one, two):
        stays, moves = [await Session.open(one) for _ in range(2)]
        await stays.ask(two, "resources/subscribe", uri=NOTE)
        await moves.ask(two, "resources/subscribe", uri="t://b")
        staying, left = await stays.stream(one), await moves.stream(one)
        await until_watched([one, two], [NOTE, "t://b"], [])
        await stop(valkey, one, two)
        assert (await stays.ask(two, "resources/subscribe", uri="t://c"))["error"]["code"] == BUSY
        await update(staying, one)
        await left.connection.aclose()
        await moves.stream(two)
        await start(valkey, one, two)
        await until_watched([one, two], [NOTE], ["t://b"])
        await update(staying, one)
        await stays.stream(two)
        await until_watched([one, two], [], [NOTE, "t://b"])


async def test_an_own_link_reaches_the_stream_and_hears_of_new_roots(replica, clock):
    isolated = partial(FakeServer, speaks=Era.LEGACY, isolation="client")
    async with several(replica, 2, isolated) as (home, other):
        capabilities = {"elicitation": {}, "roots": {"listChanged": True}}
        session = await Session.open(home, {"capabilities": capabilities})
        await session.ask(home, "tools/call", name="mcp__s__echo")
        (peer := home.server.peer).send(Request("early", "elicitation/create", pack(FORM)))
        await until(lambda: peer.answers)
        assert "no stream" in str(peer.answers["early"])
        stream = await session.stream(other)
        peer.notify("message", level="error", data="x")
        peer.send(Request("late", "elicitation/create", pack(FORM)))
        assert (await stream.next())["params"]["data"] == "x"
        await session.post(home, {"id": (await stream.next())["id"], "result": YES})
        await until(lambda: peer.answers.get("late") == YES)
        await session.notify(other, "roots/list_changed")
        await until(lambda: "notifications/roots/list_changed" in peer.notified)


def isolated_librarian(name):
    (server := librarian(name)).entry["isolation"] = "client"
    return server


async def test_a_subscription_on_an_own_link_stays_at_home_and_finds_a_new_one(
    replica, clock, monkeypatch
):
    monkeypatch.setattr(actor, "TICK", 0.2)
    async with replica(isolated_librarian) as stays:
        http_of(stays)
        async with replica(isolated_librarian) as home:
            session = await Session.open(home)
            stream = await session.stream(stays)
            for uri in NOTE, "t://b", "t://c":
                assert "result" in await session.ask(stays, "resources/subscribe", uri=uri)
            await session.ask(stays, "resources/unsubscribe", uri="t://c")
            await until_watched([home, stays], [NOTE, "t://b"], [])
            await update(stream, home)
        monkeypatch.setattr(keeper, "REMIND_HOMES_EVERY", 0)
        await until_watched([stays], [NOTE, "t://b"])
        stays.server.peer.notify("resources/updated", uri=NOTE)
        while (await stream.next())["method"] != UPDATED:
            pass


async def test_a_new_home_subscribes_before_its_first_call(replica, clock):
    async with replica(isolated_librarian) as stays:
        http_of(stays)
        async with replica(isolated_librarian) as home:
            session = await Session.open(home)
            await session.ask(home, "resources/subscribe", uri=NOTE)
        server = stays.server
        server.handlers["tools/call"] = lambda call: call.answer(content=[], seen=server.watched)
        answer = await session.ask(stays, "tools/call", name="mcp__s__app")
        assert answer["result"]["seen"] == [NOTE]

"""Floods from a server, and work that has to go in steps."""

import pytest
import trio
import trio.testing

from actors.catalog import validation
from actors.connection import subscribers, subscriptions
from actors.endpoint import notification_relay
from actors.endpoint.dispatcher import Dispatcher
from actors.endpoint.messages import LinkEnded
from actors.endpoint.subscriptions import Subscriptions
from actors.permissions import Policy
from transports.decoder import Batch, decode
from transports.jsonrpc import Request, encode, pack
from transports.lines import LineLink
from transports.outbox import Outbox
from transports.protocol import Era

from .http_rig import HttpClient
from .rig import OPENING, FakeServer, open_rig, settle, tool
from .test_relay import HOLD, hold, join, librarian
from .test_subscriptions import NOTE, listen, watch

FLOOD = 3 * notification_relay.BURST


class Turns(trio.abc.Instrument):
    """Records the most calls of `count` that came in one turn of the event loop."""

    def __init__(self):
        self.most = self.total = self._now = 0
        trio.lowlevel.add_instrument(self)

    def before_io_wait(self, timeout):
        self._now = 0

    def count(self):
        self._now, self.total = self._now + 1, self.total + 1
        self.most = max(self.most, self._now)

    def watch(self, monkeypatch, holder, name):
        real = getattr(holder, name)
        monkeypatch.setattr(holder, name, lambda *args: (self.count(), real(*args))[1])
        return self


@pytest.mark.parametrize("answered", [True, False])
async def test_of_a_flood_of_progress_the_latest_is_sent(autojump_clock, answered):
    async with open_rig(server := FakeServer()) as rig:
        id = await hold(client := await join(rig, Era.MODERN), meta={"progressToken": 1})
        for progress in range(FLOOD):
            server.held[0].progress(progress)
        if answered:
            server.held[0].answer()
        await trio.sleep(1)
        sent = [each["progress"] for each in client.notified("progress")]
        assert sent == [*range(notification_relay.BURST), FLOOD - 1]
        assert (client.heard[-1].get("id") == id) == answered


@pytest.mark.parametrize("in_call", [True, False])
async def test_a_flood_of_log_messages_is_dropped_with_a_count(autojump_clock, in_call):
    async with open_rig(server := FakeServer(speaks=Era.LEGACY, isolation="client")) as rig:
        await hold(client := await join(rig, Era.LEGACY))
        await trio.sleep(1)  # The call waits while the server may ask for its roots.
        if not in_call:
            server.held[0].answer()
        for _ in range(FLOOD):
            server.peer.notify("message", level="info", data="x")
        await trio.sleep(1)
        *passed, count = client.notified("message")
        assert len(passed) == notification_relay.BURST and count["level"] == "info"
        assert count["data"].startswith(f"{FLOOD - len(passed)} log messages were dropped")


async def test_on_a_link_notifications_leave_room_for_responses(autojump_clock):

    async with open_rig(server := FakeServer(speaks=Era.LEGACY)) as rig:
        ours, theirs = trio.testing.lockstep_stream_pair()
        rig.nursery.start_soon((outbox := Outbox(theirs)).run)
        rig.nursery.start_soon(rig.endpoint.serve_link, LineLink(theirs, outbox, decode))
        for message in (
            Request(1, "initialize", pack(OPENING)),
            Request(2, "tools/call", pack(HOLD)),
        ):
            await ours.send_all(encode(message) + b"\n")
        await trio.sleep(1)
        for _ in range(100):
            server.peer.notify("message", level="info", data="x" * 100_000)
        await settle()
        assert 200_000 < outbox.backlog < 500_000


async def test_a_flood_is_read_no_faster_than_its_connection_handles_it(autojump_clock):
    async with open_rig(server := FakeServer()) as rig:
        await rig.listed()
        for _ in range(5000):
            server.peer.notify("nothing")
        depths = []
        for _ in range(100):
            depths.append(rig.pool["s"].mailbox.depth)
            await trio.lowlevel.checkpoint()
        assert 0 < max(depths) <= 128


async def test_a_cancellation_reaches_a_server_that_is_behind_in_reading(
    autojump_clock, monkeypatch
):
    async with open_rig(server := FakeServer()) as rig:
        id = await hold(client := await join(rig, Era.MODERN))
        monkeypatch.setattr(type(client.link), "congested", True)
        client.cancel(id)
        await settle()
        assert server.peer.cancelled == [server.held[0].id]


async def test_updates_are_merged_and_delivered_in_steps(autojump_clock, monkeypatch):
    turns = Turns().watch(monkeypatch, Subscriptions, "_updated")
    async with open_rig(server := librarian("s")) as rig:
        for client in (clients := [await join(rig, Era.LEGACY) for _ in range(200)]):
            await watch(client, NOTE)
        for _ in range(1000):
            server.peer.notify("resources/updated", uri=NOTE)
        await settle()
        assert all(1 <= len(each.notified("resources/updated")) < 20 for each in clients)
        assert turns.most < len(clients)


async def test_updates_of_endless_parts_are_merged_into_the_whole(autojump_clock, monkeypatch):
    monkeypatch.setattr(subscribers, "MAX_PENDING", 10)
    async with open_rig(server := librarian("s")) as rig:
        await watch(client := await join(rig, Era.LEGACY), NOTE)
        for number in range(100):
            server.peer.notify("resources/updated", uri=f"{NOTE}/{number}")
        await settle()
        uris = [each["uri"] for each in client.notified("resources/updated")]
        assert uris == [*(f"{NOTE}/{number}" for number in range(11)), NOTE]


async def test_one_more_subscription_resends_only_its_own_streams(autojump_clock):
    async with open_rig(server := librarian("s", Era.MODERN)) as rig:
        client, uris = await join(rig, Era.MODERN), [f"t://{n}" for n in range(1000)]
        await listen(client, *uris)
        (acknowledged,) = client.notified("subscriptions/acknowledged")
        assert acknowledged["notifications"]["resourceSubscriptions"] == uris
        earlier = len(server.asked("subscriptions/listen"))
        await listen(client, NOTE)
        assert len(server.asked("subscriptions/listen")) == earlier + 1
        assert len(server.watched) <= subscriptions.URIS_PER_STREAM


async def test_a_legacy_server_is_asked_for_a_few_subscriptions_at_a_time(autojump_clock):
    server, asked = librarian("s"), []
    server.handlers["resources/subscribe"] = asked.append
    async with open_rig(server) as rig:
        await listen(await join(rig, Era.MODERN), *(f"t://{n}" for n in range(100)))
        assert len(asked) == subscriptions.MAX_ASKING
        for each in asked:
            each.answer()
            await settle()
        assert len(asked) == 100


async def test_a_long_list_is_validated_in_steps_and_only_where_it_changed(
    autojump_clock, monkeypatch
):
    turns = Turns().watch(monkeypatch, validation, "repair_tool")
    async with open_rig(server := FakeServer(tools=[tool(f"t{n}") for n in range(2000)])) as rig:
        await rig.listed()
        server.change_tools([*server.tools, tool("new")])
        await trio.sleep(1)
        assert "new" in rig.originals(server) and turns.total == 2001 and turns.most < 100


async def test_equal_rules_are_tried_once_in_steps_and_only_on_what_changed(
    autojump_clock, monkeypatch
):
    async def list_for_all():
        for name in clients:
            await http.post_modern("tools/list", {}, authorization=f"Bearer {name * 16}")

    big, small = FakeServer("big", tools=[tool(f"t{n}") for n in range(1000)]), FakeServer()
    clients = {name: {"token": name * 16} for name in "abc"}
    async with open_rig(big, small, clients=clients, permissions={"deny": ["mcp__s__hold"]}) as rig:
        await rig.listed()
        http, turns = HttpClient(rig), Turns().watch(monkeypatch, Policy, "tool_rules")
        assert "result" in await rig.client().ask("tools/call", name="mcp__s__echo")
        assert turns.total == 1
        await list_for_all()
        assert turns.total == 1 + 1002 and turns.most < 100
        small.change_tools([tool("other")])
        await rig.reload()
        await trio.sleep(1)
        await list_for_all()
        assert turns.total == 1 + 1002 + 1


async def test_a_batch_is_begun_in_steps_and_ends_with_its_client(autojump_clock, monkeypatch):
    async with open_rig(server := FakeServer()) as rig:
        client = await join(rig, Era.LEGACY, version="2025-03-26")
        turns = Turns().watch(monkeypatch, Dispatcher, "begin")
        client.link.deliver(Batch([Request(id, "tools/call", pack(HOLD)) for id in range(1000)]))
        while turns.total < 100:
            await trio.lowlevel.checkpoint()
        await rig.endpoint.flush()
        rig.endpoint.mailbox.post(LinkEnded(client.link._peer))
        await settle()
        assert turns.most < 50 and len(server.peer.cancelled) == len(server.held) < 1000


async def test_a_flood_of_wrong_names_gets_few_suggestions(autojump_clock):
    async with open_rig(FakeServer()) as rig:
        client = await join(rig, Era.MODERN)
        answers = [str(await client.ask("tools/call", name="mcp__s__ecko")) for _ in range(50)]
        assert "Did you mean" in answers[0] and "Did you mean" not in answers[-1]


async def test_big_progress_is_not_kept_for_later(autojump_clock):
    async with open_rig(server := FakeServer()) as rig:
        await hold(client := await join(rig, Era.MODERN), meta={"progressToken": 1})
        for progress in range(notification_relay.BURST):
            server.held[0].progress(progress)
        token = server.held[0].params["_meta"]["progressToken"]
        server.peer.notify("progress", progressToken=token, progress=5000, message="x" * 10_000)
        await trio.sleep(1)
        assert len(client.notified("progress")) == notification_relay.BURST


async def test_a_servers_pings_are_answered_only_so_fast_and_so_long(autojump_clock):
    async with open_rig(server := FakeServer(speaks=Era.LEGACY)) as rig:
        await rig.listed()
        for id in "x" * 2000, *range(3000):
            server.peer.send(Request(id, "ping", {}))
        await settle()
        assert list(server.peer.answers) == list(range(1000))

"""Streams between replicas: on a bus whose faults a test chooses, and on a real Valkey."""

import os
from contextlib import asynccontextmanager, suppress

import pytest
import trio
import trio.testing

from actors.endpoint.replicas.opening import MAX_OPENING, StreamOpener
from actors.kernel import background
from transports.cluster.interface import StoreUnavailable
from transports.cluster.pair import GONE_AFTER, MAX_MESSAGE, PAIR_WINDOW, TICK, ReplicaGone
from transports.cluster.stream import STREAM_WINDOW, FrameKind
from transports.cluster.streams import ReplicaStreams

from .members import member

settle = trio.testing.wait_all_tasks_blocked


class FaultyBus:
    def __init__(self, name, others):
        self.name, self.others = name, others
        others[name] = self
        self.handler = None
        self.is_subscribed = True
        self.unread = None  # A list, while it is frozen.
        self.to_lose = 0  # How many of the messages that it sends next.
        self.store_delay = 0  # Before a send fails.
        self.sent = []

    async def send(self, replica, topic, payload):
        await trio.sleep(self.store_delay)
        if self.store_delay:
            raise StoreUnavailable("it is slow")
        if self.unread is not None:
            await trio.sleep_forever()
        self.sent.append(payload)
        if not (other := self.others[replica]).is_subscribed:
            return False
        if self.to_lose:
            self.to_lose -= 1
        elif other.unread is not None:
            other.unread.append(payload)
        else:
            other.handler(self.name, payload)
        return True

    def listen(self, topic, handler):
        self.handler = handler
        return lambda: None

    def when_connected(self, handler):
        return lambda: None


@asynccontextmanager
async def running(*buses):
    async with background() as nursery:
        for streams in (all_streams := list(map(ReplicaStreams, buses))):
            nursery.start_soon(streams.run)
        await settle()
        yield all_streams


@pytest.fixture
def buses():
    others = {}
    return FaultyBus("a", others), FaultyBus("b", others)


async def read_all(stream):
    return b"".join([piece async for piece in stream])


async def send_and_close(stream, data):
    with suppress(trio.BrokenResourceError):
        await stream.send_all(data)
    await stream.aclose()


async def test_big_streams_cross_a_real_store_whole(valkey):
    data = [os.urandom(3 << 20) for _ in range(4)]
    async with (
        member(valkey.url) as one,
        member(valkey.url) as two,
        running(one.bus, two.bus) as (a, b),
        background() as nursery,
    ):
        ends = []
        for each in data:
            nursery.start_soon(send_and_close, await a.open(two.replica), each)
            ends.append(await b.accept())
        assert [await read_all(each) for each in ends] == data
        nursery.start_soon(send_and_close, await a.open(one.replica), b"to itself")
        assert await read_all(await a.accept()) == b"to itself"


async def test_a_writer_waits_for_its_reader(autojump_clock, buses):
    async with running(*buses) as (a, b), background() as nursery:
        nursery.start_soon(send_and_close, await a.open("b"), bytes(4 * STREAM_WINDOW))
        await trio.sleep(60)
        assert STREAM_WINDOW < sum(map(len, buses[0].sent)) < STREAM_WINDOW + 4096
        assert len(await read_all(await b.accept())) == 4 * STREAM_WINDOW


async def test_many_streams_together_leave_little_unread_in_the_store(autojump_clock, buses):
    async with running(*buses) as (a, _):
        streams = [await a.open("b") for _ in range(40)]
        buses[1].unread = unread = []
        for stream in streams:
            await stream.send_all(bytes(STREAM_WINDOW))
        await trio.sleep(1)
        assert PAIR_WINDOW <= sum(map(len, unread)) + 4096 <= PAIR_WINDOW + 2 * MAX_MESSAGE
        assert max(map(len, unread)) <= MAX_MESSAGE


@pytest.mark.parametrize("is_last", [False, True])
async def test_a_lost_piece_breaks_both_ends(autojump_clock, buses, is_last):
    async with running(*buses) as (a, b):
        ours, theirs = await a.open("b"), await b.accept()
        for piece, to_lose in (b"first", 0), (b"lost", 1), *[(b"later", 0)] * (not is_last):
            buses[0].to_lose = to_lose
            await ours.send_all(piece)
            await settle()
        with trio.fail_after(2):
            assert await theirs.receive_some() == b"first"
            for end in theirs, ours:
                with pytest.raises(trio.BrokenResourceError):
                    await end.receive_some()
        await send_and_close(await a.open("b"), b"again")
        assert await read_all(await b.accept()) == b"again"


@pytest.mark.parametrize("loser", [0, 1])
async def test_a_lost_opening_is_repeated(autojump_clock, buses, loser):
    async with running(*buses) as (a, b):
        buses[loser].to_lose = 1
        await send_and_close(await a.open("b"), b"once")
        assert await read_all(await b.accept()) == b"once"


async def test_a_reset_differs_from_a_close(autojump_clock, buses):
    async with running(*buses) as (a, b):
        for kind in FrameKind.CLOSE, FrameKind.RESET:
            (await a.open("b")).close(kind)
            await settle()
            assert ((await b.accept()).problem is None) == (kind is FrameKind.CLOSE)


async def test_idle_streams_share_their_signs_of_life(autojump_clock, buses):
    async with running(*buses) as (a, _):
        streams = [await a.open("b") for _ in range(50)]
        buses[0].sent.clear()
        await trio.sleep(60)
        assert len(buses[0].sent) <= 60 / TICK
        assert not any(each.problem for each in streams)
        for stream in streams:
            stream.close()
        await settle()
        buses[0].sent.clear()
        await trio.sleep(3600)
        assert not buses[0].sent
        await a.open("b")  # Each side has forgotten the other by now.


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("was_open", [False, True])
async def test_a_replica_that_has_gone_is_noticed(autojump_clock, buses, is_frozen, was_open):
    async with running(*buses) as (a, _):
        stream = await a.open("b") if was_open else None
        buses[1].unread, buses[1].is_subscribed = [], is_frozen
        with trio.fail_after(4), pytest.raises((ReplicaGone, trio.BrokenResourceError)) as caught:
            await (stream.receive_some() if stream else a.open("b"))
        assert (caught.value.__cause__ or caught.value).is_subscribed == is_frozen
        if not is_frozen:  # That is remembered.
            await settle()
            with trio.fail_after(0.01), pytest.raises(ReplicaGone):
                await a.open("b")


async def test_a_replica_that_subscribes_late_has_not_gone(autojump_clock, buses):
    async with running(*buses) as (a, b), background() as nursery:
        earlier, theirs = await a.open("b"), await b.accept()
        buses[1].is_subscribed = False
        nursery.start_soon(send_and_close, earlier, b"kept")

        async def subscribe():
            await trio.sleep((GONE_AFTER - 2) * TICK)
            buses[1].is_subscribed = True

        nursery.start_soon(subscribe)
        await a.open("b")
        assert await read_all(theirs) == b"kept"


async def test_a_slow_store_is_not_held_against_the_other_replica(autojump_clock, buses):
    async with running(*buses) as (a, _):
        stream = await a.open("b")
        for bus in buses:
            bus.store_delay = 10
        with pytest.raises(trio.BrokenResourceError):
            await stream.receive_some()
        assert isinstance(stream.problem, StoreUnavailable)


async def test_an_opener_learns_that_the_other_replica_is_stopping(autojump_clock, buses):
    async with running(*buses) as (a, b):
        assert not (await a.open("b")).peer_is_stopping
        b.is_stopping = True
        assert (await a.open("b")).peer_is_stopping


async def test_a_stream_that_is_opened_during_the_stop_is_refused(autojump_clock, buses):
    async def open_after(steps):
        for _ in range(steps):
            await trio.lowlevel.checkpoint()
        with pytest.raises(ConnectionError, match="stopped"):
            await streams.open(str(steps))

    for _ in range(20):  # Tasks that are due together run in any order.
        async with trio.open_nursery() as nursery, running(buses[0]) as (streams,):
            buses[0].unread = []
            await settle()
            for steps in range(4):
                nursery.start_soon(open_after, steps)


async def test_a_persons_flood_of_streams_waits_behind_another_persons(autojump_clock, buses):
    opened = []

    async def open_for(person):
        await opener.open("b", person)
        opened.append(person)

    async with running(*buses) as (a, _), trio.open_nursery() as nursery:
        opener, buses[1].is_subscribed = StreamOpener(a), False
        for person in ["greedy"] * 10 * MAX_OPENING + ["polite"]:
            nursery.start_soon(open_for, person)
            await settle()
        buses[1].is_subscribed = True
    assert opened.index("polite") <= MAX_OPENING


async def test_all_who_wait_for_a_turn_learn_at_once_that_a_replica_has_gone(autojump_clock, buses):
    async def fail_to_open():
        with pytest.raises(ReplicaGone, match="has gone"):
            await opener.open("b", "greedy")

    async with running(*buses) as (a, _), trio.open_nursery() as nursery:
        opener, buses[1].is_subscribed = StreamOpener(a), False
        for _ in range(10 * MAX_OPENING):
            nursery.start_soon(fail_to_open)
    assert trio.current_time() == pytest.approx(GONE_AFTER * TICK)

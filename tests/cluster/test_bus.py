import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from transports.cluster import bus
from transports.cluster.replays import MAX_AGE, WINDOW, ReplayWindows

from .members import inbox, member


@pytest.fixture
def published(monkeypatch):
    """The (channel, text) of each message, as someone who watches the store sees them."""
    seen, publish = [], bus.publish

    async def watching(client, channel, text):
        seen.append((channel, text))
        return await publish(client, channel, text)

    monkeypatch.setattr(bus, "publish", watching)
    return seen


async def test_messages_reach_whom_they_are_for(valkey):
    async with member(valkey.url) as a, member(valkey.url) as b, member(valkey.url) as c:
        at_a, at_b, at_c = map(inbox, (a, b, c))
        assert await a.bus.send(b.replica, "topic", b"for b")
        assert await a.bus.send(b.replica, "of a later release", b"")
        assert not await a.bus.send("0" * 8, "topic", b"for nobody")
        await a.bus.broadcast("topic", b"for all")
        await c.bus.send(a.replica, "topic", b"for a")
        assert [(await at_b.receive())[1] for _ in range(2)] == [b"for b", b"for all"]
        assert await at_c.receive() == (a.replica, b"for all")
        assert await at_a.receive() == (c.replica, b"for a")


async def test_another_database_or_prefix_is_another_cluster(valkey):
    async with member(valkey.url) as a:
        for other in member(f"{valkey.url}/1"), member(valkey.url, prefix="other"):
            async with other as b:
                assert not await a.bus.send(b.replica, "topic", b"")


async def test_a_message_cannot_be_read_repeated_or_redirected(valkey, published):
    async with member(valkey.url) as a, member(valkey.url) as b:
        at_a, at_b = inbox(a), inbox(b)
        await a.bus.send(b.replica, "topic", b"a-bearer-token")
        [(channel, text)] = published
        assert b"bearer" not in text
        for to in channel, a.valkey.channel(a.replica):
            await a.valkey.run(lambda client, to=to: client.publish(to, text))
        for each in a, b:
            await a.bus.send(each.replica, "topic", b"last")
        assert [(await at_b.receive())[1] for _ in range(2)] == [b"a-bearer-token", b"last"]
        assert (await at_a.receive())[1] == b"last"


async def test_a_late_message_is_dropped_and_the_log_says_why(valkey, monkeypatch, caplog):
    async with member(valkey.url) as a, member(valkey.url) as b:
        at_b, times = inbox(b), iter([time.time() - MAX_AGE - 1])
        clock = type("Clock", (), {"time": staticmethod(lambda: next(times, time.time()))})
        monkeypatch.setattr(bus, "time", clock)
        for payload in b"late", b"prompt":
            await a.bus.send(b.replica, "topic", payload)
        assert (await at_b.receive())[1] == b"prompt"
    assert "the clocks differ" in caplog.text


async def test_a_faulty_handler_costs_the_others_nothing(valkey):
    async with member(valkey.url) as a:
        stop = a.bus.listen("topic", lambda *_: 1 / 0)
        at_a = inbox(a)
        await a.bus.send(a.replica, "topic", b"1")
        assert (await at_a.receive())[1] == b"1"
        stop()


@given(st.lists(st.integers(0, 50) | st.integers(WINDOW - 50, WINDOW + 50) | st.just(1 << 60)))
def test_a_number_is_new_once_unless_it_is_far_behind(numbers):
    windows, seen = ReplayWindows(), set()
    for number in numbers:
        is_new = number not in seen and max(seen, default=0) - number < WINDOW
        assert windows.is_new("a", number, 0) == is_new
        seen.add(number)


def test_a_sender_is_forgotten_only_once_its_messages_are_too_old():
    windows = ReplayWindows()
    windows.is_new("a", 0, now=0)
    windows.is_new("b", 0, now=2 * MAX_AGE)
    assert not windows.is_new("a", 0, now=2 * MAX_AGE)
    windows.is_new("c", 0, now=2 * MAX_AGE + 1)
    assert windows.is_new("a", 0, now=2 * MAX_AGE + 1)

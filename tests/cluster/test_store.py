import logging

import pytest
import trio

from transports.cluster.interface import StoreUnavailable, Undecryptable
from transports.cluster.turns import MAX_IN_PROGRESS

from .members import SECRET, member, until, until_up

NEW = "n" * 32


async def test_compare_and_set_changes_only_the_expected_value(valkey):
    async with member(valkey.url) as cluster:
        store = cluster.store
        assert not await store.compare_and_set("k", b"a", b"b", None)
        assert await store.compare_and_set("k", None, b"", 60)
        assert not await store.compare_and_set("k", None, b"b", None)
        assert 0 < int(valkey.cli("ttl", "test:1:k")) <= 60
        assert await store.compare_and_set("k", b"", b"b", None)
        assert (await store.get("k"), valkey.cli("ttl", "test:1:k")) == (b"b", "-1")
        assert await store.compare_and_set("k", b"b", b"c", 600)
        assert 60 < int(valkey.cli("ttl", "test:1:k")) <= 600
        assert not await store.compare_and_set("k", b"b", None, None)
        assert await store.compare_and_set("k", b"c", None, None)
        assert await store.get("k") is None


async def test_one_of_many_writers_wins(valkey):
    winners = []

    async def write(value):
        if await cluster.store.compare_and_set("k", b"old", value, None):
            winners.append(value)

    async with member(valkey.url) as cluster:
        await cluster.store.set("k", b"old", None)
        async with trio.open_nursery() as nursery:
            for number in range(20):
                nursery.start_soon(write, b"%d" % number)
        assert winners == [await cluster.store.get("k")]


async def test_a_value_is_encrypted_and_opens_only_under_its_own_key(valkey):
    async with member(valkey.url) as cluster:
        await cluster.store.set("mine", b"a-refresh-token", None)
        assert "refresh" not in valkey.cli("get", "test:1:mine")
        valkey.cli("copy", "test:1:mine", "test:1:moved")
        valkey.cli("set", "test:1:short", "x")
        for key in "moved", "short":
            with pytest.raises(Undecryptable, match=r"cluster\.secret"):
                await cluster.store.get(key)


async def test_the_first_secret_seals_and_any_opens(valkey):
    async with (
        member(valkey.url) as old,
        member(valkey.url, [NEW, SECRET]) as both,
        member(valkey.url, [NEW]) as new,
    ):
        await old.store.set("k", b"1", None)
        with pytest.raises(Undecryptable):
            await new.store.get("k")
        assert await both.store.compare_and_set("k", b"1", b"2", None)
        assert await new.store.get("k") == b"2"
        signature = old.keys.sign("id", b"x")
        assert both.keys.verify("id", b"x", signature)
        assert not new.keys.verify("id", b"x", signature)
        assert not old.keys.verify("state", b"x", signature)
        assert new.keys.verify("id", b"x", both.keys.sign("id", b"x"))


async def test_keys_are_listed_by_a_literal_prefix(valkey):
    async with member(valkey.url) as cluster, member(valkey.url, prefix="other") as other:
        for key in "a*/1", "a*/2", "ab/1":
            await cluster.store.set(key, b"", None)
        await other.store.set("a*/3", b"", None)
        assert await cluster.store.keys("a*/") == ["a*/1", "a*/2"]


async def test_it_opens_while_the_store_is_down_and_recovers(valkey, caplog):
    valkey.stop()
    async with member(valkey.url) as cluster:
        with pytest.raises(StoreUnavailable, match=r"^connection refused$"):
            await cluster.store.get("k")
        connects = []
        cluster.bus.when_connected(lambda: connects.append(cluster.valkey.problem))
        for _ in range(2):
            valkey.start()
            await until_up(cluster)
            assert await cluster.store.compare_and_set("k", None, b"", None)
            valkey.stop()
            await until(lambda: cluster.valkey.problem)
        assert connects == [None, None]
    assert all(each.levelno <= logging.WARNING and not each.exc_info for each in caplog.records)


async def test_a_frozen_store_is_given_up_on_and_then_not_asked(valkey):
    async with member(valkey.url) as cluster, member(valkey.url) as idle:
        valkey.freeze()
        for _ in range(2):
            with pytest.raises(StoreUnavailable, match="does not answer in time"):
                await cluster.store.get("k")
            assert cluster.valkey.commands == 1
        await until(lambda: idle.valkey.problem)
        valkey.thaw()
        await until_up(cluster, idle)
        assert await cluster.store.get("k") is None


async def test_a_refused_command_leaves_the_connection_up(valkey):
    async with member(valkey.url) as cluster:
        valkey.cli("config", "set", "maxmemory", 1)
        with pytest.raises(StoreUnavailable, match="maxmemory"):
            await cluster.store.set("k", b"", None)
        assert await cluster.store.get("k") is None


async def test_a_caller_who_gives_up_does_not_take_the_connection_down(valkey):
    async with member(valkey.url) as cluster:
        valkey.freeze()
        with trio.move_on_after(0.1) as scope:  # The first command has to open a connection.
            await cluster.store.get("k")
        valkey.thaw()
        assert scope.cancelled_caught and cluster.valkey.problem is None
        assert await cluster.store.get("k") is None


async def test_a_pause_of_this_process_is_not_blamed_on_the_store(valkey, mock_clock):
    async def pause(client):
        reply = client.get("k")
        mock_clock.jump(60)
        return await reply

    mock_clock.rate = 1
    async with member(valkey.url) as cluster:
        assert await cluster.valkey.run(pause) is None
        assert cluster.valkey.problem is None


async def test_waiting_behind_other_commands_does_not_count_as_the_stores_time(valkey):
    in_progress = []

    async def command(client):
        in_progress.append(None)
        assert len(in_progress) <= MAX_IN_PROGRESS
        await client.ping()
        in_progress.pop()

    async with member(valkey.url) as cluster, trio.open_nursery() as nursery:
        for _ in range(10 * MAX_IN_PROGRESS):
            nursery.start_soon(cluster.valkey.run, command)

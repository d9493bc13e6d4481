"""Rate limits that count the calls of all replicas."""

from contextlib import asynccontextmanager

import pytest
import trio

from actors.endpoint import shared_rate_limits
from actors.endpoint.rate_limits import RateBuckets, RateLimit
from actors.endpoint.shared_rate_limits import SharedBuckets
from actors.errors import BUSY
from actors.principal import Principal

from .members import member, until, until_up

ANN, BOB = (Principal("staff", "issuer", name) for name in ("ann@example.com", "bob"))


def limit(calls, seconds=6000, is_shared=False):
    return RateLimit(tools=None, calls=calls, seconds=seconds, is_shared=is_shared)


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """A busy machine must not look like a slow store."""
    monkeypatch.setattr(shared_rate_limits, "PATIENCE", 60)


@asynccontextmanager
async def two_replicas(valkey):
    async with member(valkey.url) as a, member(valkey.url) as b:
        yield [SharedBuckets(each.valkey, RateBuckets()) for each in (a, b)], (a, b)


async def passes(buckets, limits, principal=ANN, calls=10):
    """How many of some calls pass, which are made at once and take turns at the replicas."""
    outcomes = []

    async def call(replica):
        outcomes.append(await replica.take(limits, principal))

    async with trio.open_nursery() as nursery:
        for number in range(calls):
            nursery.start_soon(call, buckets[number % len(buckets)])
    return outcomes.count(None)


async def test_each_person_has_one_bucket_in_all_replicas(valkey):
    async with two_replicas(valkey) as (buckets, _):
        assert [await passes(buckets, [limit(3)], each) for each in (ANN, BOB, ANN)] == [3, 3, 0]
        assert (await buckets[0].take([limit(3)], ANN)).retry_after == pytest.approx(2000, abs=60)
    keys = valkey.cli("keys", "*").split()
    assert len(keys) == 2 and "ann" not in "".join(keys)
    assert all(5900 < int(valkey.cli("ttl", key)) <= 6001 for key in keys)


async def test_a_call_that_one_limit_refuses_spends_nothing_of_another(valkey):
    limits = [limit(5, is_shared=True), limit(3)]
    async with two_replicas(valkey) as (buckets, _):
        assert [await passes(buckets, limits, each) for each in (ANN, BOB)] == [3, 2]
        assert (await buckets[0].take(limits, BOB)).limit == limits[0]


async def test_a_bucket_fills_by_the_clock_of_the_store(valkey):
    async with two_replicas(valkey) as (buckets, _):
        assert await passes(buckets[:1], [limit(4)], calls=4) == 4
        held, at = valkey.cli("get", key := valkey.cli("keys", "*")).split()
        valkey.cli("set", key, f"{held} {float(at) - 3100}")
        assert await passes(buckets[1:], [limit(4)]) == 2


@pytest.mark.parametrize("each", [limit(10**9, 0.001), limit(1, 366 * 86400), limit(10**9, 3e7)])
async def test_the_store_takes_the_most_extreme_limits(valkey, each):
    async with two_replicas(valkey) as (buckets, _):
        assert await passes(buckets, [each]) == min(each.calls, 10)
    assert "errorstat" not in valkey.cli("info", "errorstats")


async def test_a_client_that_keeps_trying_costs_the_store_nothing(valkey):
    async with two_replicas(valkey) as (buckets, clusters):
        for _ in range(50):
            for replica in buckets[:1] * 4 + buckets[1:]:
                await replica.take([limit(2)], ANN)
        assert [each.valkey.commands for each in clusters] == [2, 1]


async def test_each_replica_counts_for_itself_while_the_store_is_down(valkey):
    async with two_replicas(valkey) as (buckets, clusters):
        assert await passes(buckets, [limit(3)], calls=2) == 2
        valkey.stop()
        assert await passes(buckets, [limit(3)]) == 4
        await until(lambda: all(each.valkey.problem for each in clusters))
        valkey.start()
        await until_up(*clusters)
        assert [await passes(buckets, [limit(3)], each) for each in (ANN, BOB)] == [0, 3]


async def test_only_the_first_call_waits_for_a_slow_store(valkey, monkeypatch):
    monkeypatch.setattr(shared_rate_limits, "PATIENCE", 0.05)
    monkeypatch.setattr(shared_rate_limits, "REST", 600)
    async with two_replicas(valkey) as ((replica, _), (cluster, _)):
        valkey.freeze()
        refusals = [await replica.take([limit(3)], ANN) for _ in range(5)]
        assert (refusals.count(None), cluster.valkey.commands) == (3, 1)


async def test_a_limit_counts_calls_at_real_replicas(replicas):
    limits = [{"tools": ["mcp__p__pid"], "calls": 3, "seconds": 6000}]
    await replicas.start({"p": await replicas.remote()}, count=2, rate_limits=limits)
    client = await replicas.client("2026-07-28")
    answers = [await client.call("mcp__p__pid") for _ in range(6)]
    assert [each.get("error", {}).get("code") for each in answers] == [None] * 3 + [BUSY] * 3
    assert "result" in await client.call("mcp__p__echo", text="x")

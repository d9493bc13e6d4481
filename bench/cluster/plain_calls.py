"""What a plain call costs a replica and the store, beside a single runtime."""

import asyncio
import statistics
from collections import Counter
from contextlib import aclosing
from urllib.parse import urlsplit

import psutil
import trio

from bench.callers import HttpCaller
from bench.cluster.usage import Usage
from tests.support.gateway import Gateway
from tests.support.replicas import Replicas, open_replicas

TOKEN = "t" * 32
CALLS, CALLERS = 3000, 16
# The commands of an idle replica, and the seconds between two: its probe, its check for missed
# changes, and its record for `status`.
TIMERS = {"publish": 2, "xrange": 30, "set": 600}


async def measure(folder, rounds):
    (folder / "singles").mkdir()
    async with (
        open_replicas(folder) as (replicas, valkey),
        aclosing(Replicas(folder / "singles", None)) as singles,
    ):
        servers, clients = {"p": replicas.puppet("--journal", "")}, {"a": {"token": TOKEN}}
        await replicas.start(servers, clients=clients)
        # A process spends less on each call when more come at once, so three are compared with
        # three. These have no [cluster], and know each other's sessions by one state folder.
        Gateway.write(singles, servers, clients=clients)
        for _ in replicas:
            single = singles.add()
            single.config, single.env = singles.config, singles.env
            await single.start()
        # Without a cluster and then with one: where a session opens, where it calls, who works.
        direct = [(singles[0].port, singles[0].port, singles[:1])]
        direct += [(replicas[1].port, replicas[0].port, replicas[:1])]
        balanced = []
        for each in singles, replicas:
            await each.balance()
            balanced.append((port := urlsplit(each.url).port, port, each[:]))
        for title, entrants in (
            ("A single runtime, and a replica that did not open the session", direct),
            ("Three runtimes behind nginx, and three replicas", balanced),
        ):
            print(title)
            for era in "legacy", "modern":
                await compare(valkey, era, entrants, rounds)


async def compare(valkey, era, entrants, rounds):
    """The two take turns, so that a busy minute hits them alike."""
    alone, together = [], []
    for _ in range(rounds):
        for runs, entrant in zip((alone, together), entrants, strict=True):
            runs.append(await trio.to_thread.run_sync(asyncio.run, run(valkey, era, *entrant)))
    ratio = statistics.median(b / a for (a, _), (b, _) in zip(alone, together, strict=True))
    single, replica = (statistics.median(cpu for cpu, _ in runs) for runs in (alone, together))
    commands = sum((used.commands for _, used in together), Counter())
    seconds = sum(used.seconds for _, used in together)
    print(
        f"  {era}: {single:.0f} µs of CPU a call with no cluster, {replica:.0f} µs in one; "
        f"{ratio - 1:+.1%} at the median of the pairs. In {rounds * CALLS:,} calls and "
        f"{seconds:.0f} s, the store got only what timers send: {dict(commands)}",
        flush=True,
    )


async def run(valkey, era, opening_port, port, runtimes):
    """Returns µs of the runtimes' CPU for each call, and what the store did meanwhile."""
    caller = await HttpCaller(opening_port, TOKEN, modern=era == "modern").open()
    caller.move_to(port)
    await call(caller, CALLS // 10)
    before, cpu = Usage.of(valkey), cpu_seconds(runtimes)
    await call(caller, CALLS)
    cpu, used = cpu_seconds(runtimes) - cpu, Usage.of(valkey) - before
    caller.close()
    assert used.commands <= Counter({k: 3 * (used.seconds // v + 1) for k, v in TIMERS.items()}), (
        used
    )
    return cpu / CALLS * 1e6, used


async def call(caller, count):
    words = map(str, range(count))

    async def work():
        for word in words:
            assert await caller.call("mcp__p__echo", text=word) == word

    await asyncio.gather(*(work() for _ in range(CALLERS)))


def cpu_seconds(runtimes):
    return sum(sum(psutil.Process(each.process.pid).cpu_times()[:2]) for each in runtimes)

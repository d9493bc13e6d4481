"""Each workload returns its figures. Every answer is checked."""

import asyncio
import statistics
import time
from functools import partial

from bench.rig import local


async def hammer(caller, width, seconds):
    latencies, began = [], time.perf_counter()

    async def work(number):
        while (sent := time.perf_counter()) < began + seconds:
            word = f"{number}:{len(latencies)}"
            assert await caller.call("mcp__p__echo", text=word) == word
            latencies.append(time.perf_counter() - sent)

    await asyncio.gather(*map(work, range(width)))
    return len(latencies) / (time.perf_counter() - began), statistics.median(latencies)


async def calls(rig, *, http, remote=False):
    caller = await rig.start({"p": await rig.remote() if remote else local()}, http=http)
    await hammer(caller, 4, 1)
    _, latency = await hammer(caller, 1, 1)
    rate, _ = await hammer(caller, 32, 3)
    return {"calls/s": rate, "ms alone": latency * 1e3, "MB": rig.megabytes()}


async def connect(rig, *, locals, remotes=0):
    servers = {f"l{n}": local() for n in range(locals)}
    if remotes:
        entry = await rig.remote("--delay", 0.05)
        servers |= {f"r{n}": entry | {"url": f"{entry['url']}/{n}"} for n in range(remotes)}
    caller = await rig.start(servers)
    while sum(tool["name"].endswith("__echo") for tool in await caller.tools()) < len(servers):
        await asyncio.sleep(0.25)
    took = time.perf_counter() - rig.launched_at
    return {
        "s to listen": rig.listening_after,
        "s to list all": took,
        "servers/s": len(servers) / took,
        "MB": rig.megabytes(),
    }


WORKLOADS = {
    "calls stdio>stdio": partial(calls, http=False),
    "calls http>stdio": partial(calls, http=True),
    "calls http>http": partial(calls, http=True, remote=True),
    "connect 3 local": partial(connect, locals=3),
    "connect 3 local, 20 remote": partial(connect, locals=3, remotes=20),
    "connect 200 remote": partial(connect, locals=0, remotes=200),
    "connect 2,000 remote": partial(connect, locals=0, remotes=2000),
}

"""What a sandbox adds to the start of a server, to a call, and to a command of `Bash`.

Usage: python -m bench.sandbox [ROUNDS]. It needs Linux.
"""

import asyncio
import os
import statistics
import sys
import time

import psutil

from bench.rig import Rig, local
from tests.interop import stock
from tests.support.gateway import PUPPET

CALLS = 1000
COMMANDS = 10


async def seconds_of(call, tool, **arguments):
    began = time.perf_counter()
    await call(tool, **arguments)
    return time.perf_counter() - began


async def open_runtime(rig, *, is_confined):
    """Returns a client of a runtime that has listed its server, and has yet to start it."""
    rig.env["PATH"] += os.pathsep + os.path.dirname(stock.bubblewrap())
    # This folder holds the config, so that the sandbox also has files to hide and to watch.
    keys = {"sandbox": {"write": ["."], "hosts": ["example.com"]}} if is_confined else {}
    servers = {"p": local(lazy=True, **keys)}
    sections = {"builtin": keys, "permissions": {"allow": ["Bash", "mcp__p"]}}
    first = await rig.start(servers, http=False, **sections)
    await first.find("echo")
    first.close()
    await rig.process.wait()
    caller = await rig.start(servers, http=False, **sections)
    await caller.find("echo")
    descendants = psutil.Process(rig.process.pid).children(recursive=True)
    assert not any(PUPPET in each.cmdline() for each in descendants)
    return caller


async def measure(*, is_confined):
    async with Rig() as rig:
        call = (await open_runtime(rig, is_confined=is_confined)).call
        start = await seconds_of(call, "mcp__p__echo", text="x")
        calls = [await seconds_of(call, "mcp__p__echo", text="x") for _ in range(CALLS)]
        commands = [await seconds_of(call, "Bash", command="true") for _ in range(COMMANDS)]
        assert await call("mcp__p__echo", text="x") == "x"
        has_proxy = await call("Bash", command="echo $NODE_USE_ENV_PROXY") == "1"
        assert has_proxy == is_confined
        return {
            "A call that starts its server": start,
            "A further call": statistics.median(calls),
            "Bash, running `true`": statistics.median(commands),
        }


def main(rounds=9):
    runs = {False: [], True: []}
    for _ in range(rounds):
        for is_confined, results in runs.items():
            results.append(asyncio.run(measure(is_confined=is_confined)))
    print(f"{f'ms, the median of {rounds} rounds':32}{'plain':>10}{'sandbox':>10}{'added':>10}")
    for name in runs[True][0]:
        plain, confined = (statistics.median(e[name] for e in run) * 1000 for run in runs.values())
        print(f"{name:32}{plain:10.3f}{confined:10.3f}{confined - plain:10.3f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

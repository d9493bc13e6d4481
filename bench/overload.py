"""One excess at a time, beside a bystander: `python -m bench.overload [SECONDS] [PART OF A NAME]`.

The runtime has its default limits and 1,024 descriptors. The bystander has a token and a server of
its own. Its calls must all succeed, and memory must stay near the budget. Times are only reported.
"""

import asyncio
import contextlib
import json
import resource
import sys
from subprocess import PIPE

from bench import gateways
from bench.excesses import TOKEN, Excesses
from bench.rig import Rig, local, stop

DESCRIPTORS = 1024
MAX_MEGABYTES = 512 + 150  # The budget, and the runtime itself with 10,000 tools.
BYSTANDER = "b" * 32
COLUMNS = "calls", "failed", "p50 ms", "p99 ms", "opening ms", "peak MB"


def with_few_descriptors(config, port):
    return ["sh", "-c", f'ulimit -n {DESCRIPTORS}; exec "$@"', "-", *gateways.runtime(config, port)]


async def beside(rig, excess, seconds):
    """Returns the bystander's report, and the runtime's peak memory."""
    argv = sys.executable, "-m", "bench.bystander", str(rig.port), BYSTANDER, "mcp__calm__echo"
    bystander = await asyncio.create_subprocess_exec(*argv, stdin=PIPE, stdout=PIPE)
    await bystander.stdout.readline()
    task, peak = asyncio.create_task(excess()), 0
    for _ in range(seconds * 5):
        await asyncio.sleep(0.2)
        peak = max(peak, rig.megabytes())
    report, _ = await bystander.communicate(b"")
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task
    return json.loads(report), peak


async def run(seconds=10, only=""):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    async with Rig(with_few_descriptors) as rig:
        excesses = Excesses(rig, seconds)
        servers = {"calm": local(), **await excesses.servers()}
        clients = {"greedy": {"token": TOKEN}, "bystander": {"token": BYSTANDER}}
        rules = {"deny": ["mcp__calm__crash"]}
        caller = await rig.start(servers, token=TOKEN, clients=clients, permissions=rules)
        await caller.find("__echo", len(servers))
        print(f"{'Beside':32}", *(f"{column:>10}" for column in COLUMNS))
        troubles = []
        for name, excess in {"nothing": asyncio.Event().wait, **excesses.by_name()}.items():
            if only in name:
                report, peak = await beside(rig, excess, seconds)
                await excesses.end()
                times, failures = report["times"], report["failures"]
                p50, p99 = (times[int(len(times) * part)] for part in (0.5, 0.99))
                row = len(times), sum(failures.values()), p50, p99, report["opening"], peak
                print(f"{name:32}", *(f"{figure:10.0f}" for figure in row), flush=True)
                troubles += [(name, failures, peak)] if failures or peak > MAX_MEGABYTES else []
        await stop(rig.process)
        log = rig.log.read_text()
        assert not troubles, troubles
        assert rig.process.returncode == 0 and "Traceback" not in log, log[-3000:]


if __name__ == "__main__":
    asyncio.run(run(*map(int, sys.argv[1:2]), *sys.argv[2:]))

import argparse
import asyncio
import statistics

from bench.rig import Rig
from bench.workloads import WORKLOADS


async def measure(workload):
    async with asyncio.timeout(300), Rig() as rig:
        return await workload(rig)


parser = argparse.ArgumentParser(description="Prints the median of each figure over the rounds.")
parser.add_argument("words", nargs="*", help="run only the workloads whose names hold one of these")
parser.add_argument("--rounds", type=int, default=3)
options = parser.parse_args()
for name, workload in WORKLOADS.items():
    if any(word in name for word in options.words or [""]):
        rounds = [asyncio.run(measure(workload)) for _ in range(options.rounds)]
        medians = {key: statistics.median(each[key] for each in rounds) for key in rounds[0]}
        print(
            f"{name:28}", *(f"{value:10,.2f} {key}" for key, value in medians.items()), flush=True
        )

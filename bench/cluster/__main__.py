"""What replicas cost. Run `make cluster-bench` on a quiet machine."""

import argparse
import tempfile
from pathlib import Path

import trio

from bench.cluster import estimate, plain_calls, store_costs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("part", nargs="?", choices=["calls", "store"], help="run only this part")
parser.add_argument("--rounds", type=int, default=11, help="of plain calls")
options = parser.parse_args()

if options.part != "store":
    with tempfile.TemporaryDirectory() as folder:
        trio.run(plain_calls.measure, Path(folder), options.rounds)
if options.part != "calls":
    with tempfile.TemporaryDirectory() as folder:
        estimate.show(trio.run(store_costs.measure, Path(folder)))

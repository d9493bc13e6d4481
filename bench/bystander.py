"""A client that makes a small call every 10 ms until its stdin closes, and prints how they went.

It has a process of its own, so that the work of causing a flood is no part of its times.
"""

import asyncio
import json
import select
import sys
import time
from collections import Counter

from bench.callers import HttpCaller, Refused

# It opens a new connection and session this often, as a newcomer would.
CALLS_PER_SESSION = 50


async def main(port, token, tool):
    times, failures, caller, longest_opening = [], Counter(), None, 0
    while not select.select([sys.stdin], [], [], 0.01)[0]:
        try:
            if not caller or len(times) % CALLS_PER_SESSION == 0:
                if caller:
                    caller.close()
                began = time.perf_counter()
                caller = await HttpCaller(int(port), token).open()
                longest_opening = max(longest_opening, (time.perf_counter() - began) * 1000)
            began = time.perf_counter()
            await caller.call(tool, text="x")
            times.append((time.perf_counter() - began) * 1000)
            if len(times) == 1:
                print(flush=True)
        except (Refused, OSError, EOFError, ValueError, AssertionError) as error:
            failures[repr(error)[:200]] += 1
            caller = None
    print(json.dumps({"times": sorted(times), "failures": failures, "opening": longest_opening}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))

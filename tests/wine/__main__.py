"""Runs tests with Windows' Python under Wine, a share on each core. `make windows` runs this.

Usage: python -m tests.wine [PYTEST-ARGUMENT...]

Without arguments, it runs the tests that tests/windows/selection.txt lists.
"""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from .installation import install
from .prefix import Prefix

MAX_CORES = 4  # Each takes a prefix of 700 MB.
NEEDS = {"wine": "Debian's wine and wine64", "ld": "binutils", "micromamba": "micromamba"}


def main(arguments):
    for program, package in NEEDS.items():
        if not shutil.which(program):
            return f"`make windows` needs {program}; install {package}."
    prefixes = [Prefix(core) for core in sorted(os.sched_getaffinity(0))[:MAX_CORES]]
    python, env = install(prefixes[0])

    def run_share(index):
        share = "-p", "tests.wine.shares", "--share", str(index), str(len(prefixes))
        pytest_ = python, "-m", "pytest", "-q", "-rfEs", *share, *arguments
        return prefixes[index].run(*pytest_, env=env, show=partial(print, f"[{index}]", flush=True))

    with ThreadPoolExecutor(len(prefixes)) as threads:
        statuses = set(threads.map(run_share, range(len(prefixes))))
    # There may be fewer tests than cores.
    return max(statuses - {pytest.ExitCode.NO_TESTS_COLLECTED}, default=1)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ["@tests/windows/selection.txt"]))

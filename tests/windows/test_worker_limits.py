"""The limits that a script's worker puts on itself, on Windows."""

import subprocess
import sys

from tests.support.system import not_under_wine, only_on_windows

pytestmark = only_on_windows

START = "from actors.script_worker.limits import WorkerLimits; limits = WorkerLimits()"


def run_limited(code):
    return subprocess.run(
        [sys.executable, "-c", f"{START}; {code}"], capture_output=True, text=True
    )


@not_under_wine("it takes a job's limit on memory, but does not apply it")
def test_memory_is_limited():
    assert "MemoryError" in run_limited("limits.limit_memory(200 << 20); bytearray(1 << 30)").stderr


def test_the_priority_is_lowered():
    code = "limits.lower_priority(); import psutil; print(psutil.Process().nice().name)"
    assert run_limited(code).stdout.strip() == "BELOW_NORMAL_PRIORITY_CLASS"

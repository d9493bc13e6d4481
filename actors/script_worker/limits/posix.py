"""The worker's limits on Linux and macOS."""

import sys

assert sys.platform != "win32"

import os
import resource
import time
from contextlib import suppress
from pathlib import Path
from typing import Final

_NICER_BY: Final = 10
_NICEST: Final = 19
_RETRY_PAUSE: Final = 0.1


class PosixWorkerLimits:
    def limit_memory(self, most: int) -> None:
        with suppress(ValueError, OverflowError):  # A lower limit is in force.
            resource.setrlimit(resource.RLIMIT_DATA, (most, most))

    def lower_priority(self) -> None:
        niceness = min(os.nice(0) + _NICER_BY, _NICEST)
        os.setpriority(os.PRIO_PGRP, 0, niceness)  # Monty's process is in our group.
        # Linux may share the CPU out among sessions first, and we have our own. See sched(7).
        with suppress(OSError):
            while True:
                try:
                    Path("/proc/self/autogroup").write_text(str(niceness))
                    return
                except BlockingIOError:  # It takes ten such changes a second, from all processes.
                    time.sleep(_RETRY_PAUSE)

"""Lowering the priority of a script that runs long. A short one is over before that."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Final

_AFTER: Final = 0.5
_NICER_BY: Final = 10
_NICEST: Final = 19
_RETRY_PAUSE: Final = 0.1


def lower_soon() -> None:
    timer = threading.Timer(_AFTER, _lower)
    timer.daemon = True
    timer.start()


def _lower() -> None:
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

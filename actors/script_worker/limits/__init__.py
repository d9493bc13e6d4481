"""The limits that the worker sets for itself and for Monty's process, which it starts later."""

import sys

if sys.platform == "win32":
    from . import windows as _system

    WorkerLimits = _system.WindowsWorkerLimits
else:
    from . import posix as _system

    WorkerLimits = _system.PosixWorkerLimits

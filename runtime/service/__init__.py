"""The definitions that make a service manager run the shared instance at login."""

import os
import sys
from collections.abc import Callable
from functools import partial

from .definition import ServiceManager

# Makes the service of a name, or is None on a system that has no such manager.
SystemService: Callable[[str], ServiceManager] | None
if sys.platform == "win32":
    SystemService = None
elif sys.platform == "darwin":
    from .launchd import LaunchdAgent

    SystemService = partial(LaunchdAgent, user_id=os.getuid())
else:
    from .systemd import SystemdUnit

    SystemService = SystemdUnit

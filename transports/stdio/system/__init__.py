"""The launcher of this system, and what else differs between systems in running a program.

`posix.py` says what each name means, and `windows.py` how it differs there.
"""

import sys

if sys.platform == "win32":
    from . import windows as _system

    SystemLauncher = _system.WindowsLauncher
else:
    from . import posix as _system

    SystemLauncher = _system.PosixLauncher

SHELL = _system.SHELL
SYSTEM_VARIABLES = _system.SYSTEM_VARIABLES
variable_name = _system.variable_name
is_running = _system.is_running
find_program = _system.find_program

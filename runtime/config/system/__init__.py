"""What differs between systems in the meaning of a config's words, and in the files that hold it.

`posix.py` says what each name means, and `windows.py` how it differs there.
"""

import sys

if sys.platform == "win32":
    from . import windows as _system
else:
    from . import posix as _system

PATH_START = _system.PATH_START
PROGRAM_SUFFIX = _system.PROGRAM_SUFFIX
PROJECT_VARIABLES = _system.PROJECT_VARIABLES
USUAL_LOCATIONS = _system.USUAL_LOCATIONS
USER_ENVIRONMENT = _system.USER_ENVIRONMENT
SET_VARIABLE = _system.SET_VARIABLE
unquoted = _system.unquoted
program_of = _system.program_of
why_unrunnable = _system.why_unrunnable
shell_variables = _system.shell_variables
has_shell = _system.has_shell
is_open_to_others = _system.is_open_to_others
is_in_use = _system.is_in_use

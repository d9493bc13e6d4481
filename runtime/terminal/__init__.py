"""What differs between systems in a command's signals and terminal.

`posix.py` says what each name means, and `windows.py` how it differs there.
"""

import sys

if sys.platform == "win32":
    from . import windows as _system
else:
    from . import posix as _system

TERMINATE = _system.TERMINATE
HANG_UP = _system.HANG_UP

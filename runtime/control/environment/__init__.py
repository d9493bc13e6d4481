"""The environment of the shared instance: the user's own, and not that of some window.

`posix.py` says what each function does, and `windows.py` how it differs there.
"""

import sys

from . import names

if sys.platform == "win32":
    from . import windows as _system
else:
    from . import posix as _system

LOCATIONS = names.LOCATIONS
session_environment = _system.session_environment
login_environment = _system.login_environment
adopt_environment = _system.adopt_environment

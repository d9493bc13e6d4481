"""Commands as people type them on this system.

`posix.py` says what each name means, and `windows.py` how it differs there.
"""

import sys

if sys.platform == "win32":
    from . import windows as _system
else:
    from . import posix as _system

join = _system.join
split = _system.split

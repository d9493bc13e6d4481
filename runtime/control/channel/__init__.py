"""The control channel's socket, which is known by a path and which only its owner can use.

Each function raises OSError. `posix.py` says what each does, and `windows.py` how it differs there.
"""

import sys

if sys.platform == "win32":
    from . import windows as _system
else:
    from . import posix as _system

make_folder = _system.make_folder
listen = _system.listen
connect = _system.connect

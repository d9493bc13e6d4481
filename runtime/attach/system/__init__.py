"""What differs between systems in a window's stdio, and in setting the instance apart from it.

`posix.py` says what each name means, and `windows.py` how it differs there.
"""

import sys

if sys.platform == "win32":
    from . import windows as _system
else:
    from . import posix as _system

set_up_stdio = _system.set_up_stdio
new_buffer = _system.new_buffer
without_launcher = _system.without_launcher
start_detached = _system.start_detached
finish_detaching = _system.finish_detaching

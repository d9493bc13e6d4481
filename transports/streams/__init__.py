"""The stream helpers: what differs between systems in using pipes and sockets.

`posix.py` says what each does, and `windows.py` how it differs there.
"""

import sys

if sys.platform == "win32":
    from . import windows as _system
else:
    from . import posix as _system

fileno_of = _system.fileno_of
widen_pipe = _system.widen_pipe
stdio_streams = _system.stdio_streams
descriptor_limit = _system.descriptor_limit
raise_descriptor_limit = _system.raise_descriptor_limit

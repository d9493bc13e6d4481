"""What differs between systems in the files that the tools open and the programs that they run.

`posix.py` says what each name means, and `windows.py` how it differs there.
"""

import sys

if sys.platform == "win32":
    from . import windows as _system
else:
    from . import posix as _system

RIPGREP_OPTIONS = _system.RIPGREP_OPTIONS
open_for_reading = _system.open_for_reading
portable_glob = _system.portable_glob
relative_glob = _system.relative_glob
find_helper = _system.find_helper
find_bash = _system.find_bash
bash_command = _system.bash_command

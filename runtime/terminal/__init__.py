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
is_terminal = _system.is_terminal
has_screen = _system.has_screen
read_hidden_line = _system.read_hidden_line
with_input = _system.with_input
kill_command = _system.kill_command
set_up_text = _system.set_up_text
interrupt_on_close = _system.interrupt_on_close

"""The file helpers: what differs between systems in keeping files private, whole and locked.

Each raises OSError. `posix.py` says what each does, and `windows.py` how it differs there.
"""

import sys

if sys.platform == "win32":
    from . import windows as _system
else:
    from . import posix as _system

user_folder = _system.user_folder
create_private_folder = _system.create_private_folder
open_private = _system.open_private
create_draft = _system.create_draft
replace = _system.replace
remove = _system.remove
read_bytes = _system.read_bytes
open_locked = _system.open_locked
lock = _system.lock
unlock = _system.unlock
check_room = _system.check_room

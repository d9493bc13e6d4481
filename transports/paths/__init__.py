"""Paths and `file:` URIs that others have written, as this system reads them.

`posix.py` says what each name means, and `windows.py` how it differs there.
"""

import sys

if sys.platform == "win32":
    from . import windows as _system
else:
    from . import posix as _system

from_uri = _system.from_uri
from_argument = _system.from_argument
well_formed_uri = _system.well_formed_uri
is_share = _system.is_share
resolved = _system.resolved
comparable = _system.comparable
is_system_folder = _system.is_system_folder

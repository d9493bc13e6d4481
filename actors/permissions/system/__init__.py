"""What differs between systems in how a path, a rule or a command names a file or a program.

`posix.py` says what each name means, and `windows.py` how it differs there.
"""

import sys

if sys.platform == "win32":
    from . import windows as _system
else:
    from . import posix as _system

DRIVE_ANCHOR = _system.DRIVE_ANCHOR
resolve = _system.resolve
real_path = _system.real_path
long_path = _system.long_path
comparable = _system.comparable
fold_case = _system.fold_case
rule_pattern = _system.rule_pattern
pattern_for = _system.pattern_for

BEFORE_A_FILE = _system.BEFORE_A_FILE
EXPANDING_TILDE = _system.EXPANDING_TILDE
program_name = _system.program_name
program_spellings = _system.program_spellings
is_opaque = _system.is_opaque
shell_path = _system.shell_path
redirection_paths = _system.redirection_paths
operand_paths = _system.operand_paths

"""The names of files and programs on Windows, where one file has many.

Merely opening a share sends it the user's credentials. So a path is judged by its text first, and
the only share that is opened is the root, if that is one.
"""

import sys

assert sys.platform == "win32"

import os
import re
import stat
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final

import pywintypes
import win32api

from . import git_bash, windows_paths
from .refusal import RefusedPath
from .windows_paths import DRIVE, follow_links, full_path, is_share, is_within, without_prefix

DRIVE_ANCHOR: Final = "[A-Za-z]:/"
comparable = windows_paths.comparable
fold_case = windows_paths.fold_case
rule_pattern = windows_paths.rule_pattern

BEFORE_A_FILE: Final = git_bash.BEFORE_A_FILE
EXPANDING_TILDE: Final = git_bash.EXPANDING_TILDE
program_name = git_bash.program_name
program_spellings = git_bash.program_spellings
is_opaque = git_bash.is_opaque

_LINKS: Final = stat.IO_REPARSE_TAG_SYMLINK, stat.IO_REPARSE_TAG_MOUNT_POINT
_DOTS_AND_SPACES: Final = re.compile(r"(?<=[^\\. ])[. ]+(?=\\|\Z)")


def resolve(root: Path, given: str) -> tuple[str, str]:
    # Not `~name`: the names of Office's lock files, among others, begin with a tilde.
    given = os.path.expanduser(given) if re.match(r"~(?:[\\/]|\Z)", given) else given
    path = full_path(str(root), given, partial(_is_in_root, root))
    real = _follow(root, path)  # First, since `long_path` would pass through any link.
    return long_path(path), real


def real_path(path: Path | str) -> str:
    """`realpath` leaves the short name of a file that it cannot open."""
    return long_path(without_prefix(os.path.realpath(path)))


def long_path(path: Path | str) -> str:
    for known in (whole := Path(path)), *whole.parents:
        with suppress(pywintypes.error):
            return str(Path(win32api.GetLongPathNameW(str(known)), whole.relative_to(known)))
    return str(whole)


def pattern_for(root: Path, real: str) -> str:
    """It has slashes, which need no escape in TOML or JSON."""
    if is_share(real):
        real = os.path.join(".", os.path.relpath(real, real_path(root)))
    return real.replace("\\", "/")


def shell_path(root: Path, text: str) -> str:
    _refuse_share(root, text)
    return _bash_folders(root).shell_path(text)


def redirection_paths(root: Path, text: str) -> Sequence[str]:
    return _bash_folders(root).redirection_paths(text)


def operand_paths(root: Path, path: str) -> Sequence[str]:
    _refuse_share(root, path)
    found = []
    for each in filter(None, _bash_folders(root).windows_paths(path)):
        try:
            each = full_path(str(root), _DOTS_AND_SPACES.sub("", each), partial(_is_in_root, root))
        except RefusedPath:  # Most arguments are not paths.
            continue
        found.append(_follow(root, each))
    return found


def bash_home() -> str:
    """Returns the folder that `~` means to bash. Git for Windows looks in this order."""
    chosen = os.environ.get("HOME", ""), os.path.expandvars("%HOMEDRIVE%%HOMEPATH%")
    found = (each for each in chosen if DRIVE.match(each) and os.path.isdir(each))
    return next(found, os.path.expanduser("~"))


def _bash_folders(root: Path) -> git_bash.BashFolders:
    return git_bash.BashFolders(str(root), bash_home, win32api.GetTempPath().rstrip("\\"))


def _refuse_share(root: Path, text: str) -> None:
    if git_bash.SHARE.match(text) and not _is_in_root(root, os.path.normpath(text)):
        raise RefusedPath("is a network or device path")


def _follow(root: Path, path: str) -> str:
    is_trusted = partial(_is_in_root, root)
    real = real_path(follow_links(path, _read_link, is_trusted))
    # A drive's letter may stand for a share, and a short name for a name that is refused.
    return full_path(str(root), real, is_trusted)


def _is_in_root(root: Path, path: str) -> bool:
    return is_within(path, str(root)) or is_within(path, real_path(root))


def _read_link(path: str) -> str | None:
    """Returns the target of a symbolic link or a junction, which it does not open."""
    try:
        return os.readlink(path) if os.lstat(path).st_reparse_tag in _LINKS else None
    except PermissionError:
        raise RefusedPath("cannot be examined for links; check your access to it") from None
    except OSError:  # There is no such file.
        return None

"""The names of files and programs on Linux and macOS."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

# A regular expression for the drive with which a `rule_pattern` may begin.
DRIVE_ANCHOR: Final = ""
# What may stand before a file's name within an argument, as in `--key=file`.
BEFORE_A_FILE: Final = re.compile(r"[=@:<,]")
# A tilde that the shell may replace.
EXPANDING_TILDE: Final = re.compile("~")


def resolve(root: Path, given: str) -> tuple[str, str]:
    """Returns a caller's path in full, first with its links and then without. Blocks.

    Raises RefusedPath, before it opens anything that it would refuse.
    """
    joined = os.path.join(root, os.path.expanduser(given))
    return joined, os.path.realpath(joined)


def real_path(path: Path | str) -> str:
    """Follows the links in a path that the config gives. Blocks."""
    return os.path.realpath(path)


def long_path(path: Path | str) -> str:
    """Returns a path that the config gives with each name in full, and its links kept. Blocks."""
    return str(path)


def comparable(path: str) -> str:
    """Returns the form in which full paths are compared, which has only slashes."""
    return path


def fold_case(text: str) -> str:
    """Returns the form in which an allow rule's wildcards are compared."""
    return text


def rule_pattern(pattern: str) -> str:
    """Returns the pattern of a path rule in the syntax of gitignore. Raises ValueError."""
    return pattern


def pattern_for(root: Path, real: str) -> str:
    """Returns the pattern that a rule for this file would have."""
    return f"/{real}"


def program_name(word: str) -> str:
    """Returns the name by which the program that a word runs is known."""
    return os.path.basename(word)


def program_spellings(word: str) -> Sequence[str]:
    """Returns the other ways in which a rule may name the program that a word runs."""
    return [os.path.basename(word)] if "/" in word else []


def is_opaque(program: str) -> bool:
    """Tells whether a program may be any other, or runs commands in a syntax that is not bash's."""
    return False


def shell_path(root: Path, text: str) -> str:
    """Returns a path with slashes, as bash names it, and with its `~` expanded.

    Raises RefusedPath if it names something that must not be looked at.
    """
    with suppress(ValueError):  # An expansion in the user's name.
        return os.path.expanduser(text)
    return text


def redirection_paths(root: Path, text: str) -> Sequence[str]:
    """Returns each path, for `resolve`, that a redirection may mean, if that can be told."""
    return [text]


def operand_paths(root: Path, path: str) -> Sequence[str]:
    """Returns each real path that a program may open for a full `shell_path`. Blocks.

    Raises RefusedPath.
    """
    return [os.path.realpath(path)]

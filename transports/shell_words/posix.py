"""Commands as people type them on Linux and macOS."""

import sys

assert sys.platform != "win32"

import shlex
from collections.abc import Iterable


def join(words: Iterable[str]) -> str:
    """Returns a command for the user to paste, in which each word stays text."""
    return shlex.join(words)


def split(line: str) -> list[str]:
    """Returns the words of a command, with nothing expanded. Raises ValueError."""
    return shlex.split(line)

"""The files and programs of the built-in tools on Linux and macOS."""

import sys

assert sys.platform != "win32"

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from transports.stdio import Command
from transports.stdio.system import find_program

RIPGREP_OPTIONS: Final[tuple[str, ...]] = ()


def open_for_reading(path: Path) -> int:
    """Opens a file, unless it is a link. Raises OSError."""
    # Without O_NONBLOCK, opening a pipe would wait for a writer.
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)


def portable_glob(pattern: str) -> str:
    """Returns a glob in ripgrep's syntax."""
    return pattern


def relative_glob(pattern: str, folder: Path) -> str:
    """Returns a glob without the folder, if it begins with that. Another full one begins with /."""
    return pattern.removeprefix(f"{folder}/")


def find_helper(name: str, env: Mapping[str, str]) -> str | None:
    """Finds a program that the tools run without asking."""
    return find_program(name, env)


def find_bash(env: Mapping[str, str]) -> str | None:
    """Returns the program for `bash_command`, or None if `Bash` cannot be offered."""
    return "bash"


def bash_command(bash: str, script: str, env: Mapping[str, str]) -> Command:
    """Returns the command that runs a script. Raises ValueError."""
    return Command([bash, "-c", "--", script], env)

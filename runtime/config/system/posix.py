"""A config's words and files on Linux and macOS."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final

# Matches a value that is plainly a path.
PATH_START: Final = re.compile(r"(?:~|\.{0,2})/")
PROGRAM_SUFFIX: Final[str] = ""
# For a server that starts in a project, so that the project does not choose its program.
PROJECT_VARIABLES: Final[Mapping[str, str]] = {}
# The folders in the home that these variables stand for when they are not set.
USUAL_LOCATIONS: Final[Mapping[str, str]] = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_STATE_HOME": ".local/state",
    "XDG_CACHE_HOME": ".cache",
    "XDG_DATA_HOME": ".local/share",
    "HOME": "",
}
# For messages: whose variables the shared instance has, and how to add one.
USER_ENVIRONMENT: Final[str] = "your login shell's variables. Export them in your profile"
SET_VARIABLE: Final[str] = "export it in your shell's profile"


def unquoted(command: str) -> str:
    """Returns a program's path without quotes that cannot be a part of it."""
    return command


def program_of(command: str, args: Sequence[str]) -> tuple[str, int]:
    """Returns the bare name of the program that is run, and the index of its first argument."""
    return os.path.basename(command), 0


def why_unrunnable(command: str, args: Sequence[str]) -> str | None:
    """Returns why we would refuse to start an installed program that another client may start."""
    return None


def shell_variables(text: str) -> list[str]:
    """Returns the names in a form that this system expands in many places, and we do not."""
    return []


def has_shell(command: str) -> bool:
    """Tells whether this is a shell that may take a program from the folder where it starts."""
    return False


def is_open_to_others(path: Path) -> bool:
    """Tells whether other users are known to be allowed to read a file."""
    return bool(path.stat().st_mode & 0o044)


def is_in_use(path: Path) -> bool:
    """Tells whether another program keeps a file from being read, for now."""
    return False

"""The user's environment on Windows: what the registry gives a program at a new sign-in."""

import sys

assert sys.platform == "win32"

import os
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Final

import win32api
import win32con
import win32profile
import win32security

from transports.win32 import os_errors

from .names import KEPT, LOCATIONS

# Unlike the other locations, these have a value even if a client has left them out.
_PROFILE: Final = "USERPROFILE", "APPDATA", "LOCALAPPDATA"


def session_environment(ours: Mapping[str, str]) -> dict[str, str]:
    """Raises OSError."""
    given = {name.upper(): value for name, value in ours.items() if value}
    return (
        {name: given[name] for name in KEPT & given.keys()}
        | {name: value for name, value in _from_registry().items() if name not in LOCATIONS}
        | {name: given[name] for name in _PROFILE if name in given}
    )


def login_environment(
    ours: Mapping[str, str], warn: Callable[[str], None], more_path: str = ""
) -> dict[str, str]:
    """No shell is asked, so what only a PowerShell profile sets is missing. Raises OSError."""
    found = session_environment(ours)
    given = f"{found.get('PATH', '')};{more_path};{os.path.dirname(sys.executable)}".split(";")
    folders = filter(os.path.isabs, (each.strip('"') for each in given))
    return found | {"PATH": ";".join(dict.fromkeys(folders))}


def adopt_environment(environment: Mapping[str, str]) -> None:
    os.environ.clear()
    os.environ.update(environment)


def _from_registry() -> dict[str, str]:
    access = win32con.TOKEN_QUERY | win32con.TOKEN_DUPLICATE
    with (
        os_errors(),
        closing(win32security.OpenProcessToken(win32api.GetCurrentProcess(), access)) as token,
    ):
        variables = win32profile.CreateEnvironmentBlock(token, False)
    # A name such as `=C:` holds a drive's current folder.
    return {name.upper(): value for name, value in variables.items() if name and "=" not in name}

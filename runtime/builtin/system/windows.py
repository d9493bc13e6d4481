"""The files and programs of the built-in tools on Windows, whose bash is that of Git."""

import sys

assert sys.platform == "win32"

import errno
import os
import winreg
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final

from actors.permissions.system.windows import bash_home
from actors.permissions.system.windows_paths import DRIVE, fold_case, is_share
from transports import files
from transports.stdio import Command
from transports.stdio.system import find_program

# Without the second, `$` would not match at the end of a line in most files.
RIPGREP_OPTIONS: Final[tuple[str, ...]] = "--glob-case-insensitive", "--crlf"

# Where git.exe may be within its installation.
_GIT_FOLDERS: Final = "cmd bin usr/bin mingw64/bin mingw32/bin ucrt64/bin clangarm64/bin"
_REGISTRY_KEY: Final = r"Software\GitForWindows"
_USUAL_FOLDERS: Final = {
    "PROGRAMW6432": "Git",
    "PROGRAMFILES": "Git",
    "PROGRAMFILES(X86)": "Git",
    "LOCALAPPDATA": "Programs/Git",
    "USERPROFILE": "scoop/apps/git/current",
}
# MSYS2 has its own rules for a command line's quotes, backslashes and globs, which the variable
# MSYS changes. So the script goes in a variable, and the command line has none of those.
_VARIABLE: Final = "RUNTIME_BASH_SCRIPT"
_RUN_VARIABLE: Final = f"IFS=; set -f; eval ${_VARIABLE}"
_RESTORE: Final = f"unset {_VARIABLE}; IFS=$' \\t\\n'; set +f; "
_MAX_SCRIPT: Final = 32_000  # A variable holds 32,767 characters.


def open_for_reading(path: Path) -> int:
    """The descriptor is binary, and others may replace the file while it is open."""
    if path.is_symlink():
        raise OSError(errno.ELOOP, "It has become a link")
    if path.is_dir():
        raise OSError(errno.EISDIR, "It is not a regular file. To list a folder, use Glob")
    return files.open_private(path, os.O_RDONLY)


def portable_glob(pattern: str) -> str:
    return pattern.replace("\\", "/")


def relative_glob(pattern: str, folder: Path) -> str:
    pattern, start = portable_glob(pattern), f"{folder.as_posix().rstrip('/')}/"
    if fold_case(pattern).startswith(fold_case(start)):
        return pattern[len(start) :]
    return f"/{pattern}" if pattern[1:2] == ":" else pattern


def find_helper(name: str, env: Mapping[str, str]) -> str | None:
    """It takes no batch file, and no folder of the PATH that depends on the current one."""
    folders = (each.strip('"') for each in env.get("PATH", "").split(";"))
    return find_program(
        f"{name}.exe", {"PATH": ";".join(filter(_is_full, folders)), "PATHEXT": ".exe"}
    )


def find_bash(env: Mapping[str, str]) -> str | None:
    """Not by the PATH, on which `bash` is usually the way into WSL."""
    for folder in _installations(env):
        if (folder / "usr/bin/msys-2.0.dll").is_file():
            # The first sets up the PATH for Git's own programs, and starts the second.
            for bash in folder / "bin/bash.exe", folder / "usr/bin/bash.exe":
                if bash.is_file():
                    return str(bash)
    return None


def bash_command(bash: str, script: str, env: Mapping[str, str]) -> Command:
    if len(script.encode("utf-16-le")) > 2 * _MAX_SCRIPT:
        raise ValueError(f"Windows takes {_MAX_SCRIPT:,} characters; Write a script, and run that")
    path = ";".join(filter(None, [os.path.dirname(bash), env.get("PATH")]))
    # The rules took `~` to mean this folder.
    added = {"HOME": bash_home(), "PATH": path, _VARIABLE: _RESTORE + script}
    return Command([bash, "-c", _RUN_VARIABLE], {**env, **added})


def _installations(env: Mapping[str, str]) -> Iterator[Path]:
    if git := find_helper("git", env):
        for place in map(Path, _GIT_FOLDERS.split()):
            if Path(git).parent.match(str(place)):
                yield Path(git).parents[len(place.parts)]
    for hive in winreg.HKEY_CURRENT_USER, winreg.HKEY_LOCAL_MACHINE:
        with suppress(OSError), winreg.OpenKey(hive, _REGISTRY_KEY) as key:
            if _is_full(folder := str(winreg.QueryValueEx(key, "InstallPath")[0])):
                yield Path(folder)
    for name, below in _USUAL_FOLDERS.items():
        if _is_full(folder := env.get(name, "")):
            yield Path(folder, below)


def _is_full(path: str) -> bool:
    return bool(DRIVE.match(path)) or is_share(path)

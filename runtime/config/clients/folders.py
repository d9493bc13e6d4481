"""The folders in which other clients keep their files."""

import glob
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Final

import attrs

from transports.paths import comparable, resolved

from ..files import Table

_ON_WINDOWS: Final = sys.platform == "win32"
_ON_MACOS: Final = sys.platform == "darwin"
_WINDOWS_FOLDERS: Final = {"ProgramData": "C:/ProgramData", "ProgramFiles": "C:/Program Files"}


@attrs.frozen
class Folders:
    """Where this user's programs keep their settings."""

    environ: Mapping[str, str]

    def named_by(self, variable: str, default: Path) -> Path:
        return Path(self.environ.get(variable) or default)

    @property
    def home(self) -> Path:
        variable = "USERPROFILE" if _ON_WINDOWS else "HOME"  # There the clients ignore HOME.
        return self.named_by(variable, Path(os.path.expanduser("~")))

    @property
    def config(self) -> Path:
        return self.named_by("XDG_CONFIG_HOME", self.home / ".config")

    @property
    def roaming(self) -> Path:
        """For programs that use `config` on macOS too, but not on Windows."""
        if _ON_WINDOWS:
            return self.named_by("APPDATA", self.home / "AppData/Roaming")
        return self.config

    @property
    def apps(self) -> Path:
        return self.home / "Library/Application Support" if _ON_MACOS else self.roaming

    def in_packages(self, package: str, name: str) -> list[Path]:
        """Returns the copies of a file in `apps` that Windows' packaged apps read in its place."""
        if not _ON_WINDOWS:
            return []
        local = self.named_by("LOCALAPPDATA", self.home / "AppData/Local")
        return files_in(local / "Packages", f"{package}_*/LocalCache/Roaming/{name}")

    def system(self, on_linux: str, on_macos: str | None, on_windows: tuple[str, str]) -> Path:
        """`on_windows` is ProgramData or ProgramFiles, and a folder in it."""
        if _ON_WINDOWS:
            variable, name = on_windows
            return self.named_by(variable.upper(), Path(_WINDOWS_FOLDERS[variable])) / name
        if _ON_MACOS and on_macos:
            return Path("/Library/Application Support", on_macos)
        return Path("/etc", on_linux)


def files_in(folder: Path, pattern: str) -> list[Path]:
    # Unlike Path.glob, this passes over a folder that may not be entered.
    return [folder / name for name in sorted(glob.glob(pattern, root_dir=folder))]


def first_existing(paths: Iterable[Path]) -> Path:
    """Returns the first that exists, or else the first."""
    return min(paths, key=lambda path: not os.path.exists(path))


def from_repository(folder: Path) -> list[Path]:
    """Returns the folders from the repository's root down to this one, or else just this one."""
    above = [folder, *folder.parents]
    root = next((at for at, each in enumerate(above) if os.path.exists(each / ".git")), 0)
    return above[root::-1]


def is_same_file(one: Path, other: Path) -> bool:
    return resolved(one) == resolved(other)


def sections_for(table: Table, folders: Iterable[Path]) -> Table:
    """Returns the parts of a table whose keys spell these folders, in the folders' order."""
    spellings = {key: comparable(key) for key in table}
    wanted = map(comparable, folders)
    return {key: table[key] for each in wanted for key in table if spellings[key] == each}

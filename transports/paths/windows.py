"""Paths and `file:` URIs on Windows.

To look at a path on a network share, Windows signs in there with the user's credentials. So no
share is ever looked at here.
"""

import ntpath
import os
import re
from pathlib import Path, PureWindowsPath
from typing import Final
from urllib.parse import unquote, urlsplit

# `\\?\C:\x` is the form that Rust programs give to `C:\x`.
_LONG_PREFIX: Final = re.compile(r"\A[\\/]{2}\?[\\/](?=[A-Za-z]:[\\/])")
# `\\host`, `\\?\UNC\host`, `\\.\device` and `\??\UNC\host`.
_SHARE: Final = re.compile(r"[\\/](?:[\\/]|\?\?[\\/])")
_URI_PATH: Final = re.compile(r"/?([A-Za-z])[:|]([\\/][^\0]*)?")


def from_uri(uri: str) -> str | None:
    """Only a path that starts with a drive letter is known to be on this machine."""
    try:
        scheme, host, path, _, _ = urlsplit(well_formed_uri(uri))
        found = _URI_PATH.fullmatch(unquote(path, errors="strict"))
    except ValueError:
        return None
    if not (found and scheme == "file" and host.lower() in ("", "localhost")):
        return None
    return ntpath.normpath(f"{found[1].upper()}:{found[2] or '/'}")


def from_argument(word: str) -> Path:
    """Neither cmd.exe nor Windows PowerShell expands a tilde for a program."""
    return Path(ntpath.expanduser(word))


def well_formed_uri(uri: str) -> str:
    return re.sub(r"(?i)\Afile://(?=[a-z]:)", "file:///", uri).replace("\\", "/")


def is_share(path: str) -> bool:
    return bool(_SHARE.match(_LONG_PREFIX.sub("", path)))


def resolved(path: str | Path) -> Path:
    """A drive that stands for a share keeps its letter, since cmd.exe cannot start in a share."""
    name = _LONG_PREFIX.sub("", str(path))
    if is_share(name) or is_share(name := ntpath.abspath(name)):
        return Path(ntpath.normpath(name))
    try:
        real = _LONG_PREFIX.sub("", ntpath.realpath(name))
    except OSError:  # Some drives, such as RAM disks, cannot tell.
        real = name
    return Path(name if is_share(real) else real)


def comparable(path: str | Path) -> str:
    return str(PureWindowsPath(_LONG_PREFIX.sub("", str(path)))).lower() if path else ""


def is_system_folder(folder: Path) -> bool:
    return folder == folder.parent or folder.is_relative_to(
        os.environ.get("SYSTEMROOT") or r"C:\Windows"
    )

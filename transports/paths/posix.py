"""Paths and `file:` URIs on Linux and macOS."""

import os
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit


def from_uri(uri: str) -> str | None:
    """Returns the absolute path that a `file:` URI names, if that is on this machine."""
    try:
        scheme, host, path, _, _ = urlsplit(uri)
    except ValueError:
        return None
    name = os.fsdecode(unquote_to_bytes(path))
    is_here = scheme == "file" and host.lower() in ("", "localhost") and os.path.isabs(name)
    return name if is_here else None


def from_argument(word: str) -> Path:
    """Returns the path that an argument of our own command names."""
    return Path(word)


def well_formed_uri(uri: str) -> str:
    """Mends a URI that was made by putting a path after `file://`."""
    return uri


def is_share(path: str) -> bool:
    """Tells whether merely looking at a path would contact a machine that it names."""
    return False


def resolved(path: str | Path) -> Path:
    """Returns the one absolute spelling of a path, which need not exist."""
    return Path(os.path.realpath(path))


def comparable(path: str | Path) -> str:
    """Returns a text that is equal for spellings of one path. It looks at no file."""
    return str(path)


def is_system_folder(folder: Path) -> bool:
    """Tells whether this is where a desktop app starts a program, for want of a better folder."""
    return folder == folder.parent

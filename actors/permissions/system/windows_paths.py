"""The text of paths on Windows. Nothing here looks at a file, so it runs on any system."""

import ntpath
import re
from collections.abc import Callable
from typing import Final

from .refusal import RefusedPath

DRIVE: Final = re.compile(r"[A-Za-z]:[\\/]")
_SEPARATOR: Final = re.compile(r"[\\/]")
# Before Windows 11, these name a device in every folder and with any extension.
_DEVICE: Final = re.compile(
    r"(?:con|conin\$|conout\$|prn|aux|nul|(?:com|lpt)[0-9¹²³]) *(?:\.|\Z)", re.IGNORECASE
)
_FORBIDDEN: Final = re.compile(r'[\0-\x1f<>"|?*]')
_VOLUME: Final = re.compile(r"\\\\\?\\Volume\{[-\w]+\}\\?")
_MAX_LINKS: Final = 63  # As in Windows.

# Tells whether a path on a network share may be opened.
IsTrusted = Callable[[str], bool]


def full_path(folder: str, given: str, is_trusted: IsTrusted) -> str:
    """Joins a path to a folder, if it means one plain file there. Raises RefusedPath."""
    path = ntpath.normpath(ntpath.join(folder, given))
    if is_share(path):
        if not is_trusted(path):
            raise RefusedPath(
                "is or leads to a network or device path outside the root; "
                "give a local one such as C:/a/b"
            )
    elif re.match(r"[\\/]|[A-Za-z]:", given) and not DRIVE.match(given):
        raise RefusedPath("depends on a current drive or folder; give a full one such as C:/a/b")
    check_names(ntpath.splitdrive(path)[1])
    return path


def check_names(path: str) -> None:
    """Refuses each name that Windows reads as something else. `path` has no drive."""
    for name in _SEPARATOR.split(path):
        if ":" in name:
            raise RefusedPath("has a colon, which names a stream; name the file alone")
        if _FORBIDDEN.search(name):
            raise RefusedPath('has a control character or one of < > " | ? *; leave it out')
        if _DEVICE.match(name):
            raise RefusedPath("has a device's name, such as NUL or CON.txt; choose another")
        if name.endswith((".", " ")) and name not in (".", ".."):
            raise RefusedPath("has a name that ends in a dot or a space; leave that out")


def is_share(path: str) -> bool:
    """A device path, such as `\\\\?\\C:\\a`, counts too."""
    return path.replace("/", "\\").startswith("\\\\")


def is_within(path: str, folder: str) -> bool:
    return f"{comparable(path)}/".startswith(f"{comparable(folder).rstrip('/')}/")


def follow_links(path: str, read_link: Callable[[str], str | None], is_trusted: IsTrusted) -> str:
    """Follows the links in a `full_path` one at a time, since Windows would follow one anywhere.

    Raises RefusedPath.
    """
    for _ in range(_MAX_LINKS + 1):
        drive, rest = ntpath.splitdrive(path)
        folder, names = f"{drive}\\", rest.split("\\")
        for index, name in enumerate(names):
            target = name and read_link(ntpath.join(folder, name))
            if target and not _VOLUME.fullmatch(target):  # A mounted disk may have no other name.
                target = full_path(folder, without_prefix(target), is_trusted)
                path = ntpath.join(target, *names[index + 1 :])
                break
            folder = ntpath.join(folder, name)
        else:
            return path
    raise RefusedPath("leads through too many links; name the file itself")


def without_prefix(path: str) -> str:
    """Returns the usual form of a path that Windows gave in its extended form."""
    if path.upper().startswith("\\\\?\\UNC\\"):
        return f"\\\\{path[8:]}"
    return path[4:] if path.startswith("\\\\?\\") and DRIVE.match(path, 4) else path


def comparable(path: str) -> str:
    """`C:\\A\\b` is `/c/a/b`, and `\\\\host\\share` is `/unc/host/share`."""
    path = fold_case(path).replace("\\", "/").rstrip("/")
    if is_share(path):
        return f"/unc{path[1:]}"
    return f"/{path[0]}{path[2:]}" if path[1:2] == ":" else path or "/"


def fold_case(text: str) -> str:
    """Windows knows only simple pairs of letters. The Kelvin sign is not a `k` to it."""
    if text.isascii():
        return text.lower()
    return "".join(each.lower() if each.lower().upper() == each else each for each in text)


def rule_pattern(pattern: str) -> str:
    """A backslash is a slash, and `//c/a` or `//C:/a` is `C:/a`."""
    pattern = re.sub(r"^//([A-Za-z]):?(?:/|$)", r"\1:/", pattern.replace("\\", "/"))
    if re.match(r"//(?!\Z|\*|\[|\?/(?![A-Za-z]:|(?i:unc)/))", pattern):
        raise ValueError("name a drive, as in C:/a/** or //*/a/**; a share can only be the root")
    names = pattern[2:] if DRIVE.match(pattern) else pattern
    try:
        check_names(re.sub(r"[*?]", "_", names))
    except RefusedPath as refusal:
        raise ValueError(f"the path {refusal}") from None
    return pattern

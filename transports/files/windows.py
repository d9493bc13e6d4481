"""The file helpers on Windows, where access is a list and an open file resists being replaced."""

import sys

assert sys.platform == "win32"

import errno
import msvcrt
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Final, Literal

import platformdirs
import pywintypes
import win32api
import win32con
import win32file
import win32security
import winerror

from ..win32 import os_errors

# How long a reader, such as a virus scanner, is waited for.
IN_USE_TIMEOUT: Final = 3.0
_PAUSE: Final = 0.01
# With these, others may rename or delete a file that we have open, as they may on POSIX.
_SHARE_ALL: Final = (
    win32file.FILE_SHARE_READ | win32file.FILE_SHARE_WRITE | win32file.FILE_SHARE_DELETE
)


def user_folder(kind: Literal["config", "state", "cache"], app: str) -> Path:
    if os.path.isabs(chosen := os.environ.get(f"XDG_{kind.upper()}_HOME", "")):
        return Path(chosen, app)
    if kind == "config":
        return _app_data("APPDATA", roaming=True) / app
    return _app_data("LOCALAPPDATA", roaming=False) / app / kind


def _app_data(variable: str, *, roaming: bool) -> Path:
    """A portable installation moves these variables, and a client may leave them out."""
    if os.path.isabs(given := os.environ.get(variable, "")):
        return Path(given)
    return platformdirs.user_data_path(roaming=roaming)


def create_private_folder(folder: Path) -> None:
    with os_errors(str(folder)):
        win32file.CreateDirectoryW(str(folder), _attributes(_owner_only(inherited="OICI")))


def open_private(path: Path, flags: int) -> int:
    with os_errors(str(path)):
        return _open(path, flags, _owner_only())


def create_draft(draft: Path, path: Path, mode: int | None) -> int:
    """Of a mode, only 0o600 means anything. With any other, `path` keeps its access list."""
    security = None
    with os_errors(str(path)):
        if mode == 0o600:
            security = _owner_only()
        elif path.exists():
            wanted = win32security.DACL_SECURITY_INFORMATION
            security = win32security.GetFileSecurity(str(path), wanted)
        return _open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, security)


def replace(source: Path, target: Path) -> None:
    _when_not_in_use(lambda: os.replace(source, target), target)


def remove(path: Path) -> None:
    _when_not_in_use(lambda: path.unlink(missing_ok=True), path)


def read_bytes(path: Path, most: int = -1) -> bytes:
    """Python's own `open` would fail while the file is being renamed."""
    with os_errors(str(path)), open(_open(path, os.O_RDONLY, None), "rb") as file:
        return file.read(most)


def open_locked(path: Path) -> int:
    """A `lock` ends with its process, so this one consists in being the file's only writer."""
    sharing = _SHARE_ALL & ~win32file.FILE_SHARE_WRITE
    while True:
        try:
            with os_errors(str(path)):
                return _open(path, os.O_RDWR | os.O_CREAT, _owner_only(), sharing)
        except OSError as error:
            if error.winerror != winerror.ERROR_SHARING_VIOLATION:
                raise
        time.sleep(_PAUSE)


def lock(descriptor: int) -> None:
    flags = win32con.LOCKFILE_EXCLUSIVE_LOCK | win32con.LOCKFILE_FAIL_IMMEDIATELY
    try:
        with os_errors():
            win32file.LockFileEx(msvcrt.get_osfhandle(descriptor), flags, 1, 0, _far_byte())
    except OSError as error:
        if error.winerror == winerror.ERROR_LOCK_VIOLATION:
            raise BlockingIOError(errno.EWOULDBLOCK, error.strerror) from None
        raise


def unlock(descriptor: int) -> None:
    with os_errors():
        win32file.UnlockFileEx(msvcrt.get_osfhandle(descriptor), 1, 0, _far_byte())


def check_room(descriptor: int, path: Path, size: int) -> None:
    try:
        free = shutil.disk_usage(path.parent).free
    except OSError:  # Not every file system can tell.
        return
    if free < size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _far_byte() -> object:
    """Nobody else can read or write a locked byte, so ours is far past the end of the file."""
    place = pywintypes.OVERLAPPED()
    place.OffsetHigh = 1 << 30
    return place


def _open(path: Path, flags: int, security: object, sharing: int = _SHARE_ALL) -> int:
    """The descriptor is binary, and is not inherited."""
    access = 0 if flags & os.O_WRONLY else win32file.GENERIC_READ
    access |= win32file.GENERIC_WRITE if flags & (os.O_WRONLY | os.O_RDWR) else 0
    if flags & os.O_CREAT:
        creation = win32file.CREATE_NEW if flags & os.O_EXCL else win32file.OPEN_ALWAYS
    else:
        creation = win32file.OPEN_EXISTING
    attributes = _attributes(security) if security else None
    handle = win32file.CreateFileW(str(path), access, sharing, attributes, creation, 0, None)
    return msvcrt.open_osfhandle(handle.Detach(), flags & os.O_APPEND | os.O_NOINHERIT)


def _attributes(security: object) -> object:
    attributes = pywintypes.SECURITY_ATTRIBUTES()
    attributes.bInheritHandle = False
    attributes.SECURITY_DESCRIPTOR = security
    return attributes


@cache
def _owner_only(inherited: str = "") -> object:
    """Gives full access to this user and to the system, and takes none from the folder above."""
    token = win32security.OpenProcessToken(win32api.GetCurrentProcess(), win32con.TOKEN_QUERY)
    user, _ = win32security.GetTokenInformation(token, win32security.TokenUser)
    trustees = win32security.ConvertSidToStringSid(user), "SY"
    text = "D:P" + "".join(f"(A;{inherited};FA;;;{each})" for each in trustees)
    return win32security.ConvertStringSecurityDescriptorToSecurityDescriptor(
        text, win32security.SDDL_REVISION_1
    )


def _when_not_in_use(change: Callable[[], None], path: Path) -> None:
    """Windows may say "access denied" for a file that is merely open."""
    deadline = time.monotonic() + IN_USE_TIMEOUT
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            return change()
        time.sleep(_PAUSE)
    raise PermissionError(errno.EACCES, "It is read-only, or open in another program", str(path))

"""The file helpers on Linux and macOS."""

import sys

assert sys.platform != "win32"

import errno
import fcntl
import os
import resource
from pathlib import Path
from typing import Literal

import platformdirs


def user_folder(kind: Literal["config", "state", "cache"], app: str) -> Path:
    folder: Path = getattr(platformdirs.PlatformDirs(app), f"user_{kind}_path")
    return folder


def create_private_folder(folder: Path) -> None:
    """Creates a folder that only its owner may use."""
    folder.mkdir(mode=0o700)


def open_private(path: Path, flags: int) -> int:
    """Opens a file as `os.open` does. If that creates it, only its owner may use it."""
    return os.open(path, flags, 0o600)


def create_draft(draft: Path, path: Path, mode: int | None) -> int:
    """Creates the file that is to replace `path`. If `mode` is None, the umask decides."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    descriptor = os.open(draft, flags, 0o666 if mode is None else 0o600)
    try:
        if mode is not None:
            os.fchmod(descriptor, mode)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def replace(source: Path, target: Path) -> None:
    """Renames a file, in place of any that has that name."""
    os.replace(source, target)


def remove(path: Path) -> None:
    """Deletes a file, if it is there."""
    path.unlink(missing_ok=True)


def read_bytes(path: Path, most: int = -1) -> bytes:
    """Reads a file that another process may be replacing."""
    with path.open("rb") as file:
        return file.read(most)


def open_locked(path: Path) -> int:
    """Waits for a private file's lock. It lasts while any process has a copy of the descriptor."""
    descriptor = open_private(path, os.O_RDWR | os.O_CREAT)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def lock(descriptor: int) -> None:
    """Takes the file's one advisory lock. Raises BlockingIOError if another process has it."""
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def unlock(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)


def check_room(descriptor: int, path: Path, size: int) -> None:
    """Raises the error that appending this much would, as far as that is known without trying."""
    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    if limit != resource.RLIM_INFINITY and os.fstat(descriptor).st_size + size > limit:
        raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
    try:
        disk = os.fstatvfs(descriptor)
    except OSError:  # Not every file system can tell, and some say that they have no blocks.
        return
    free = disk.f_bavail if os.geteuid() else disk.f_bfree
    if disk.f_blocks and free * disk.f_frsize < size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

"""The stream helpers on Linux and macOS."""

import sys

assert sys.platform != "win32"

import fcntl
import os
import resource
import stat
from collections.abc import Callable
from contextlib import suppress

import trio


def fileno_of(stream: object) -> Callable[[], int] | None:
    """Returns the `fileno` method of a stream that `os.read` and `os.write` can use, or else None.

    The method gives -1 once the stream is closed.
    """
    if isinstance(stream, trio.SocketStream):
        return stream.socket.fileno
    if isinstance(stream, trio.lowlevel.FdStream):
        mode = os.fstat(stream.fileno()).st_mode
        return stream.fileno if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) else None
    return None


def widen_pipe(descriptor: int, size: int) -> None:
    """Lets a pipe hold this much, where the system allows that."""
    if sys.platform == "linux":
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, size)


def stdio_streams(stdin: int, stdout: int) -> tuple[trio.abc.ReceiveStream, trio.abc.SendStream]:
    """Returns streams that own these descriptors, which were inherited and may be of any kind."""
    return trio.lowlevel.FdStream(stdin), trio.lowlevel.FdStream(stdout)


def descriptor_limit() -> int | None:
    """Returns how many files and sockets may be open, or None if there is no limit."""
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return None if soft == resource.RLIM_INFINITY else soft


def raise_descriptor_limit(most: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = most if hard == resource.RLIM_INFINITY else min(hard, most)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))

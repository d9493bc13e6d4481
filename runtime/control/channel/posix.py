"""The control channel on Linux and macOS: a Unix socket in a private folder."""

import sys

assert sys.platform != "win32"

import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Final

# A socket's path holds about 100 bytes, which rules out the state folder.
_MAX_FOLDER_LENGTH: Final = 70


def make_folder() -> str:
    """Makes a new private folder, for one socket."""
    usable = len(parent := tempfile.gettempdir()) <= _MAX_FOLDER_LENGTH and os.path.isdir(parent)
    return tempfile.mkdtemp(prefix="runtime-", dir=parent if usable else "/tmp")


@contextmanager
def listen(path: str) -> Iterator[tuple[socket.socket, bytes]]:
    """Yields a listening socket, and the token with which each connection must begin, if any."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path)
        os.chmod(path, 0o600)
        listener.listen(socket.SOMAXCONN)
        yield listener, b""


def connect(path: str, timeout: float) -> socket.socket:
    """Does not wait to be accepted. Raises ConnectionRefusedError if the listener has gone."""
    # After a reboot, another user could have made a folder of the same name.
    if os.lstat(os.path.dirname(path)).st_uid != os.getuid():
        raise PermissionError(f"{path} is another user's")
    with ExitStack() as on_failure:
        connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        connection.settimeout(timeout)
        connection.connect(path)
        on_failure.pop_all()
    return connection

"""The control channel on Windows, where Python has no Unix sockets.

It is a port on loopback. The path is that of a private file, which holds the port and a token.
The listener keeps the file open for writing. That tells a client that the port is still the
listener's, since after a crash any user may take it.
"""

import sys

assert sys.platform == "win32"

import errno
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Final, Literal

import msgspec
import win32file
import winerror

from transports import files, storage
from transports.win32 import os_errors

_LOOPBACK: Final = "127.0.0.1"
_TOKEN_SIZE: Final = 32


class _ChannelAddress(msgspec.Struct, kw_only=True):
    version: Literal[1] = 1
    port: int
    token: bytes


def make_folder() -> str:
    folder = storage.state_folder() / "instances" / f"runtime-{os.urandom(8).hex()}"
    storage.make_private(folder)
    return str(folder)


@contextmanager
def listen(path: str) -> Iterator[tuple[socket.socket, bytes]]:
    with socket.socket() as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_EXCLUSIVEADDRUSE, 1)
        listener.bind((_LOOPBACK, 0))
        listener.listen(socket.SOMAXCONN)
        address = _ChannelAddress(port=listener.getsockname()[1], token=os.urandom(_TOKEN_SIZE))
        descriptor = files.open_private(Path(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        with open(descriptor, "wb", buffering=0) as file:
            file.write(msgspec.json.encode(address))
            yield listener, address.token


def connect(path: str, timeout: float) -> socket.socket:
    _require_writer(path)  # Windows takes seconds to find that a port is closed.
    try:
        address = msgspec.json.decode(files.read_bytes(Path(path)), type=_ChannelAddress)
    except msgspec.DecodeError as error:
        raise OSError(errno.EINVAL, f"{path} cannot be read: {error}") from None
    with ExitStack() as on_failure:
        connection = socket.create_connection((_LOOPBACK, address.port), timeout)
        on_failure.enter_context(connection)
        _require_writer(path)  # So it was the listener that took the connection.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(address.token)
        on_failure.pop_all()
    return connection


def _require_writer(path: str) -> None:
    """A file that is open for writing cannot be opened on the condition that nobody writes."""
    sharing = win32file.FILE_SHARE_READ | win32file.FILE_SHARE_DELETE
    try:
        with os_errors(path):
            win32file.CreateFileW(
                path, win32file.GENERIC_READ, sharing, None, win32file.OPEN_EXISTING, 0, None
            ).close()
    except OSError as error:
        if error.winerror != winerror.ERROR_SHARING_VIOLATION:
            raise
    else:
        raise ConnectionRefusedError(errno.ECONNREFUSED, "The instance has gone")

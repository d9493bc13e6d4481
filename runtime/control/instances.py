"""The running instances. Each leaves a record that leads to its control socket."""

import os
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final, Literal

import msgspec

from transports import storage

# A socket's path holds about 100 bytes, which rules out the state folder.
_MAX_FOLDER_LENGTH: Final = 70


class Instance(msgspec.Struct, kw_only=True):
    version: Literal[1] = 1
    pid: int
    config: bytes
    started_at: float
    serving: str  # A URL, or "stdio".
    socket: str


@contextmanager
def open_instance(config: Path, serving: str) -> Iterator[socket.socket]:
    """Listen on a control socket, and record it for the length of the block. Raises OSError."""
    running(config)  # Clears away what crashes have left.
    short = len(tempfile.gettempdir()) <= _MAX_FOLDER_LENGTH
    folder = tempfile.mkdtemp(prefix="runtime-", dir=None if short else "/tmp")  # Owner only.
    instance = Instance(
        pid=os.getpid(),
        config=bytes(config.absolute()),
        started_at=time.time(),
        serving=serving,
        socket=f"{folder}/control",
    )
    record = _folder() / f"{Path(folder).name}.json"
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(instance.socket)
            os.chmod(instance.socket, 0o600)
            listener.listen()
            storage.save(record, instance, durable=False)
            yield listener
    finally:
        _remove(record, instance)


def running(config: Path) -> list[Instance]:
    """Return the instances that run this config, oldest first."""
    found = []
    for record in _folder().glob("*.json"):
        with suppress(storage.Damaged, OSError):
            if instance := storage.load(record, Instance):
                try:
                    connect(instance).close()
                    if os.path.realpath(instance.config) == os.path.realpath(bytes(config)):
                        found.append(instance)
                except (ConnectionRefusedError, FileNotFoundError):
                    _remove(record, instance)
    return sorted(found, key=lambda instance: instance.started_at)


def connect(instance: Instance) -> socket.socket:
    # After a reboot, another user could have made a folder of the same name.
    if os.lstat(os.path.dirname(instance.socket)).st_uid != os.getuid():
        raise PermissionError(f"{instance.socket} is another user's")
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(5)
        connection.connect(instance.socket)
    except OSError:
        connection.close()
        raise
    return connection


def _folder() -> Path:
    return storage.state_folder() / "instances"


def _remove(record: Path, instance: Instance) -> None:
    with suppress(OSError):
        record.unlink(missing_ok=True)
        Path(instance.socket).unlink(missing_ok=True)
        os.rmdir(os.path.dirname(instance.socket))

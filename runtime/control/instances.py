"""The running instances. Each leaves a record that leads to its control socket."""

import os
import socket
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Final, Literal, NamedTuple, TypeAlias

import msgspec

from transports import files, storage
from transports.decoder import decode
from transports.jsonrpc import Failure, Fields, Request, Success, encode, pack

from . import channel

_CONNECT_TIMEOUT: Final = 5.0
_ANSWER_TIMEOUT: Final = 15.0
# The version of a window's `attach` request. It rises only if older instances would misread it.
WINDOW_PROTOCOL: Final = 1

Starter: TypeAlias = Literal["user", "attach", "service"]


class Instance(msgspec.Struct, kw_only=True):
    version: Literal[1] = 1
    pid: int
    config: bytes
    started_at: float
    serving: str  # A URL, "stdio", or "attach" for windows alone.
    socket: str
    started_by: str = "user"  # A Starter, or one of a later release.
    log: bytes = b""
    replica: str = ""  # Its id, if it is in a cluster.


class ControlSocket(NamedTuple):
    listener: socket.socket
    token: bytes  # What each connection must begin with.
    path: str


@contextmanager
def open_instance(
    config: Path,
    serving: str,
    started_by: Starter = "user",
    log: Path | None = None,
    replica: str = "",
) -> Iterator[ControlSocket]:
    """Listen on a control socket, and record it for the length of the block. Raises OSError."""
    running(config)  # Clears away what crashes have left.
    instance = Instance(
        pid=os.getpid(),
        config=bytes(config.absolute()),
        started_at=time.time(),
        serving=serving,
        socket=os.path.join(channel.make_folder(), "control"),
        started_by=started_by,
        log=bytes(log) if log else b"",
        replica=replica,
    )
    record = _record_of(instance.socket)
    with ExitStack() as listening:
        # Windows may keep a deleted file, and so its folder, until the file is closed.
        listening.callback(_remove, record, instance)
        try:
            listener, token = listening.enter_context(channel.listen(instance.socket))
            storage.save(record, instance, durable=False)
            yield ControlSocket(listener, token, instance.socket)
        finally:
            _remove(record, instance)


def is_recorded(control: ControlSocket) -> bool:
    """Returns whether others can still find it."""
    return os.path.exists(control.path) and os.path.exists(_record_of(control.path))


def running(config: Path) -> list[Instance]:
    """Return the instances that run this config, oldest first."""
    found = []
    for record in _folder().glob("*.json"):
        with suppress(storage.Damaged, OSError):
            if instance := storage.load(record, Instance):
                try:
                    connect(instance).close()
                    if _real_name(instance.config) == _real_name(bytes(config)):
                        found.append(instance)
                except (ConnectionRefusedError, FileNotFoundError):
                    _remove(record, instance)
    return sorted(found, key=lambda instance: instance.started_at)


def has_crashed(instance: Instance) -> bool:
    """One that ends in order removes its socket before it stops listening."""
    try:
        connect(instance).close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return False


def most_useful(instances: list[Instance]) -> Instance | None:
    """The one that windows share, since their calls and approvals are there. Else the newest."""
    shared = (each for each in instances if each.started_by != "user")
    return next(shared, instances[-1] if instances else None)


def connect(instance: Instance) -> socket.socket:
    return channel.connect(instance.socket, _CONNECT_TIMEOUT)


def ask(connection: socket.socket, method: str, params: Mapping[str, object]) -> Fields:
    """Makes one request, and reads nothing beyond its answer. Raises RpcError or OSError."""
    connection.settimeout(_ANSWER_TIMEOUT)
    connection.sendall(encode(Request(0, method, pack(params))) + b"\n")
    with connection.makefile("rb", buffering=0) as lines:
        response = decode(lines.readline())
    if isinstance(response, Failure):
        raise response.error
    if not isinstance(response, Success):
        raise ConnectionResetError
    return response.result


@contextmanager
def start_lock(config: Path) -> Iterator[int]:
    """Waits for the sole right to start a shared instance. Raises OSError.

    The lock lasts until every copy of its descriptor is closed.
    """
    storage.make_private(_folder())
    descriptor = files.open_locked(_folder() / f"{short_name(config)}.lock")
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def failure_file(config: Path) -> Path:
    """Where the holder of the start lock leaves why it failed."""
    return _folder() / f"{short_name(config)}.failure"


def lasting_path(config: Path) -> Path:
    """Makes it absolute. A folder that `..` leads out of may be deleted while the instance runs."""
    config = config.absolute()
    return Path(os.path.realpath(config.parent), config.name) if ".." in config.parts else config


def short_name(config: Path) -> str:
    return f"{zlib.crc32(_real_name(bytes(config))):08x}"


def log_file(config: Path) -> Path:
    return storage.state_folder() / "logs" / f"{short_name(config)}.log"


def open_log(path: Path) -> int:
    storage.make_private(path.parent)
    return files.open_private(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)


def _real_name(path: bytes) -> bytes:
    return os.path.normcase(os.path.realpath(path))


def _folder() -> Path:
    return storage.state_folder() / "instances"


def _record_of(socket_path: str) -> Path:
    return _folder() / f"{Path(socket_path).parent.name}.json"


def _remove(record: Path, instance: Instance) -> None:
    # No reader of the record is waited for. Without its socket, it is cleared away later.
    with suppress(OSError):
        record.unlink(missing_ok=True)
    with suppress(OSError):
        files.remove(Path(instance.socket))
        os.rmdir(os.path.dirname(instance.socket))

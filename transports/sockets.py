"""What the runtime asks of the system for sockets: keepalive, and descriptors to spare."""

import errno
import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from typing import Final
from weakref import WeakSet

import trio

from . import streams

# A peer that has vanished is noticed after about a minute: 30 s of silence, then three probes.
_KEEPALIVE_TIMES: Final = {
    "TCP_KEEPIDLE": 30,
    "TCP_KEEPALIVE": 30,  # The same option, on macOS.
    "TCP_KEEPINTVL": 10,
    "TCP_KEEPCNT": 3,
}
# Sockets leave these free, for files, imports and the start of a server.
RESERVED_DESCRIPTORS: Final = 64
_UNLIMITED: Final = 1 << 20
_listening: Final[WeakSet[trio.SocketListener]] = WeakSet()


def _keepalive_options() -> Iterator[tuple[int, int, int]]:
    """Leaves out those that the system refuses, since httpx would not connect with them."""
    yield socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1
    for name, value in _KEEPALIVE_TIMES.items():
        with suppress(AttributeError, OSError), socket.socket() as probe:
            probe.setsockopt(*(option := (socket.IPPROTO_TCP, getattr(socket, name), value)))
            yield option


KEEPALIVE_OPTIONS: Final = list(_keepalive_options())


def _socket_of(stream: object) -> trio.socket.SocketType | None:
    if isinstance(stream, trio.SSLStream):
        stream = stream.transport_stream
    return stream.socket if isinstance(stream, trio.SocketStream) else None


def enable_keepalive(stream: object) -> None:
    if sock := _socket_of(stream):
        with suppress(OSError):  # It has already been reset, and the next read will say so.
            for option in KEEPALIVE_OPTIONS:
                sock.setsockopt(*option)


def local_port(stream: object) -> int | None:
    with suppress(OSError):  # It has been closed.
        if (sock := _socket_of(stream)) and sock.family in (socket.AF_INET, socket.AF_INET6):
            return int(sock.getsockname()[1])
    return None


async def open_own_listeners(host: str, port: int) -> list[trio.SocketListener]:
    """Opens listeners whose port is among `own_ports` until they close. Raises OSError."""
    listeners = await trio.open_tcp_listeners(port, host=host)
    _listening.update(listeners)
    return listeners


def own_ports() -> set[int]:
    return {each.socket.getsockname()[1] for each in _listening if each.socket.fileno() >= 0}


def left_before_accept(error: OSError) -> bool:
    """Says whether `accept` failed only for its one connection, in a way that trio lets through."""
    return error.errno == errno.ENOTCONN


def descriptor_limit() -> int:
    return streams.descriptor_limit() or _UNLIMITED


def descriptors_are_short() -> bool:
    """The system hands out the lowest free number, so a high one means that few are left."""
    try:
        os.close(lowest_free := os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        return lacks_descriptors(error)
    return lowest_free >= _first_reserved()


def is_in_reserve(stream: object) -> bool:
    """Says whether a stream's socket has one of the last descriptors."""
    return (sock := _socket_of(stream)) is not None and sock.fileno() >= _first_reserved()


def _first_reserved() -> int:
    limit = descriptor_limit()
    return limit - min(RESERVED_DESCRIPTORS // 2, limit // 4)


def lacks_descriptors(error: BaseException | None) -> bool:
    """Says whether an error, or one that caused it, is this machine's lack of descriptors."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(lacks_descriptors, error.exceptions))
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        return True
    return error is not None and lacks_descriptors(error.__cause__ or error.__context__)

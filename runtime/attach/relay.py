"""The relay between a client's stdio and whichever instance runs.

One thread reads the client and another the instance. Each blocks while it writes, so a side that
does not read holds up the other's messages, and at most one is kept in each direction.
"""

import os
import re
import socket
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Final

from actors.codes import INTERRUPTED, UNAVAILABLE
from runtime.control.instances import Instance, has_crashed
from runtime.errors import Error
from transports.decoder import Batch, Unreadable, decode_in_place
from transports.jsonrpc import Failure, Message, Request, Response, RpcError, Success, encode

from .joining import Joiner
from .lines import LineReader, is_whole, write_all
from .session import Outgoing, WindowSession
from .system import set_up_stdio

# How often a window with no instance looks for one that somebody else has started.
_POLL: Final = 0.5
# An instance that crashes again this soon is started only by a request.
_RESTART_INTERVAL: Final = 60.0
# An instance that has crashed has closed all of its sockets by then.
_CRASH_PAUSE: Final = 0.2
# The instance answers for 3 s after the end of input, and then sends for up to 2 s.
_CLOSING_TIMEOUT: Final = 6.0
_BLANK: Final = re.compile(rb"\s*+")


def warn(text: str) -> None:
    with suppress(OSError):
        write_all(2, f"runtime attach: {text}\n".encode(errors="replace"))


class WindowRelay:
    def __init__(self, joiner: Joiner) -> None:
        self._joiner = joiner
        self._session = WindowSession(warn)
        self._joined: tuple[Instance, socket.socket] | None = None
        self._failure: str | None = None
        self._restarted_at = -_RESTART_INTERVAL
        self._is_closing = False
        self._has_joined, self._done = threading.Event(), threading.Event()
        self._session_lock = threading.Lock()  # Never held while writing.
        self._instance_lock = threading.Lock()  # To join, to write and to leave.
        self._client_lock = threading.Lock()

    def run(self) -> int:
        """Relays until the client leaves, and returns the exit status."""
        set_up_stdio()
        self._join(start=True)
        for work in self._read_client, self._read_instances:
            threading.Thread(target=self._run_thread, args=[work], daemon=True).start()
        self._done.wait()
        return 1 if self._failure else 0

    def _run_thread(self, work: Callable[[], None]) -> None:
        try:
            with suppress(OSError):  # The client has closed our output.
                work()
        finally:
            self._done.set()

    def _read_client(self) -> None:
        lines = LineReader(partial(os.read, 0), is_limited=True)
        while self._take_from_client(lines.read()):
            pass
        with self._instance_lock, suppress(OSError):
            self._is_closing = True
            if not self._joined:
                return
            self._joined[1].shutdown(socket.SHUT_WR)
        self._done.wait(_CLOSING_TIMEOUT)

    def _take_from_client(self, line: memoryview | Unreadable) -> bool:
        """Returns whether more may come."""
        if isinstance(line, Unreadable):
            self._tell_client([Failure(line.id, line.error)])
            return True
        if _BLANK.fullmatch(line):
            pass
        elif isinstance(message := decode_in_place(line), Unreadable):
            self._tell_client([Failure(message.id, message.error)])
        else:
            self._tell_client(self._forward(message, line))
        return is_whole(line)

    def _forward(self, message: Message | Batch, line: memoryview) -> list[Outgoing]:
        """Returns our own answers, if there is no instance to give them."""
        items = message.items if isinstance(message, Batch) else [message]
        requests = [each for each in items if isinstance(each, Request)]
        with self._instance_lock:
            if requests and not self._joined:
                # A client that pings by the clock would undo every `runtime stop`.
                if self._session.is_legacy and all(each.method == "ping" for each in requests):
                    return _answers(message, [Success(each.id, {}) for each in requests])
                if not self._join(start=True):
                    error = RpcError(UNAVAILABLE, self._failure or "")
                    return _answers(message, [Failure(each.id, error) for each in requests])
            with self._session_lock:
                is_wanted = self._session.from_client(message)
                retries = self._session.retry_refused(time.monotonic()) if self._joined else []
            self._send(encode(each) + b"\n" for each in retries)
            if is_wanted:
                self._send([line] if is_whole(line) else [line, b"\n"])
        return []

    def _join(self, *, start: bool) -> bool:
        try:
            self._joined = self._joiner.join() if start else self._joiner.join_running()
        except Error as error:
            if start and self._failure != str(error):
                self._failure = str(error)
                warn(self._failure)
        if not self._joined:
            return False
        self._failure = None
        with self._session_lock:
            messages = self._session.restore()
        self._has_joined.set()
        self._send(encode(each) + b"\n" for each in messages)
        return True

    def _send(self, pieces: Iterable[bytes | memoryview]) -> None:
        if self._joined:
            with suppress(OSError):  # The other thread learns of it too.
                for piece in pieces:
                    self._joined[1].sendall(piece)

    def _read_instances(self) -> None:
        while True:
            while not self._has_joined.wait(_POLL):
                self._rejoin(start=False)
            assert self._joined
            instance, connection = self._joined
            lines = LineReader(connection.recv, is_limited=False)
            while self._take_from_instance(lines.read()):
                pass
            self._leave(instance, connection)
            if self._is_closing:
                return
            self._restart_if_crashed(instance)

    def _take_from_instance(self, line: memoryview | Unreadable) -> bool:
        if isinstance(line, Unreadable) or not is_whole(line):
            return False
        message = decode_in_place(line)
        with self._session_lock:
            instead = self._session.from_instance(message)
        if instead is not None:
            self._tell_client(instead)
        else:
            with self._client_lock:
                write_all(1, line)
        return True

    def _leave(self, instance: Instance, connection: socket.socket) -> None:
        where = f" Its log is {os.fsdecode(instance.log)}" if instance.log else ""
        error = RpcError(
            INTERRUPTED,
            "The runtime stopped, or dropped this client, before it answered. The request may have "
            f"run, so it was not sent again.{where}".encode(errors="replace").decode(),
        )
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)  # Ends a write that waits.
        with self._instance_lock, self._session_lock:
            self._joined = None
            self._has_joined.clear()
            connection.close()
            messages = self._session.lose_instance(error)
        if not self._is_closing:
            self._tell_client(messages)

    def _restart_if_crashed(self, instance: Instance) -> None:
        time.sleep(_CRASH_PAUSE)
        is_due = time.monotonic() - self._restarted_at >= _RESTART_INTERVAL
        if is_due and instance.started_by != "service" and has_crashed(instance):
            self._restarted_at = time.monotonic()
            self._rejoin(start=True)

    def _rejoin(self, *, start: bool) -> None:
        with self._instance_lock:
            if not (self._joined or self._is_closing):
                self._join(start=start)

    def _tell_client(self, messages: list[Outgoing]) -> None:
        for message in messages:
            with self._client_lock:
                write_all(1, encode(message) + b"\n")


def _answers(message: Message | Batch, responses: list[Response]) -> list[Outgoing]:
    return [responses] if isinstance(message, Batch) else [*responses]

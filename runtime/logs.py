"""The command's log. It goes to stderr without secrets or escapes, and never blocks a call."""

import json
import logging
import os
import queue
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Final

from actors.display import printable
from actors.scrubbing import RecentSecrets, scrub
from runtime.control.instances import open_log

_BACKLOG: Final = 1000
_MAX_RECORD: Final = 16_000
_MAX_FORMER_SECRETS: Final = 1000
_FLUSH_TIMEOUT: Final = 1.0
MAX_FILE_SIZE: Final = 1 << 20

_file: Path | None = None  # What stderr is, if `keep_in` chose it.


class _Formatter(logging.Formatter):
    def __init__(self, secrets: Iterable[str]) -> None:
        time_format = "%Y-%m-%d %H:%M:%S" if _file else "%H:%M:%S"
        super().__init__("%(asctime)s %(levelname)s %(message)s", time_format)
        self._secrets = secrets
        self._former_secrets = RecentSecrets(_MAX_FORMER_SECRETS)

    def hide(self, secrets: Iterable[str]) -> None:
        self._former_secrets.add(set(self._secrets).difference(secrets))
        self._secrets = secrets

    def _scrub(self, text: str) -> str:
        return scrub(text, [*self._secrets, *self._former_secrets])[:_MAX_RECORD]

    def format(self, record: logging.LogRecord) -> str:
        text = printable(self._scrub(super().format(record)))
        return text.replace("\n", "\n    ")  # So that no text can pass for a record of its own.


class _JsonFormatter(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        if record.exc_info:
            message += f"\n{self.formatException(record.exc_info)}"
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": self._scrub(message),
        }
        return json.dumps(line | getattr(record, "facts", {}))


class _ThreadHandler(logging.Handler):
    """Writes from a thread. If nobody reads our stderr, records are dropped and calls go on."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: queue.Queue[str] = queue.Queue(_BACKLOG)
        threading.Thread(target=self._write, name="log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(queue.Full):
            self._lines.put_nowait(self.format(record) + "\n")

    def flush(self) -> None:
        deadline = time.monotonic() + _FLUSH_TIMEOUT
        while self._lines.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.005)

    def _write(self) -> None:
        while True:
            line = self._lines.get()
            with suppress(OSError, ValueError):
                if sys.stderr is sys.__stderr__:
                    # Bypasses the buffer: a stuck write would hold its lock and block our exit.
                    _write_unbuffered(line.encode())
                    if _file and os.fstat(2).st_size > MAX_FILE_SIZE:
                        keep_in(_file)
                else:
                    sys.stderr.write(line)
            self._lines.task_done()


def _write_unbuffered(data: bytes) -> None:
    """Unlike `os.write`, this gives a console of Windows text and not bytes in its code page."""
    with open(2, "wb", buffering=0, closefd=False) as stderr:
        while data and (written := stderr.write(data)):
            data = data[written:]


def keep_in(path: Path) -> None:
    """Makes this file our stderr. When it is full, it replaces the one before it."""
    global _file
    _file = path
    # On Windows, a program that has either file open puts that off until it closes the file.
    with suppress(FileNotFoundError, PermissionError):
        if path.stat().st_size > MAX_FILE_SIZE:
            path.replace(f"{path}.1")
    descriptor = open_log(path)
    os.dup2(descriptor, 2)
    os.close(descriptor)


def set_up(level: int, secrets: Iterable[str], *, as_json: bool = False) -> None:
    handler = _ThreadHandler()
    handler.setFormatter((_JsonFormatter if as_json else _Formatter)(secrets))
    # Libraries stay at WARNING: below it, they log whole requests.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for package in "runtime", "actors", "transports":
        logging.getLogger(package).setLevel(level)


def hide(secrets: Iterable[str]) -> None:
    """Has a collection of secrets, which may change, removed from all later records.

    It replaces the one before, of which a bounded number stay hidden: an old server may still run.
    """
    for handler in logging.getLogger().handlers:
        if isinstance(handler.formatter, _Formatter):
            handler.formatter.hide(secrets)


def flush() -> None:
    for handler in logging.getLogger().handlers:
        handler.flush()

"""Signals and the console on Windows."""

import sys

assert sys.platform == "win32"

import io
import msvcrt
import signal
import time
from collections.abc import Callable
from functools import cache
from typing import Any, Final, TextIO

import pywintypes
import win32api
import win32con
import win32console

TERMINATE: int = signal.SIGBREAK  # Ctrl-Break. No process can send another a SIGTERM.
HANG_UP: int | None = None

_PASTE_PAUSE: Final = 0.1
_CLOSE_TIMEOUT: Final = 5.0  # All that Windows allows.
_MAX_EVENTS: Final = 1024


def set_up_text() -> None:
    """A pipe or a file would get the ANSI code page, and a carriage return before each newline."""
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8", errors="surrogateescape")
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")


@cache  # Once is enough.
def interrupt_on_close() -> None:
    win32api.SetConsoleCtrlHandler(_on_console_event, True)


def _on_console_event(event: int) -> bool:
    """Runs in a thread of its own. Once it returns from a close, Windows ends the process."""
    if event != win32con.CTRL_CLOSE_EVENT:
        return False
    signal.raise_signal(signal.SIGINT)
    time.sleep(_CLOSE_TIMEOUT)
    return True


def is_terminal(stream: TextIO) -> bool:
    """`isatty` is true of NUL as well."""
    try:
        return stream.isatty() and _console_of(stream).GetConsoleMode() is not None
    except pywintypes.error:
        return False


def has_screen() -> bool:
    return True


def read_hidden_line(ask: Callable[[], None], size: int) -> tuple[bytes, bool]:
    console = _console_of(sys.stdin)
    before = console.GetConsoleMode()
    whole_lines = win32console.ENABLE_LINE_INPUT | win32console.ENABLE_PROCESSED_INPUT
    console.SetConsoleMode(before & ~win32console.ENABLE_ECHO_INPUT | whole_lines)
    try:
        console.FlushConsoleInputBuffer()
        ask()
        # Python reads a console as UTF-8, and raises KeyboardInterrupt for Ctrl-C.
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as keys:
            line, rest = keys.read(size), ""
        time.sleep(_PASTE_PAUSE)
        while console.GetNumberOfConsoleInputEvents():
            events = console.ReadConsoleInput(_MAX_EVENTS)
            pressed = (e for e in events if e.EventType == win32console.KEY_EVENT and e.KeyDown)
            rest += "".join(each.Char for each in pressed)
            time.sleep(_PASTE_PAUSE)
    finally:
        console.SetConsoleMode(before)
    return line, bool(rest.replace("\0", "").strip())  # A key such as Shift has no character.


def with_input(command: str) -> str:
    return f'cmd /c "{command} < FILE"'  # PowerShell has no `<`, and its pipe changes the text.


def kill_command(pid: int) -> str:
    return f"taskkill /f /pid {pid}"


def _console_of(stream: TextIO) -> Any:
    """It has a copy of the stream's handle."""
    return win32console.PyConsoleScreenBufferType(msvcrt.get_osfhandle(stream.fileno()))

"""Signals and the terminal on Linux and macOS."""

import sys

assert sys.platform != "win32"

import os
import select
import signal
from collections.abc import Callable
from typing import Final, TextIO

# Asks us to stop once the calls in flight are done.
TERMINATE: int = signal.SIGTERM
# Says that the terminal has closed, or else asks for a reload.
HANG_UP: int | None = signal.SIGHUP

_PASTE_PAUSE: Final = 0.1


def set_up_text() -> None:
    """Has stdin, stdout and stderr carry any text. Here the locale sees to that."""


def interrupt_on_close() -> None:
    """Has a terminal that closes leave us time to clean up. Here HANG_UP does that."""


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty()


def has_screen() -> bool:
    """Returns whether a browser could open a window."""
    return sys.platform == "darwin" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys())


def read_hidden_line(ask: Callable[[], None], size: int) -> tuple[bytes, bool]:
    """Returns a line typed at stdin, and whether more was pasted with it, which is dropped."""
    import termios
    import tty

    terminal = sys.stdin.fileno()
    before, hidden = termios.tcgetattr(terminal), termios.tcgetattr(terminal)
    hidden[tty.LFLAG] &= ~termios.ECHO
    termios.tcsetattr(terminal, termios.TCSAFLUSH, hidden)
    try:
        ask()
        line, rest = os.read(terminal, size), b""
        tty.setcbreak(terminal, termios.TCSANOW)  # So that an unfinished line is seen too.
        while select.select([terminal], [], [], _PASTE_PAUSE)[0]:
            if not (more := os.read(terminal, size)):
                break
            rest += more
    finally:
        termios.tcsetattr(terminal, termios.TCSAFLUSH, before)
    return line, bool(rest.strip())


def with_input(command: str) -> str:
    """Returns the command with FILE as its stdin."""
    return f"{command} < FILE"


def kill_command(pid: int) -> str:
    return f"kill {pid}"

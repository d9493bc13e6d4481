"""Signals and the console on Windows."""

import sys

assert sys.platform == "win32"

import signal

TERMINATE: int = signal.SIGBREAK  # Ctrl-Break. No process can send another a SIGTERM.
HANG_UP: int | None = None

"""Signals and the terminal on Linux and macOS."""

import sys

assert sys.platform != "win32"

import signal

# Asks us to stop once the calls in flight are done.
TERMINATE: int = signal.SIGTERM
# Says that the terminal has closed, or else asks for a reload.
HANG_UP: int | None = signal.SIGHUP

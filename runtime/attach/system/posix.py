"""A window and its instance on Linux and macOS."""

import sys

assert sys.platform != "win32"

import mmap
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress


def set_up_stdio() -> None:
    """Has `os.read` and `os.write` wait, and pass bytes as they are."""
    for descriptor in 0, 1:
        os.set_blocking(descriptor, True)


def new_buffer(size: int) -> mmap.mmap:
    """Returns memory whose pages are taken only as they are written."""
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE)


def without_launcher(command: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Takes a command of our Python. Returns it so that the process started is Python itself.

    Its environment needs the variables that are returned with it.
    """
    return list(command), {}


def start_detached(
    command: Sequence[str], environment: Mapping[str, str], stdin: int, stderr: int, timeout: float
) -> bytes | None:
    """Starts a command of our Python, which is to call `finish_detaching`. Raises OSError.

    Returns what it wrote before it closed its stdout. If that takes too long, it is killed.
    """
    with subprocess.Popen(
        command,
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=stderr,
        cwd="/",
        env=environment,
        start_new_session=True,
    ) as process:
        try:
            return process.communicate(timeout=timeout)[0]
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            return None


def finish_detaching(warn: Callable[[str], None]) -> None:
    # A client may end all of its descendants, so we cease to be one.
    if os.fork():
        os._exit(0)
    # What a window ignores or blocks is inherited, by us and by every server.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)

"""A window and its instance on Windows, where a client may keep its children in a Job Object."""

import sys

assert sys.platform == "win32"

import mmap
import msvcrt
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final

import win32api
import win32job
import winerror

from transports.win32 import os_errors

_LAUNCHER: Final = "__PYVENV_LAUNCHER__"
# A client may end all of its descendants, so the instance's parent is this, which exits at once.
# Its exit code is the instance's pid. Python removes the launcher's variable as it starts.
_PARENT: Final = f"""
import os, subprocess, sys
os.environ["{_LAUNCHER}"] = sys.argv[1]
os._exit(subprocess.Popen(sys.argv[2:], stdin=0, stdout=1, stderr=2).pid)
"""


def set_up_stdio() -> None:
    for descriptor in 0, 1:
        msvcrt.setmode(descriptor, os.O_BINARY)


def new_buffer(size: int) -> mmap.mmap:
    return mmap.mmap(-1, size)


def without_launcher(command: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """A venv's python.exe starts the real one, and keeps its stdio open for as long as that runs.

    `multiprocessing` goes around it in this way too.
    """
    return [vars(sys)["_base_executable"], *command[1:]], {_LAUNCHER: command[0]}


def start_detached(
    command: Sequence[str], environment: Mapping[str, str], stdin: int, stderr: int, timeout: float
) -> bytes | None:
    direct, _ = without_launcher(command)
    start = partial(
        subprocess.Popen[bytes],
        [direct[0], "-ISc", _PARENT, command[0], *direct],
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=stderr,
        cwd=Path(win32api.GetWindowsDirectory()).anchor,  # A current folder cannot be deleted.
        env=environment,
    )
    # A console of its own, with no window. With no console, its children would each open one.
    flags = subprocess.CREATE_NO_WINDOW
    try:
        parent = start(creationflags=flags | subprocess.CREATE_BREAKAWAY_FROM_JOB)
    except OSError as error:
        if error.winerror != winerror.ERROR_ACCESS_DENIED:
            raise
        parent = start(creationflags=flags)  # The client's job lets no process leave.
    try:
        return parent.communicate(timeout=timeout)[0]
    except subprocess.TimeoutExpired:
        with suppress(OSError):  # It still has the pipe, so the pid is still its own.
            os.kill(parent.poll() or parent.pid, signal.SIGTERM)
        return None


def finish_detaching(warn: Callable[[str], None]) -> None:
    with os_errors():
        if not win32job.IsProcessInJob(win32api.GetCurrentProcess(), None):
            return
        job = win32job.QueryInformationJobObject(None, win32job.JobObjectExtendedLimitInformation)
    if job["BasicLimitInformation"]["LimitFlags"] & win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE:
        warn(
            "This instance ends with the client that started it, whose Job Object it cannot "
            "leave. Another window then starts the next. To avoid that, start `runtime run` first."
        )

"""A window and its instance on Windows, where a client may keep its children in a Job Object."""

import sys

assert sys.platform == "win32"

import mmap
import msvcrt
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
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
import msvcrt, os, subprocess, sys
from _winapi import DUPLICATE_SAME_ACCESS, PROCESS_DUP_HANDLE
from _winapi import DuplicateHandle, GetCurrentProcess, OpenProcess
window, *handles = map(int, sys.argv[1:5])
source, target = OpenProcess(PROCESS_DUP_HANDLE, False, window), GetCurrentProcess()
for descriptor, handle in enumerate(handles):
    copy = DuplicateHandle(source, handle, target, 0, False, DUPLICATE_SAME_ACCESS)
    os.dup2(msvcrt.open_osfhandle(copy, 0), descriptor)
os.environ["{_LAUNCHER}"] = sys.argv[5]
os._exit(subprocess.Popen(sys.argv[6:], stdin=0, stdout=1, stderr=2).pid)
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
    def kill() -> None:
        is_late.set()
        with suppress(OSError):  # It still has the pipe, so the pid is still its own.
            os.kill(parent.returncode or parent.pid, signal.SIGTERM)

    is_late, timer = threading.Event(), threading.Timer(timeout, kill)
    ours, theirs = os.pipe()
    with open(ours, "rb") as pipe:
        with open(theirs, "wb"):
            parent = _start_parent(command, environment, [stdin, theirs, stderr])
            timer.start()
            parent.wait()
        said = pipe.read()
    timer.cancel()
    return None if is_late.is_set() else said


def _start_parent(
    command: Sequence[str], environment: Mapping[str, str], stdio: Sequence[int]
) -> subprocess.Popen[bytes]:
    """It copies `stdio` from us. Under Wine, its console would keep open whatever it inherited."""
    numbers = os.getpid(), *map(msvcrt.get_osfhandle, stdio)
    direct, _ = without_launcher(command)

    def start(flags: int) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [direct[0], "-ISc", _PARENT, *map(str, numbers), command[0], *direct],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=Path(win32api.GetWindowsDirectory()).anchor,  # A current folder cannot be deleted.
            env=environment,
            # A console with no window. With no console, its children would each open one.
            creationflags=subprocess.CREATE_NO_WINDOW | flags,
        )

    try:
        return start(subprocess.CREATE_BREAKAWAY_FROM_JOB)
    except OSError as error:
        if error.winerror != winerror.ERROR_ACCESS_DENIED:
            raise
        return start(0)  # The client's job lets no process leave.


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

"""A process that is in its Job Object from the moment at which it exists.

`subprocess` cannot make one. With it, a child would stay if we were killed before assigning it.
"""

import sys

assert sys.platform == "win32"

import ctypes
import errno
import msvcrt
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from ctypes import wintypes
from pathlib import Path
from typing import Any, Final, NamedTuple

import pywintypes
import trio
import win32con
import win32event
import win32process

from ...job_object import JobObject
from ...win32 import os_errors
from .windows_pipes import Handle, pipe_from_child, pipe_to_child

_HANDLE_LIST: Final = 0x2_0002
_JOB_LIST: Final = 0x2_000D
_EXTENDED_STARTUPINFO_PRESENT: Final = 0x8_0000
# A console with no window. It is not ours, so our Ctrl-C does not reach the child either.
_FLAGS: Final = (
    subprocess.CREATE_NO_WINDOW
    | win32con.CREATE_UNICODE_ENVIRONMENT
    | _EXTENDED_STARTUPINFO_PRESENT
)

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)  # pywin32 has no attribute lists.


class _StartupInfoEx(ctypes.Structure):
    _fields_ = (
        ("cb", wintypes.DWORD),
        ("unused_names", wintypes.LPWSTR * 3),
        ("unused_geometry", wintypes.DWORD * 7),
        ("dwFlags", wintypes.DWORD),
        ("wShowWindow", wintypes.WORD),
        ("cbReserved2", wintypes.WORD),
        ("lpReserved2", wintypes.LPVOID),
        ("stdio", wintypes.HANDLE * 3),
        ("lpAttributeList", wintypes.LPVOID),
    )


class _ProcessInformation(ctypes.Structure):
    _fields_ = (
        ("hProcess", wintypes.HANDLE),
        ("hThread", wintypes.HANDLE),
        ("dwProcessId", wintypes.DWORD),
        ("dwThreadId", wintypes.DWORD),
    )


class ResolvedCommand(NamedTuple):
    executable: str
    line: str
    env: Mapping[str, str]
    cwd: Path | None


class ProcessInJob:
    """Has what the launcher uses of `trio.Process`."""

    pid: int
    stdin: trio.abc.SendStream | None = None
    stdout: trio.abc.ReceiveStream | None = None
    stderr: trio.abc.ReceiveStream | None = None
    _handle: Handle

    @property
    def returncode(self) -> int | None:
        if win32event.WaitForSingleObject(self._handle, 0) == win32event.WAIT_TIMEOUT:
            return None
        return self._exit_code()

    async def wait(self) -> int:
        await trio.lowlevel.checkpoint()
        await trio.lowlevel.WaitForSingleObject(int(self._handle))
        return self._exit_code()

    def _exit_code(self) -> int:
        return int(win32process.GetExitCodeProcess(self._handle)) & 0xFFFF_FFFF

    @classmethod
    async def start(
        cls, resolved: ResolvedCommand, job: JobObject, stdin: int, stderr: int
    ) -> "ProcessInJob":
        """`stdin` and `stderr` are as in `subprocess`. Raises OSError."""
        process = cls()
        with ExitStack() as theirs, ExitStack() as on_failure:

            def connect(ours: Any, handle: Handle) -> tuple[Any, int]:
                on_failure.callback(ours.close)
                return ours, int(theirs.enter_context(closing(handle)))

            theirs.callback(os.close, nothing := os.open(os.devnull, os.O_RDWR))
            stdio = [msvcrt.get_osfhandle(nothing)] * 3
            if stdin == subprocess.PIPE:
                process.stdin, stdio[0] = connect(*pipe_to_child())
            process.stdout, stdio[1] = connect(*pipe_from_child())
            if stderr == subprocess.PIPE:
                process.stderr, stdio[2] = connect(*pipe_from_child())
            elif stderr == subprocess.STDOUT:
                stdio[2] = stdio[1]
            created = await trio.to_thread.run_sync(_create_in_job, resolved, stdio, job)
            process.pid, process._handle = created
            on_failure.pop_all()
        return process


def _create_in_job(
    resolved: ResolvedCommand, stdio: Sequence[int], job: JobObject
) -> tuple[int, Handle]:
    try:
        pid, process, thread = _create(resolved, stdio, 0, {_JOB_LIST: [job.handle]})
    except PermissionError:  # An app from the Store may start in a job of its own.
        pid, process, thread = _create(resolved, stdio, win32con.CREATE_SUSPENDED, {})
        with os_errors(), ExitStack() as on_failure:
            on_failure.callback(win32process.TerminateProcess, process, 1)
            job.assign(pid)
            win32process.ResumeThread(thread)
            on_failure.pop_all()
    thread.close()
    return pid, process


def _create(
    resolved: ResolvedCommand, stdio: Sequence[int], flags: int, lists: dict[int, list[int]]
) -> tuple[int, Handle, Handle]:
    """Returns the pid, the process and its thread. It inherits no handle but `stdio`."""
    executable, line, env, cwd = resolved
    variables, folder = [f"{name}={env[name]}" for name in sorted(env)], cwd and str(cwd)
    if "\0" in "".join([line, *variables, folder or ""]):  # It would end the text early.
        raise OSError(errno.EINVAL, "its arguments, variables or folder hold a null character")
    for handle in stdio:
        os.set_handle_inheritable(handle, True)
    info, made = _StartupInfoEx(), _ProcessInformation()
    info.cb, info.dwFlags = ctypes.sizeof(info), subprocess.STARTF_USESTDHANDLES
    info.stdio = tuple(stdio)
    with _attribute_list(lists | {_HANDLE_LIST: [*set(stdio)]}) as info.lpAttributeList:
        _check(
            _kernel32.CreateProcessW(
                executable,
                ctypes.create_unicode_buffer(line),
                None,
                None,
                True,
                _FLAGS | flags,
                ctypes.create_unicode_buffer("\0".join(variables) + "\0"),
                folder,
                ctypes.byref(info),
                ctypes.byref(made),
            )
        )
    return made.dwProcessId, pywintypes.HANDLE(made.hProcess), pywintypes.HANDLE(made.hThread)


@contextmanager
def _attribute_list(lists: Mapping[int, Sequence[int]]) -> Iterator[int]:
    """Yields the address of attributes, each of which is a list of handles."""
    initialize, size = _kernel32.InitializeProcThreadAttributeList, ctypes.c_size_t()
    initialize(None, len(lists), 0, ctypes.byref(size))  # It fails, and gives the size.
    attributes = ctypes.create_string_buffer(size.value)
    _check(initialize(attributes, len(lists), 0, ctypes.byref(size)))
    # Windows keeps only their addresses.
    arrays = {kind: (wintypes.HANDLE * len(each))(*each) for kind, each in lists.items()}
    try:
        for kind, array in arrays.items():
            value = ctypes.c_size_t(kind), array, ctypes.c_size_t(ctypes.sizeof(array))
            _check(_kernel32.UpdateProcThreadAttribute(attributes, 0, *value, None, None))
        yield ctypes.addressof(attributes)
    finally:
        _kernel32.DeleteProcThreadAttributeList(attributes)


def _check(succeeded: int) -> None:
    if not succeeded:
        raise ctypes.WinError(ctypes.get_last_error())

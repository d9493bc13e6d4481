"""Job Objects, in which Windows keeps a process together with all of its descendants."""

import sys

assert sys.platform == "win32"

import ctypes
from collections.abc import Iterator
from contextlib import closing
from ctypes import wintypes
from typing import Final

import pywintypes
import win32api
import win32con
import win32job
import win32process

from ...win32 import os_errors

_TH32CS_SNAPTHREAD: Final = 4
_KILLED: Final = 1  # The exit code, as `taskkill /f` gives.

# pywin32 cannot list threads.
_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateToolhelp32Snapshot.restype = wintypes.HANDLE


class _ThreadEntry32(ctypes.Structure):
    _fields_ = (
        ("dwSize", wintypes.DWORD),
        ("cntUsage", wintypes.DWORD),
        ("th32ThreadID", wintypes.DWORD),
        ("th32OwnerProcessID", wintypes.DWORD),
        ("tpBasePri", wintypes.LONG),
        ("tpDeltaPri", wintypes.LONG),
        ("dwFlags", wintypes.DWORD),
    )


class JobObject:
    """Only the runtime has its handle, so it is closed even if the runtime is killed.

    Each method raises OSError.
    """

    def __init__(self, *, kill_on_close: bool) -> None:
        kind = win32job.JobObjectExtendedLimitInformation
        with os_errors():
            self._handle = win32job.CreateJobObject(None, "")
            if kill_on_close:
                limits = win32job.QueryInformationJobObject(self._handle, kind)
                flag = win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
                limits["BasicLimitInformation"]["LimitFlags"] = flag
                win32job.SetInformationJobObject(self._handle, kind, limits)

    def assign_and_resume(self, pid: int) -> None:
        """Takes in a process that was created suspended, so that no child of it can be missed."""
        access = win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE
        with os_errors():
            with closing(win32api.OpenProcess(access, False, pid)) as process:
                win32job.AssignProcessToJobObject(self._handle, process)
            for id in _threads_of(pid):  # `subprocess` has closed the handle of its thread.
                with closing(win32api.OpenThread(win32con.THREAD_SUSPEND_RESUME, 0, id)) as thread:
                    win32process.ResumeThread(thread)

    def is_empty(self) -> bool:
        kind = win32job.JobObjectBasicAccountingInformation
        with os_errors():
            return not win32job.QueryInformationJobObject(self._handle, kind)["ActiveProcesses"]

    def terminate(self) -> None:
        with os_errors():
            win32job.TerminateJobObject(self._handle, _KILLED)

    def close(self) -> None:
        self._handle.close()


def _threads_of(pid: int) -> Iterator[int]:
    snapshot = wintypes.HANDLE(_kernel32.CreateToolhelp32Snapshot(_TH32CS_SNAPTHREAD, 0))
    if snapshot.value == wintypes.HANDLE(-1).value:
        raise ctypes.WinError(ctypes.get_last_error())
    with closing(pywintypes.HANDLE(snapshot.value)):
        entry, step = _ThreadEntry32(), _kernel32.Thread32First
        entry.dwSize = ctypes.sizeof(entry)
        while step(snapshot, ctypes.byref(entry)):
            if entry.th32OwnerProcessID == pid:
                yield entry.th32ThreadID
            entry.dwSize, step = ctypes.sizeof(entry), _kernel32.Thread32Next

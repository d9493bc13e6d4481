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

from .win32 import os_errors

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
    """Only its maker has its handle, so it is closed even if that process is killed.

    Each method raises OSError.
    """

    def __init__(self, *, kill_on_close: bool) -> None:
        with os_errors():
            self._handle = win32job.CreateJobObject(None, "")
        if kill_on_close:
            self._add_limit(win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE)

    def assign(self, pid: int) -> None:
        """Takes in a process, and the children that it has from now on."""
        access = win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE
        with os_errors(), closing(win32api.OpenProcess(access, False, pid)) as process:
            win32job.AssignProcessToJobObject(self._handle, process)

    def assign_and_resume(self, pid: int) -> None:
        """Takes in a process that was created suspended, so that no child of it is missed."""
        self.assign(pid)
        access = win32con.THREAD_SUSPEND_RESUME
        for id in _threads_of(pid):  # `subprocess` has closed the handle of its thread.
            with os_errors(), closing(win32api.OpenThread(access, False, id)) as thread:
                win32process.ResumeThread(thread)

    def limit_process_memory(self, most: int) -> None:
        self._add_limit(win32job.JOB_OBJECT_LIMIT_PROCESS_MEMORY, ProcessMemoryLimit=most)

    def lower_priority(self) -> None:
        """Does so for each process, because a job's limit on priority needs a privilege."""
        kind, access = win32job.JobObjectBasicProcessIdList, win32con.PROCESS_SET_INFORMATION
        with os_errors():
            for pid in win32job.QueryInformationJobObject(self._handle, kind):
                with closing(win32api.OpenProcess(access, False, pid)) as process:
                    win32process.SetPriorityClass(process, win32process.BELOW_NORMAL_PRIORITY_CLASS)

    def is_empty(self) -> bool:
        kind = win32job.JobObjectBasicAccountingInformation
        with os_errors():
            return not win32job.QueryInformationJobObject(self._handle, kind)["ActiveProcesses"]

    def terminate(self) -> None:
        with os_errors():
            win32job.TerminateJobObject(self._handle, _KILLED)

    def close(self) -> None:
        self._handle.close()

    def _add_limit(self, flag: int, **values: int) -> None:
        kind = win32job.JobObjectExtendedLimitInformation
        with os_errors():
            limits = win32job.QueryInformationJobObject(self._handle, kind)
            limits["BasicLimitInformation"]["LimitFlags"] |= flag
            win32job.SetInformationJobObject(self._handle, kind, limits | values)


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

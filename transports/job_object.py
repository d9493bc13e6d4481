"""Job Objects, in which Windows keeps a process together with all of its descendants."""

import sys

assert sys.platform == "win32"

from contextlib import closing
from typing import Final

import win32api
import win32con
import win32job
import win32process

from .win32 import os_errors

_KILLED: Final = 1  # The exit code, as `taskkill /f` gives.


class JobObject:
    """Only its maker has its handle, so it is closed even if that process is killed.

    Each method raises OSError.
    """

    def __init__(self, *, kill_on_close: bool) -> None:
        with os_errors():
            self._handle = win32job.CreateJobObject(None, "")
        if kill_on_close:
            self._add_limit(win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE)

    @property
    def handle(self) -> int:
        return int(self._handle)

    def assign(self, pid: int) -> None:
        """Takes in a process, and the children that it has from now on."""
        access = win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE
        with os_errors(), closing(win32api.OpenProcess(access, False, pid)) as process:
            win32job.AssignProcessToJobObject(self._handle, process)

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

"""The worker's limits on Windows, where a job of its own holds it and Monty's process."""

import sys

assert sys.platform == "win32"

import os

from transports.job_object import JobObject


class WindowsWorkerLimits:
    def __init__(self) -> None:
        self._job = JobObject(kill_on_close=False)
        self._job.assign(os.getpid())

    def limit_memory(self, most: int) -> None:
        self._job.limit_process_memory(most)

    def lower_priority(self) -> None:
        self._job.lower_priority()

"""Process trees: finding and signalling a child's descendants, even outside its process group.

The watchdog runs this file as a script once the runtime is gone, so it imports nothing of ours.
Without /proc, only the process group can be reached.
"""

import sys

assert sys.platform != "win32"

import os
import signal
import time
from collections.abc import Iterable
from contextlib import suppress

_GRACE = 1.5
# How long one search waits, in all, for processes that are in exec.
_EXEC_TIMEOUT = 0.5


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def _numeric_names(folder: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(folder) if name.isdigit()]
    except OSError:
        return []


def _stat(pid: int) -> list[bytes]:
    """Returns the fields of proc_pid_stat(5) from the third on, or none if the process is gone."""
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _start_time(pid: int) -> bytes | None:
    """Returns when a living process started. An id may be reused, but not with the same time."""
    stat = _stat(pid)
    return stat[19] if stat and stat[0] != b"Z" else None


def _is_whole(environment: bytes, stat: list[bytes]) -> bool:
    """Says whether all of an environment was read, given the process's state after the read."""
    if not stat:
        return True
    memory_size, start_code, env_start, env_end = (int(stat[i]) for i in (20, 23, 47, 48))
    if not environment and memory_size and not start_code:
        return False  # The new program is still being loaded.
    return len(environment) >= env_end - env_start


def _environment(pid: int, deadline: float) -> bytes:
    """Returns a process's environment. A read that overlaps an exec is cut short, so it retries."""
    while True:
        try:
            with open(f"/proc/{pid}/environ", "rb") as file:
                environment = file.read()
        except OSError:
            return b""  # It is gone or not ours to read, and waiting changes neither.
        if _is_whole(environment, _stat(pid)) or time.monotonic() > deadline:
            return environment
        time.sleep(0.001)


def kill_group(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS says the second of a zombie.
        os.killpg(group, signal.SIGKILL)


def find_marked(mark: str) -> list[int]:
    """Returns the processes with an environment entry that starts with `mark`, orphans included."""
    wanted = b"\0" + mark.encode()
    deadline = time.monotonic() + _EXEC_TIMEOUT
    return [pid for pid in _numeric_names("/proc") if wanted in b"\0" + _environment(pid, deadline)]


class ProcessTree:
    """Some process groups, and the living descendants of their leaders and of `others`."""

    def __init__(self, groups: Iterable[int], others: Iterable[int] = ()) -> None:
        self._groups = list(groups)
        self._start_times: dict[int, bytes] = {}
        self.add([*self._groups, *others])

    def add(self, pids: Iterable[int]) -> None:
        unseen, seen = set(pids), set()
        while unseen:
            seen.add(pid := unseen.pop())
            if start_time := _start_time(pid):
                self._start_times[pid] = start_time
            for thread in _numeric_names(f"/proc/{pid}/task"):
                children = _read(f"/proc/{pid}/task/{thread}/children").split()
                unseen |= set(map(int, children)) - seen

    def living(self) -> list[int]:
        return [
            pid for pid, start_time in self._start_times.items() if _start_time(pid) == start_time
        ]

    def signal(self, number: int) -> None:
        self.add(self.living())
        for group in self._groups:
            with suppress(OSError):
                os.killpg(group, number)
        for pid in self.living():
            with suppress(OSError):
                if os.getpgid(pid) not in self._groups:  # A second TERM means "hurry" to many.
                    os.kill(pid, number)


def end_all(mark: str, groups: list[int]) -> None:
    """Sends TERM and then KILL to the groups, to the marked processes and to their descendants."""
    tree = ProcessTree(groups, find_marked(mark))
    tree.signal(signal.SIGTERM)
    deadline = time.monotonic() + _GRACE
    while tree.living() and time.monotonic() < deadline:
        time.sleep(0.02)
    tree.add(find_marked(mark))
    tree.signal(signal.SIGKILL)


if __name__ == "__main__":
    end_all(sys.argv[1], [int(group) for group in sys.argv[2:]])

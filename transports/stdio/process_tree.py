"""Finding and ending all that a server started, even outside its process group.

The warden runs this file as a script once the runtime is gone, so it imports nothing of ours.
Without /proc, only the process group can be reached.
"""

import os
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

_GRACE = 1.5


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def _numbered(folder: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(folder) if name.isdigit()]
    except OSError:
        return []


def _birth(pid: int) -> bytes | None:
    """When a living process started. With its id, which may be reused, that identifies it."""
    stat = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    return stat[19] if stat and stat[0] != b"Z" else None


def bearers(mark: str) -> list[int]:
    """The processes with an environment entry that starts with `mark`, orphans included."""
    wanted = b"\0" + mark.encode()
    return [pid for pid in _numbered("/proc") if wanted in b"\0" + _read(f"/proc/{pid}/environ")]


class ProcessTree:
    """Some process groups, and the living descendants of their leaders and of `others`."""

    def __init__(self, groups: Iterable[int], others: Iterable[int] = ()) -> None:
        self._groups = list(groups)
        self._births: dict[int, bytes] = {}
        self.adopt([*self._groups, *others])

    def adopt(self, pids: Iterable[int]) -> None:
        unseen, seen = set(pids), set()
        while unseen:
            seen.add(pid := unseen.pop())
            if birth := _birth(pid):
                self._births[pid] = birth
            for thread in _numbered(f"/proc/{pid}/task"):
                children = _read(f"/proc/{pid}/task/{thread}/children").split()
                unseen |= set(map(int, children)) - seen

    def living(self) -> list[int]:
        return [pid for pid, birth in self._births.items() if _birth(pid) == birth]

    def signal(self, number: int) -> None:
        self.adopt(self.living())
        for group in self._groups:
            with suppress(OSError):
                os.killpg(group, number)
        for pid in self.living():
            with suppress(OSError):
                if os.getpgid(pid) not in self._groups:  # A second TERM means "hurry" to many.
                    os.kill(pid, number)


def sweep(mark: str, groups: list[int]) -> None:
    family = ProcessTree(groups, bearers(mark))
    family.signal(signal.SIGTERM)
    deadline = time.monotonic() + _GRACE
    while family.living() and time.monotonic() < deadline:
        time.sleep(0.02)
    family.adopt(bearers(mark))
    family.signal(signal.SIGKILL)


if __name__ == "__main__":
    sweep(sys.argv[1], [int(group) for group in sys.argv[2:]])

"""Thread limiters for work that can be slow.

Starting a process, looking up a server and writing the audit log all need trio's default limiter.
So work whose length a client or a user's function decides must never use it.
"""

from typing import Final

import trio

MAX_THREADS: Final = 40


class Threads:
    """The threads for one kind of work. Each trio run has its own, so this can be a global."""

    def __init__(self, name: str, most: int = MAX_THREADS) -> None:
        self._most = most
        self._limiter = trio.lowlevel.RunVar[trio.CapacityLimiter](name)

    @property
    def limiter(self) -> trio.CapacityLimiter:
        try:
            return self._limiter.get()
        except LookupError:
            self._limiter.set(limiter := trio.CapacityLimiter(self._most))
            return limiter

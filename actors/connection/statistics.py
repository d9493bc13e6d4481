"""How much one server has been used, and how quick it was."""

from bisect import bisect_left
from collections import deque
from typing import Final

# Seconds.
BUCKETS: Final = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, float("inf"))


class CallMetrics:
    def __init__(self) -> None:
        self.calls = self.errors = self.restarts = 0
        self.seconds = 0.0
        self.histogram = [0] * len(BUCKETS)
        self._recent: deque[float] = deque(maxlen=200)

    def note(self, seconds: float, failed: bool) -> None:
        self.calls += 1
        self.errors += failed
        self.seconds += seconds
        self.histogram[bisect_left(BUCKETS, seconds)] += 1
        self._recent.append(seconds)

    @property
    def recent_median(self) -> float | None:
        return sorted(self._recent)[len(self._recent) // 2] if self._recent else None

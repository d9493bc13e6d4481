"""A token bucket, which allows a burst of something and then a steady rate of it."""

import trio


class TokenBucket:
    def __init__(self, burst: int, per_second: float) -> None:
        self._burst = burst
        self._per_second = per_second
        self._tokens = float(burst)
        self._counted_at = trio.current_time()

    def take(self) -> bool:
        """Take one token, and return whether there was one."""
        now = trio.current_time()
        tokens = min(self._tokens + (now - self._counted_at) * self._per_second, self._burst)
        self._tokens, self._counted_at = tokens - (tokens >= 1), now
        return tokens >= 1

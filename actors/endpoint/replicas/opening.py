"""Opening streams in turns, so that one person's flood of passed messages holds up nobody else's.

All streams to a replica share one queue. Each opening takes a round trip through it, so a person
adds to that queue only as fast as the other replica takes from it.
"""

from typing import Final
from weakref import WeakValueDictionary

import trio

from transports.cluster.pair import ReplicaGone
from transports.cluster.stream import ReplicaStream
from transports.cluster.streams import ReplicaStreams

MAX_OPENING: Final = 16  # Of one person, to one replica.


class _OpeningTurns:
    def __init__(self) -> None:
        self.semaphore = trio.Semaphore(MAX_OPENING)
        self.failures = 0
        self.is_subscribed = True  # At the last failure.


class StreamOpener:
    def __init__(self, streams: ReplicaStreams) -> None:
        self._streams = streams
        self._turns = WeakValueDictionary[tuple[str, str], _OpeningTurns]()

    async def open(self, replica: str, person: str) -> ReplicaStream:
        """Raises as `ReplicaStreams.open` does."""
        turns = self._turns.setdefault((replica, person), _OpeningTurns())
        failures = turns.failures
        async with turns.semaphore:
            if turns.failures != failures:  # Else each turn would wait out the same silence.
                raise ReplicaGone(is_subscribed=turns.is_subscribed)
            try:
                return await self._streams.open(replica)
            except ReplicaGone as gone:
                turns.failures += 1
                turns.is_subscribed = gone.is_subscribed
                raise

"""The pace at which one person's sessions may use the store. What is past it waits its turn."""

from typing import Final

import trio

from actors.token_bucket import TokenBucket
from transports.cluster.interface import StoreUnavailable

BURST: Final = 200
PER_SECOND: Final = 100
MAX_WAITING: Final = 2_000


class StorePacing:
    def __init__(self) -> None:
        self._by_person: dict[str, tuple[trio.Lock, TokenBucket]] = {}

    async def wait(self, person: str) -> None:
        """Raises StoreUnavailable."""
        if person not in self._by_person:
            self._by_person[person] = trio.Lock(), TokenBucket(BURST, PER_SECOND)
        turn, bucket = self._by_person[person]
        if turn.statistics().tasks_waiting >= MAX_WAITING:
            raise StoreUnavailable("too many of this client's requests are waiting for it")
        async with turn:
            await trio.sleep(bucket.time_until(1))
            bucket.take()

    def expire(self) -> None:
        for person, (turn, bucket) in list(self._by_person.items()):
            if not (turn.locked() or bucket.time_until(BURST)):
                del self._by_person[person]

"""Clients' notifications that concern other replicas: cancellations, and changes of roots.

They go out together, ten times a second at most, so no client can flood the store with them.
"""

import itertools
from collections import Counter
from typing import Final, TypeAlias

import msgspec
import trio

from transports.cluster.bus import Bus
from transports.cluster.interface import StoreUnavailable

TOPIC: Final = "session notifications"
MAX_UNSENT_OF_PERSON: Final = 2_000
MAX_UNSENT: Final = 50_000
_PER_MESSAGE: Final = 2_000
PAUSE: Final = 0.1

# A session's key, and the digest of the id that is cancelled, or None for a change of roots.
PassedNotification: TypeAlias = tuple[str, str | None]


class NotificationOutbox:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._unsent: dict[PassedNotification, str] = {}  # With its person.
        self._counts: Counter[str] = Counter()
        self._added = trio.Event()

    def add(self, person: str, notification: PassedNotification) -> None:
        has_room = self._counts[person] < MAX_UNSENT_OF_PERSON and len(self._unsent) < MAX_UNSENT
        if has_room and notification not in self._unsent:
            self._unsent[notification] = person
            self._counts[person] += 1
            self._added.set()

    async def run(self) -> None:
        while True:
            await self._added.wait()
            self._added = trio.Event()
            while self._unsent:
                await self._send()
                await trio.sleep(PAUSE)

    async def _send(self) -> None:
        batch = dict(itertools.islice(self._unsent.items(), _PER_MESSAGE))
        for notification in batch:
            del self._unsent[notification]
        self._counts -= Counter(batch.values())
        try:
            await self._bus.broadcast(TOPIC, msgspec.msgpack.encode(list(batch)))
        except StoreUnavailable:  # Hearing one twice does no harm.
            for notification, person in batch.items():
                self.add(person, notification)


def decode_notifications(payload: bytes) -> dict[str, set[str | None]]:
    """Return them by the session's key."""
    found: dict[str, set[str | None]] = {}
    for key, cancelled in msgspec.msgpack.decode(payload, type=list[PassedNotification]):
        found.setdefault(key, set()).add(cancelled)
    return found

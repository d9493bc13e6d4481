"""Work at the store that nobody waits for. It is done in order, once the store is up."""

from collections.abc import Awaitable, Callable
from typing import Final, TypeAlias

import trio

from transports.cluster.interface import StoreUnavailable

MAX_OPTIONAL: Final = 20_000
_RETRY_AFTER: Final = 0.25

Chore: TypeAlias = Callable[[], Awaitable[object]]


class StoreChores:
    def __init__(self) -> None:
        self._due: dict[Chore, None] = {}
        self._added = trio.Event()

    def add(self, chore: Chore) -> None:
        """One that is due already is done only once."""
        self._due[chore] = None
        self._added.set()

    def add_if_room(self, chore: Chore) -> None:
        """For removing what would expire anyway."""
        if len(self._due) < MAX_OPTIONAL:
            self.add(chore)

    async def run(self) -> None:
        while True:
            await self._added.wait()
            self._added = trio.Event()
            while self._due:
                del self._due[chore := next(iter(self._due))]
                try:
                    await chore()
                except StoreUnavailable:
                    self.add(chore)
                    await trio.sleep(_RETRY_AFTER)

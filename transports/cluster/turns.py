"""Turns at the store, so that one person's flood of commands holds up nobody else's."""

from typing import Final
from weakref import WeakValueDictionary

import trio

# The library starts one command in about two rounds of the event loop, and the rest wait in it.
# That wait would count as the store's, so it is kept short.
MAX_IN_PROGRESS: Final = 32
MAX_OF_PERSON: Final = 8


class StoreTurns:
    def __init__(self) -> None:
        self.of_all = trio.Semaphore(MAX_IN_PROGRESS)
        self._by_person = WeakValueDictionary[str, trio.Semaphore]()

    def of(self, person: str) -> trio.Semaphore:
        """Hold this around commands that a person can cause at will."""
        return self._by_person.setdefault(person, trio.Semaphore(MAX_OF_PERSON))

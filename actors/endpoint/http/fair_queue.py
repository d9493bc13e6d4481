"""The fair queue, in which each caller has only a few of its requests begun in one turn.

A caller with a thousand requests at once would otherwise make every turn long, for everybody.
"""

from collections import deque
from collections.abc import Callable, Hashable
from typing import Final, Generic, TypeVar

from actors.kernel import Scheduler

T = TypeVar("T")

PER_TURN: Final = 4
# Longer turns get more done, and a caller that has been alone for a while holds up nobody.
PER_TURN_ALONE: Final = 32
_ALONE_AFTER: Final = 1000  # Requests in a row.


class FairQueue(Generic[T]):
    def __init__(self, scheduler: Scheduler, handle: Callable[[T], None]) -> None:
        self._scheduler = scheduler
        self._handle = handle
        self._handled: dict[Hashable, int] = {}  # In this turn.
        self._queued: dict[Hashable, deque[T]] = {}
        self._last_caller: Hashable = None
        self._in_a_row = 0

    def submit(self, caller: Hashable, item: T) -> None:
        """Handle an item now or in a later turn, after the caller's earlier ones."""
        self._in_a_row = self._in_a_row + 1 if caller == self._last_caller else 0
        self._last_caller, handled = caller, self._handled.get(caller, 0)
        if handled < self._per_turn and caller not in self._queued:
            self._handled[caller] = handled + 1
            return self._handle(item)
        if not self._queued:
            self._scheduler.call_soon(self._handle_queued)
        self._queued.setdefault(caller, deque()).append(item)

    @property
    def _per_turn(self) -> int:
        return PER_TURN_ALONE if self._in_a_row >= _ALONE_AFTER else PER_TURN

    def turn_ended(self) -> None:
        self._handled.clear()

    def take_all(self) -> list[T]:
        queued, self._queued = self._queued, {}
        return [item for items in queued.values() for item in items]

    def _handle_queued(self) -> None:
        for caller, items in list(self._queued.items()):
            self._handled[caller] = self._per_turn
            for _ in range(min(len(items), self._per_turn)):
                self._handle(items.popleft())
            if not items:
                del self._queued[caller]
        if self._queued:
            self._scheduler.call_soon(self._handle_queued)

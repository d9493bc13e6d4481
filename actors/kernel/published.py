"""A frozen value that one actor replaces and any task may read."""

from collections.abc import Callable
from typing import Generic, TypeVar

import trio

T = TypeVar("T")


class Published(Generic[T]):
    """Holds the latest value. It outlives its actor, so readers are served during a restart."""

    def __init__(self, value: T) -> None:
        self.value = value
        self._waiters = trio.lowlevel.ParkingLot()

    def publish(self, value: T) -> None:
        self.value = value
        if self._waiters:
            self._waiters.unpark_all()

    async def wait_until(self, condition: Callable[[T], object]) -> T:
        """Return the latest value as soon as it meets the condition."""
        await trio.lowlevel.checkpoint()
        while not condition(self.value):
            await self._waiters.park()
        return self.value

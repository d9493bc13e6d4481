"""The answer to a request, given exactly once."""

from collections.abc import Callable
from typing import Generic, TypeVar

import outcome

T = TypeVar("T")


class Reply(Generic[T]):
    """Travels inside a request. `deliver` gets the outcome, and must not wait or raise."""

    __slots__ = ("_deliver",)

    def __init__(self, deliver: Callable[[outcome.Maybe[T]], None]) -> None:
        self._deliver: Callable[[outcome.Maybe[T]], None] | None = deliver

    @property
    def settled(self) -> bool:
        return self._deliver is None

    def succeed(self, value: T) -> None:
        self._settle(outcome.Value(value))

    def fail(self, error: Exception) -> None:
        # Never trio.Cancelled: raised in another task, it would cancel the wrong scope.
        if not isinstance(error, Exception):
            raise TypeError(f"only an Exception may cross a mailbox, not {error!r}")
        self._settle(outcome.Error(error))

    def _settle(self, result: outcome.Maybe[T]) -> None:
        deliver, self._deliver = self._deliver, None
        if deliver is None:
            raise RuntimeError("this reply was already settled")
        deliver(result)

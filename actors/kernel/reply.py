"""The answer to a request, given exactly once."""

from collections.abc import Callable
from typing import Generic, TypeVar

import outcome
import trio

T = TypeVar("T")


class Reply(Generic[T]):
    """Travels inside a request, and carries its outcome back.

    `deliver` is called by whoever settles the reply, so it may only wake a task or post a message.
    """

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


class PendingReply(Generic[T]):
    """A reply that one task waits for."""

    def __init__(self) -> None:
        sender, self._receiver = trio.open_memory_channel[outcome.Maybe[T]](1)
        self.reply = Reply[T](sender.send_nowait)

    async def wait(self) -> T:
        """Return the reply's value, or raise its error."""
        return (await self._receiver.receive()).unwrap()

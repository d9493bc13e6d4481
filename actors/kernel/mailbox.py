"""The only way into an actor."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import outcome
import trio

from .reply import Reply

M = TypeVar("M")
T = TypeVar("T")


class Busy(Exception):
    """There is no room for new work just now."""


class Stopped(Exception):
    """The actor stopped before it could answer."""


class Mailbox(Generic[M]):
    """A queue that is bounded for new work, and always open to the end of old work.

    The channel itself is unbounded, so that replies and cancellations are never refused. Each of
    those stands for work that was admitted earlier, which is what bounds them.
    """

    def __init__(self, capacity: int) -> None:
        self._sender, self._receiver = trio.open_memory_channel[M](math.inf)
        self._capacity = capacity
        self._owner = trio.lowlevel.ParkingLot()
        self._asleep = False
        self.depth = 0
        self.closed = False

    def offer(self, message: M) -> None:
        """Submit new work. Raises Busy or Stopped."""
        if self.closed:
            raise Stopped
        if self.depth >= self._capacity:
            raise Busy
        self.post(message)

    def post(self, message: M) -> None:
        """Report on work already admitted. An actor that has stopped no longer cares."""
        if not self.closed:
            self.depth += 1
            self._sender.send_nowait(message)
            if self._asleep:
                self._asleep = False
                self._owner.unpark()

    async def ask(
        self, build: Callable[[Reply[T]], M], *, withdraw: Callable[[Any], M] | None = None
    ) -> T:
        """Offer a request and wait for its reply. If we are cancelled, `withdraw` says so."""
        sender, receiver = trio.open_memory_channel[outcome.Maybe[T]](1)
        message = build(Reply(sender.send_nowait))
        self.offer(message)
        try:
            result = await receiver.receive()
        except trio.Cancelled:
            if withdraw:
                self.post(withdraw(message))
            raise
        return result.unwrap()

    def tell(self, build: Callable[[Reply[None]], M]) -> trio.Event:
        """Post what must not be refused. The event is set once it has been dealt with."""
        done = trio.Event()
        self.post(build(Reply(lambda result: done.set())))
        if self.closed:
            done.set()
        return done

    async def receive(self) -> M:
        # Waiting here rather than in the channel, whose `receive` would spend a turn first.
        if self.depth:
            await trio.lowlevel.checkpoint()
        else:
            self._asleep = True
            await self._owner.park()
        self.depth -= 1
        return self._receiver.receive_nowait()

    def drain(self) -> Iterator[M]:
        """What is queued now. Whatever handling it posts waits for the next turn."""
        for _ in range(self.depth):
            self.depth -= 1
            yield self._receiver.receive_nowait()

    def close(self) -> list[M]:
        """Refuse all further messages, and return those never handled."""
        self.closed = True
        return list(self.drain())

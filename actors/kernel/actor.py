"""An actor: state, a mailbox, and a handler that never waits."""

import abc
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar, TypeVarTuple

import trio

from .mailbox import Mailbox, Stopped
from .reply import Reply

M = TypeVar("M")
Args = TypeVarTuple("Args")


class Timer:
    """A pending `Actor.after`. Its message may outlive it, so the handler checks `expired`."""

    def __init__(self, delay: float) -> None:
        self._sleep = trio.CancelScope(deadline=trio.current_time() + delay)
        self._cancelled = False
        self.expired = False

    def advance_to(self, deadline: float) -> None:
        self._sleep.deadline = min(self._sleep.deadline, deadline)

    def cancel(self) -> None:
        self._cancelled, self.expired = True, False
        self._sleep.cancel()

    async def run(self, action: Callable[[], None]) -> None:
        with self._sleep:
            await trio.sleep_forever()
        if not self._cancelled:
            self.expired = True
            action()


class Actor(abc.ABC, Generic[M]):
    """A message that wants an answer carries a `Reply` in a field named `reply`."""

    vital = True
    _nursery: trio.Nursery

    def __init__(self, name: str, *, capacity: int = 4096) -> None:
        self.name = name
        self.mailbox: Mailbox[M] = Mailbox(capacity)

    @abc.abstractmethod
    def handle(self, message: M) -> None: ...

    def started(self) -> None:
        """Called first, and again after each restart."""

    def stopped(self) -> None:
        """Called after a crash or a cancellation, to fail whatever is pending."""

    def spawn(self, function: Callable[[*Args], Awaitable[None]], *args: *Args) -> None:
        """Wait in a child task, which reports back by message."""
        self._nursery.start_soon(function, *args)

    def after(self, delay: float, message: M) -> Timer:
        timer = Timer(delay)
        self.spawn(timer.run, lambda: self.mailbox.post(message))
        return timer

    async def run(self) -> None:
        """Handle messages until cancelled. The mailbox survives a crash, for the next run."""
        message = None
        async with trio.open_nursery() as self._nursery:
            try:
                self.started()
                while True:
                    self.handle(message := await self.mailbox.receive())
                    for message in self.mailbox.drain():
                        self.handle(message)
                    message = None  # It may be large, and the next may be long in coming.
            finally:
                # At once: the child tasks may need seconds to clean up.
                self.stopped()
                _fail(message)

    def close(self) -> None:
        """There will be no next run: fail what is queued."""
        for message in self.mailbox.close():
            _fail(message)


def _fail(message: object) -> None:
    reply = getattr(message, "reply", None)
    if isinstance(reply, Reply) and not reply.settled:
        reply.fail(Stopped())

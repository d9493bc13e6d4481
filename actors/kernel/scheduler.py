"""The scheduler, through which the parts of an actor start tasks and get called back."""

import operator
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar, TypeVarTuple

import trio
from msgspec import Struct

from transports.deadlines import allow_for_lateness

T = TypeVar("T")
Args = TypeVarTuple("Args")


class Callback(Struct, frozen=True):
    """The message by which an actor has one of its own functions called."""

    scheduler: "Scheduler"
    function: Callable[[Any], object]
    argument: object


class Timer:
    """An action that is due later. Once it is cancelled, it does not run."""

    def __init__(self, delay: float, action: Callable[[], object]) -> None:
        self._sleep = trio.CancelScope(deadline=trio.current_time() + delay)
        self._action: Callable[[], object] | None = action

    def advance_to(self, deadline: float) -> None:
        self._sleep.deadline = min(self._sleep.deadline, max(deadline, trio.current_time()))

    def cancel(self) -> None:
        self._action = None
        self._sleep.cancel()

    async def _wait(self, report: Callable[["Timer"], None]) -> None:
        with self._sleep:
            await trio.sleep_forever()
        if self._action:
            await allow_for_lateness(self._sleep.deadline)
            report(self)

    def _fire(self) -> None:
        action, self._action = self._action, None
        if action:
            action()


class Scheduler:
    """Belongs to one run of one actor. Its tasks and callbacks end with that run."""

    nursery: trio.Nursery  # Set when the run begins.

    def __init__(self, post: Callable[[Callback], None]) -> None:
        self._post = post
        self.task_crashed = False

    def spawn(self, function: Callable[[*Args], Awaitable[object]], *args: *Args) -> None:
        """Start a child task of the actor."""
        self.nursery.start_soon(self._run_task, partial(function, *args), name=function)

    def call_later(self, delay: float, action: Callable[[], object]) -> Timer:
        timer = Timer(delay, action)
        self.spawn(timer._wait, self.via_mailbox(Timer._fire))
        return timer

    def call_soon(self, action: Callable[[], object]) -> None:
        """Call a function in a later turn, which is how long work goes on in steps."""
        self._post_callback(operator.call, action)

    def via_mailbox(self, function: Callable[[T], object]) -> Callable[[T], None]:
        """Wrap one of the actor's functions, so that it can be handed to another actor.

        Calling the wrapper only posts a message. This actor calls `function` when it handles that.
        """
        return partial(self._post_callback, function)

    async def _run_task(self, task: Callable[[], Awaitable[object]]) -> None:
        try:
            await task()
        except Exception:
            self.task_crashed = True
            raise

    def _post_callback(self, function: Callable[[T], object], argument: T) -> None:
        self._post(Callback(self, function, argument))

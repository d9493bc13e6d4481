"""The queue at a hook's server or function, which keeps load from deciding calls.

A hook that is overloaded passes its timeout. That would deny other clients' calls, or let a
client's own through with `on_error = "allow"`. So:

- Only a few calls of one client are at the hook at once. The rest wait here, with no timeout.
- The hook may work on one call at a time. A call's timeout therefore starts again whenever the hook
  answers an earlier one, or its server answers an earlier call of another tool.
- The hook may go on with a call that it is told to cancel, and would never say when it is done. So
  when a client cancels, the hook's call goes on and keeps its place, until an answer or a timeout.
"""

import itertools
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, Final, Generic, TypeVar
from weakref import WeakKeyDictionary

import attrs
import outcome
import trio

from actors.kernel import Scheduler, Timer
from actors.permissions import ClientLifetime
from actors.quotas import Shares

T = TypeVar("T")

PLACES_PER_CLIENT: Final = 8
PLACES_PER_PRINCIPAL: Final = 32
TIMEOUT_IF_CANCELLED: Final = 10.0  # A hook with a long timeout may be waiting for a person.


@attrs.define(eq=False)
class _HookRun(Generic[T]):
    since: float  # Its timeout counts from then.
    timeout: float
    scope: trio.CancelScope = attrs.field(factory=trio.CancelScope)
    ended: trio.Event = attrs.field(factory=trio.Event)
    number: int = attrs.field(init=False)
    timer: Timer = attrs.field(init=False)
    answer: outcome.Maybe[T] = attrs.field(init=False)


class HookQueue:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._places = WeakKeyDictionary[ClientLifetime | Shares, trio.Semaphore]()
        self._running: dict[_HookRun[Any], None] = {}  # An ordered set.
        self._numbers = itertools.count()

    async def run(
        self,
        client: ClientLifetime,
        shares: Shares,
        size: int,
        timeout: float,
        work: Callable[[], Awaitable[T]],
    ) -> T:
        """Wait for a place, then do the work, which holds `size` bytes. Raises TooSlowError."""
        with ExitStack() as held:
            shares.memory.add(size)
            held.callback(shares.memory.give_back, size)
            held.callback((await self._take(client, PLACES_PER_CLIENT)).release)
            held.callback((await self._take(shares, PLACES_PER_PRINCIPAL)).release)
            run: _HookRun[T] = _HookRun(trio.current_time(), timeout)
            self._scheduler.spawn(self._work, run, work, held.pop_all())
        try:
            await run.ended.wait()
        except trio.Cancelled:
            run.timeout = min(timeout, TIMEOUT_IF_CANCELLED)
            if run in self._running:
                run.timer.cancel()
                self._check_deadline(run)
            raise
        return run.answer.unwrap()

    def note_other_call(self) -> Callable[[], None]:
        """Note a client's own call at this server. Return what to call when that responds."""
        return partial(self._answered, next(self._numbers))

    async def _work(
        self, run: _HookRun[T], work: Callable[[], Awaitable[T]], held: ExitStack
    ) -> None:
        run.number = next(self._numbers)  # Only now, as tasks begin in any order.
        self._running[run] = None
        self._check_deadline(run)
        with held, run.scope:
            try:
                run.answer = outcome.Value(await work())
            except Exception as error:
                run.answer = outcome.Error(error)
            finally:
                run.timer.cancel()
                del self._running[run]
            self._answered(run.number)
        if run.scope.cancelled_caught:
            run.answer = outcome.Error(trio.TooSlowError())
        run.ended.set()

    async def _take(self, holder: ClientLifetime | Shares, most: int) -> trio.Semaphore:
        if (places := self._places.get(holder)) is None:
            places = self._places[holder] = trio.Semaphore(most)
        await places.acquire()
        return places

    def _check_deadline(self, run: _HookRun[Any]) -> None:
        due = run.since + run.timeout

        def check() -> None:
            if run.since + run.timeout > due:
                return self._check_deadline(run)
            run.scope.cancel()

        run.timer = self._scheduler.call_later(max(due - trio.current_time(), 0), check)

    def _answered(self, number: int) -> None:
        now = trio.current_time()
        for later in itertools.takewhile(
            lambda each: each.number > number, reversed(self._running)
        ):
            later.since = now

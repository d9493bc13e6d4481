"""The queue at a hook's server or function, which keeps load from deciding calls.

A hook that is overloaded passes its timeout. That would deny other clients' calls, or let a
client's own through with `on_error = "allow"`. So:

- Only a few calls of one client are at the hook at once. The rest wait here, with no timeout.
- The hook may work on one call at a time. A call's timeout therefore starts again whenever the hook
  answers an earlier one, or its server answers an earlier call of another tool.
- The hook may go on with a call that was cancelled, and never says when it is done. Such a call
  keeps its place for as long as an answer last took.
"""

import itertools
import math
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from typing import Final, TypeVar
from weakref import WeakKeyDictionary

import attrs
import trio

from actors.kernel import Scheduler, Timer
from actors.permissions import ClientLifetime
from actors.quotas import Shares

T = TypeVar("T")

PLACES_PER_CLIENT: Final = 8
PLACES_PER_PRINCIPAL: Final = 32
_FIRST_ESTIMATE: Final = 1.0


@attrs.define(eq=False)
class _HookRun:
    number: int
    since: float  # Its timeout counts from then.
    timeout: float
    scope: trio.CancelScope = attrs.field(factory=trio.CancelScope)
    timer: Timer = attrs.field(init=False)


class HookQueue:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._places = WeakKeyDictionary[ClientLifetime | Shares, trio.Semaphore]()
        self._running: dict[_HookRun, None] = {}  # An ordered set.
        self._numbers = itertools.count()
        self._last_duration = _FIRST_ESTIMATE
        self._busy_until = -math.inf  # With calls that were cancelled.

    async def run(
        self,
        client: ClientLifetime,
        shares: Shares,
        timeout: float,
        work: Callable[[], Awaitable[T]],
    ) -> T:
        """Wait for a place, then do the work. Raises TooSlowError."""
        with ExitStack() as places:
            places.callback((await self._take(client, PLACES_PER_CLIENT)).release)
            places.callback((await self._take(shares, PLACES_PER_PRINCIPAL)).release)
            since = max(trio.current_time(), self._busy_until)
            run = _HookRun(next(self._numbers), since, timeout)
            self._running[run] = None
            self._check_deadline(run)
            try:
                with run.scope:
                    answer = await work()
            except trio.Cancelled:
                self._scheduler.call_later(self._cancelled(run), places.pop_all().close)
                raise
            except Exception:
                self._answered(run.number)
                raise
            else:
                if run.scope.cancelled_caught:
                    raise trio.TooSlowError
                self._last_duration = max(trio.current_time() - run.since, 0)
                self._answered(run.number)
                return answer
            finally:
                run.timer.cancel()
                del self._running[run]

    def note_other_call(self) -> Callable[[], None]:
        """Note a client's own call at this server. Return what to call when that responds."""
        return partial(self._answered, next(self._numbers))

    async def _take(self, holder: ClientLifetime | Shares, most: int) -> trio.Semaphore:
        if (places := self._places.get(holder)) is None:
            places = self._places[holder] = trio.Semaphore(most)
        await places.acquire()
        return places

    def _check_deadline(self, run: _HookRun) -> None:
        due = run.since + run.timeout

        def check() -> None:
            if run.since + run.timeout > due:
                return self._check_deadline(run)
            run.scope.cancel()

        run.timer = self._scheduler.call_later(due - trio.current_time(), check)

    def _answered(self, number: int) -> None:
        self._restart_timeouts_after(number, trio.current_time())

    def _cancelled(self, run: _HookRun) -> float:
        """Return for how much longer the hook may be working on it."""
        now = trio.current_time()
        done = min(max(run.since, self._busy_until) + self._last_duration, now + run.timeout)
        self._busy_until = max(self._busy_until, done)
        self._restart_timeouts_after(run.number, done)
        return max(done - now, 0)

    def _restart_timeouts_after(self, number: int, time: float) -> None:
        for later in itertools.takewhile(
            lambda each: each.number > number, reversed(self._running)
        ):
            later.since = max(later.since, time)

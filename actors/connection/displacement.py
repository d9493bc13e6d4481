"""Displacement: noticing that a remote legacy server drops one session when it gets another.

When a session opens beside an older one, both are pinged. If the older one answers, the server can
hold several, and is not checked again. It can hold only one if either of these happens:

- The older session is lost twice, with no answer in between. Once, it may just have expired.
- It stays silent while the newer one answers, though it has no earlier call to keep it busy.

Requests wait during the first moments of a check, so that none is sent into a dead session.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Final

import attrs
import outcome

from actors import errors
from actors.kernel import Scheduler, Timer
from transports.jsonrpc import Fields, RpcError

from .lifecycle import cause_of
from .messages import Call
from .session import ServerSession
from .slot import LinkSlot

_ROUND: Final = 1.0
_HOLD: Final = 2.5
# How many rounds of silence decide. It takes far more if calls would be lost by that.
_SILENT_ROUNDS: Final = 2
_SILENT_ROUNDS_WITH_CALLS: Final = 10


@attrs.define(eq=False)
class _Pair:
    older: ServerSession
    newer: ServerSession
    earlier_calls: list[Call]  # Those that the older one had when it was pinged.
    has_newer_answered: bool = False
    silent_rounds: int = 0


class DisplacementCheck:
    def __init__(
        self, scheduler: Scheduler, *, release: Callable[[], None], displaced: Callable[[], None]
    ) -> None:
        """`release` is called when requests need wait no longer."""
        self._scheduler = scheduler
        self._release = release
        self._displaced = displaced
        self._pair: _Pair | None = None
        self._hold: Timer | None = None
        self._losses = 0
        self._is_decided = False

    @property
    def holds_requests(self) -> bool:
        return self._hold is not None

    def opened(self, newer: ServerSession, others: Sequence[LinkSlot]) -> None:
        older = next((slot.session for slot in others if slot.session), None)
        if self._is_decided or self._pair:
            return
        if not (older or any(cause_of(slot.state) for slot in others)):
            return
        if self._hold:
            self._hold.cancel()
        self._hold = self._scheduler.call_later(_HOLD, self._end_hold)
        if not older:  # It was lost during the newer one's handshake.
            return self._count_loss()
        calls = [call for call in older.in_flight.by_call if call.is_from_client]
        self._pair = pair = _Pair(older, newer, calls)
        older.request("ping", {}, partial(self._older_answered, pair))
        self._ping_newer(pair)
        self._scheduler.call_later(_ROUND, partial(self._end_round, pair))

    def closed(self, generation: int, *, is_lost: bool) -> None:
        if (pair := self._pair) and generation in (pair.older.generation, pair.newer.generation):
            self._pair = None
            if is_lost and generation == pair.older.generation:
                self._count_loss()

    def _older_answered(self, pair: _Pair, result: outcome.Maybe[Fields]) -> None:
        # A ping that timed out leaves no sign to go by, so the server has the benefit of the doubt.
        if pair is self._pair and _failure_in(result) in (None, errors.TIMED_OUT):
            self._decide(is_displaced=False)

    def _ping_newer(self, pair: _Pair) -> None:
        def answered(result: outcome.Maybe[Fields]) -> None:
            pair.has_newer_answered = _failure_in(result) is None

        pair.has_newer_answered = False
        pair.newer.request("ping", {}, answered)

    def _end_round(self, pair: _Pair) -> None:
        if pair is not self._pair:
            return
        if pair.has_newer_answered and not any(
            call in pair.older.in_flight.by_call for call in pair.earlier_calls
        ):
            pair.silent_rounds += 1
            has_calls = pair.older.in_flight.load or pair.newer.in_flight.load
            if pair.silent_rounds >= (_SILENT_ROUNDS_WITH_CALLS if has_calls else _SILENT_ROUNDS):
                return self._decide(is_displaced=True)
            self._ping_newer(pair)
        self._scheduler.call_later(_ROUND, partial(self._end_round, pair))

    def _count_loss(self) -> None:
        self._losses += 1
        if self._losses == 2:
            self._decide(is_displaced=True)

    def _decide(self, *, is_displaced: bool) -> None:
        self._pair, self._is_decided = None, True
        # A slot may be in the middle of a step.
        if is_displaced:
            self._scheduler.call_soon(self._displaced)
        self._scheduler.call_soon(self._end_hold)

    def _end_hold(self) -> None:
        if self._hold:
            self._hold.cancel()
            self._hold = None
            self._release()


def _failure_in(result: outcome.Maybe[Fields]) -> int | None:
    """Return our own error's code. A server's error is an answer like any other."""
    answer = errors.answer_in(result)
    return answer.code if isinstance(answer, RpcError) and errors.is_ours(answer) else None

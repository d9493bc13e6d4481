"""The calls in flight on one link, and whose a server's question or log line therefore is."""

import itertools
from typing import Final

import attrs
import trio

from actors.kernel import Timer

from .handshake import FIRST_CALL_ID
from .messages import Call, Recipient

# A server may go on with a cancelled call, and what it says then is still that caller's.
LINGER: Final = 10.0


@attrs.define(eq=False)
class InFlightCall:
    id: int
    call: Call
    sent_at: float
    timer: Timer | None = None
    heard_at: float = 0.0
    questions: int = 0  # Open ones. The server is not to blame for the time that they take.


class InFlightCalls:
    def __init__(self) -> None:
        self._ids = itertools.count(FIRST_CALL_ID)
        self.by_id: dict[int | None, InFlightCall] = {}
        self.by_call: dict[Call, InFlightCall] = {}
        self._by_owner: dict[Recipient, dict[InFlightCall, None]] = {}
        self._lingering: dict[Recipient, float] = {}  # Oldest first.
        self._callers: list[Recipient] = []  # The first two that this link ever had.
        self.load = 0  # Clients' calls, not our own.

    def next_id(self) -> int:
        return next(self._ids)

    def add(self, id: int, call: Call) -> InFlightCall:
        self.by_id[id] = self.by_call[call] = flight = InFlightCall(id, call, trio.current_time())
        if (owner := call.owner) is not None:
            self._by_owner.setdefault(owner, {})[flight] = None
            if len(self._callers) < 2 and owner not in self._callers:
                self._callers.append(owner)
        self.load += call.generation is None
        return flight

    def remove(self, flight: InFlightCall, *, may_go_on: bool) -> None:
        del self.by_id[flight.id], self.by_call[flight.call]
        self.load -= flight.call.generation is None
        if flight.timer:
            flight.timer.cancel()
        if (owner := flight.call.owner) is not None:
            del self._by_owner[owner][flight]
            if not self._by_owner[owner]:
                del self._by_owner[owner]
            if may_go_on:
                self._forget_lingerers()
                self._lingering.pop(owner, None)
                self._lingering[owner] = trio.current_time() + LINGER

    def sole_flight(self) -> InFlightCall | None:
        """A call of the only client that the server can be working for, if there is just one."""
        self._forget_lingerers()
        if len(self._by_owner) != 1:
            return None
        ((owner, in_flight),) = self._by_owner.items()
        if any(other is not owner for other in self._lingering):
            return None
        return next(
            (each for each in reversed(in_flight) if not each.questions), next(iter(in_flight))
        )

    def sole_caller_ever(self) -> Recipient | None:
        return self._callers[0] if len(self._callers) == 1 else None

    def _forget_lingerers(self) -> None:
        now = trio.current_time()
        for owner in list(
            itertools.takewhile(lambda o: self._lingering[o] <= now, self._lingering)
        ):
            del self._lingering[owner]

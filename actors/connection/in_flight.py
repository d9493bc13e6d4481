"""The calls in flight on one link, and which clients the server may be working for."""

import itertools
from typing import Final

import attrs
import trio

from actors.kernel import Timer

from .handshake import FIRST_CALL_ID
from .messages import Call, Owner

# A server may go on with a cancelled call, and what it sends then is still for that client.
LINGER: Final = 10.0


@attrs.define(eq=False)
class InFlightCall:
    id: int
    call: Call
    sent_at: float
    active_at: float  # The last sign of progress, from which its timeout counts.
    timer: Timer | None = None
    open_input_requests: int = 0
    task_id: str | None = None  # The server's, once it has made the call a task.
    about: "InFlightCall | None" = None  # For a request of our own about that call's task.

    def input_request_ended(self) -> None:
        self.open_input_requests -= 1
        self.active_at = trio.current_time()


class InFlightCalls:
    def __init__(self) -> None:
        self._ids = itertools.count(FIRST_CALL_ID)
        self.by_id: dict[int | None, InFlightCall] = {}
        self.by_call: dict[Call, InFlightCall] = {}
        self.by_task: dict[str | None, InFlightCall] = {}
        self._by_owner: dict[Owner, dict[InFlightCall, None]] = {}
        self._lingering: dict[Owner, float] = {}  # Until when, oldest first.
        self._first_owners: list[Owner] = []  # The first two that this link ever served.
        self.load = 0  # Clients' calls, not our own.
        self.has_had_hidden_arguments = False

    def next_id(self) -> int:
        return next(self._ids)

    def add(self, id: int, call: Call) -> InFlightCall:
        now = trio.current_time()
        self.by_id[id] = self.by_call[call] = sent = InFlightCall(id, call, now, now)
        if (owner := call.owner) is not None:
            self._by_owner.setdefault(owner, {})[sent] = None
            if len(self._first_owners) < 2 and owner not in self._first_owners:
                self._first_owners.append(owner)
        self.load += call.is_from_client
        self.has_had_hidden_arguments |= call.has_hidden_arguments
        return sent

    def became_task(self, sent: InFlightCall, id: str) -> None:
        sent.task_id, self.by_task[id] = id, sent

    def remove(self, sent: InFlightCall, *, may_go_on: bool) -> None:
        del self.by_id[sent.id], self.by_call[sent.call]
        self.load -= sent.call.is_from_client
        if sent.task_id:
            del self.by_task[sent.task_id]
        if sent.timer:
            sent.timer.cancel()
        if (owner := sent.call.owner) is not None:
            del self._by_owner[owner][sent]
            if not self._by_owner[owner]:
                del self._by_owner[owner]
            if may_go_on:
                self._expire_lingering()
                self._lingering.pop(owner, None)
                self._lingering[owner] = trio.current_time() + LINGER

    def call_of_sole_owner(self, *, ignoring_tasks: bool = False) -> InFlightCall | None:
        """Return a call of the client that the server is working for, if there is just one."""
        self._expire_lingering()
        working = self._by_owner
        if ignoring_tasks and self.by_task:
            plain = {
                owner: {each: None for each in calls if not each.task_id}
                for owner, calls in working.items()
            }
            working = {owner: calls for owner, calls in plain.items() if calls} or working
        if len(working) != 1:
            return None
        ((owner, calls),) = working.items()
        if any(other is not owner for other in self._lingering):
            return None
        not_asking = (each for each in reversed(calls) if not each.open_input_requests)
        return next(not_asking, next(iter(calls)))

    def has_siblings(self, sent: InFlightCall) -> bool:
        """Whether its client has other calls in flight."""
        return sent.call.owner is not None and len(self._by_owner.get(sent.call.owner, ())) > 1

    def sole_owner_ever(self) -> Owner | None:
        return self._first_owners[0] if len(self._first_owners) == 1 else None

    def _expire_lingering(self) -> None:
        now, lingering = trio.current_time(), self._lingering
        for owner in list(itertools.takewhile(lambda each: lingering[each] <= now, lingering)):
            del lingering[owner]

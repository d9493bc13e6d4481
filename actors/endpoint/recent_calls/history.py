"""The endpoint's history of calls: those that are running, and the records of recent ones."""

import itertools
import time
from collections.abc import Iterable
from typing import Final
from weakref import WeakKeyDictionary

import attrs
import trio

from actors.permissions import ClientLifetime

from .. import own_tools
from ..client_lifetimes import client_name
from ..request import ClientRequest
from ..stages.context import CallContext
from .records import FAILED, Caller, CallRecord, arguments_of, make_record
from .retention import KeptRecords

MAX_RUNNING_SHOWN: Final = 100
MAX_FORMER_SECRETS: Final = 1000


@attrs.frozen
class RecentCalls:
    records: tuple[CallRecord, ...]  # In the order of their ends, and then those still running.
    position: int  # How many calls have ended.
    secrets: tuple[str, ...] = attrs.field(repr=False)  # All that the records may hold.


class CallHistory:
    def __init__(self, secrets: Iterable[str] | None) -> None:
        self._last_id = 0
        self._session_numbers = itertools.count(1)
        self._callers = WeakKeyDictionary[ClientLifetime, Caller]()
        self._position = 0
        # Each with its id, and its beginning by the wall clock and by trio's.
        self._running: dict[ClientRequest, tuple[CallContext, int, float, float]] = {}
        # Apart, so that no number of successes displaces a failure.
        self._failures, self._others = KeptRecords(), KeptRecords()
        self._secrets = secrets
        # Each secret with the last call that began while it was in use, the earliest first.
        self._seen_secrets: dict[str, int] = {}

    def reconfigure(self, secrets: Iterable[str] | None) -> None:
        """With None, forget all calls and keep no more."""
        self.note_secrets()
        self._secrets = secrets
        if secrets is None:
            self._running.clear()
            self._failures, self._others = KeptRecords(), KeptRecords()

    def note_secrets(self) -> None:
        """Remember the secrets now in use, as a record outlasts a token or an entry of the config.

        The calls that may hold a secret are forgotten when that is.
        """
        seen, current = self._seen_secrets, dict.fromkeys(self._secrets or (), self._last_id)
        former = [(secret, used) for secret, used in seen.items() if secret not in current]
        if forgotten := former[:-MAX_FORMER_SECRETS]:
            for kept in self._failures, self._others:
                kept.discard(lambda record: record.id <= forgotten[-1][1])
        self._seen_secrets = dict(former[-MAX_FORMER_SECRETS:]) | current

    def begin(self, call: CallContext) -> None:
        request = call.request
        is_retry = "inputResponses" in call.params or "requestState" in call.params
        if is_retry and (earlier := self._take_earlier_round(call)):
            self._running[request] = (
                call,
                earlier.id,
                earlier.time,
                earlier.began,
            )
        else:
            self._last_id += 1
            self._running[request] = call, self._last_id, time.time(), trio.current_time()
        request.when_ended(self._ended)

    def refused(self, request: ClientRequest) -> None:
        """Note a request that is about to be refused before it reaches the call path."""
        if self._secrets is not None and request.method == "tools/call":
            self.begin(CallContext(request))

    def read(self) -> RecentCalls | None:
        if self._secrets is None:
            return None
        self.note_secrets()
        ended = sorted(self._failures.records + self._others.records, key=lambda r: r.position)
        oldest = itertools.islice(self._running.values(), MAX_RUNNING_SHOWN)
        running = [self._record(*each) for each in oldest]
        return RecentCalls((*ended, *running), self._position, tuple(self._seen_secrets))

    def _ended(self, request: ClientRequest) -> None:
        if running := self._running.pop(request, None):
            record = self._record(*running)
            if record.outcome != "input_required":  # To its client, that call has yet to end.
                self._position += 1
            (self._failures if record.outcome in FAILED else self._others).add(record)

    def _record(self, call: CallContext, id: int, time: float, began: float) -> CallRecord:
        return make_record(call, id, self._position + 1, time, began, self._caller_of(call.request))

    def _caller_of(self, request: ClientRequest) -> Caller:
        if (lifetime := request.client.lifetime) is None:
            return Caller(client_name(request), None)
        if (caller := self._callers.get(lifetime)) is None:
            caller = Caller(client_name(request), next(self._session_numbers))
            self._callers[lifetime] = caller
        return caller

    def _take_earlier_round(self, call: CallContext) -> CallRecord | None:
        """A modern client makes each round of input a request, but they are one call."""
        caller, name = self._caller_of(call.request), call.name
        waiting = [
            each
            for each in self._others.records
            if each.outcome == "input_required"
            and each.caller == caller
            and name == ((each.called_as or each.tool) if each.is_direct else own_tools.CALL)
        ]
        if not waiting:
            return None
        # The arguments may be wrapped in those of `call_tool`, or be in another order by now.
        arguments = arguments_of(call)
        earlier = next((each for each in waiting if each.arguments in arguments), waiting[-1])
        self._others.discard(lambda record: record is earlier)
        return earlier

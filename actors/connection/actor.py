"""The connection actor: one server's lines, keyed by era and owner."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Final, TypeAlias, assert_never

import attrs
import trio

from actors import errors
from actors.kernel import Actor, Timer
from transports.jsonrpc import Notification
from transports.link import LinkClosed, Unauthorized
from transports.protocol import Era

from .attempt import Ended, HandshakeDone, Received
from .lifecycle import Connected, Disabled, LinkEvent, LinkState, NeedsAuth, Pending, Trigger
from .messages import (
    Call,
    Cancel,
    ChannelNotification,
    Disable,
    Enable,
    EnsureConnected,
    Notify,
    OwnerLeft,
    Recipient,
    Reconnect,
    Report,
    Retire,
    RootsChanged,
    ServerListChanged,
    StateChanged,
    Subscribe,
)
from .server_requests import Answered
from .session import Overdue
from .slot import Due, LinkKey, LinkSlot
from .spec import ConnectLimits, ServerSpec
from .statistics import CallMetrics
from .subscriptions import ListenDue

# A client's own link closes when it has been unused this long.
OWN_LINK_IDLE: Final = 600.0
MAX_OWN_LINKS: Final = 200
# A lazy server that was started only to learn what it offers waits this long for a call.
FIRST_CALL_WAIT: Final = 3.0
_SWEEP_INTERVAL: Final = 5.0
_RETIRING_INTERVAL: Final = 0.05


@attrs.frozen
class _Sweep:
    pass


@attrs.frozen
class _IdleDue:
    pass


_TRIGGERS: Final = {Disable: Trigger.DISABLE, Enable: Trigger.ENABLE, Reconnect: Trigger.RECONNECT}

ConnectionMessage: TypeAlias = (
    Call
    | Subscribe
    | Cancel
    | EnsureConnected
    | Notify
    | OwnerLeft
    | RootsChanged
    | Disable
    | Enable
    | Reconnect
    | Retire
    | _IdleDue
    | HandshakeDone
    | Received
    | Ended
    | Answered
    | Due
    | Overdue
    | ListenDue
    | _Sweep
)


class Connection(Actor[ConnectionMessage]):
    vital = False

    def __init__(
        self,
        spec: ServerSpec,
        windows: ConnectLimits,
        report: Callable[["Connection", Report], None],
        meter: CallMetrics,
        predecessor_gone: trio.Event | None,
    ) -> None:
        super().__init__(f"connection to {spec.name}")
        self.spec = spec
        self.window = windows.of(spec)
        self.generations = itertools.count(1)
        self.meter = meter
        self.predecessor_gone = predecessor_gone
        self.life, self.gone = trio.CancelScope(), trio.Event()
        self._report = partial(report, self)
        self._idle_timer: Timer | None = None
        self._wanted = False  # Whether any client has had use for it.
        # The main line is the one that the catalog lists by, and whose state is the server's.
        self._main = LinkSlot(self, LinkKey())
        self._others: dict[LinkKey, LinkSlot] = {}
        self._speaks_legacy = spec.both_eras  # Until it declines to.
        self._sweep_timer: Timer | None = None

    @property
    def state(self) -> LinkState:
        return self._main.state

    @property
    def stderr(self) -> str:
        """Of the live link. That of a closed one is in the state's cause."""
        return self.spec.scrub(self._main.session.stderr) if self._main.session else ""

    def started(self) -> None:
        self._report(StateChanged(self.spec.name, self.state))
        self._main.apply(LinkEvent(Trigger.DUE))

    def stopped(self) -> None:
        for line in self._lines():
            line.stop()
        self._others.clear()
        self._sweep_timer = self._idle_timer = None

    def handle(self, message: ConnectionMessage) -> None:
        match message:
            case Received():
                line = message.attempt.line
                if message.attempt is line.attempt and line.session:
                    line.session.receive(message.message)
            case Call() if message.generation is None:
                self._submit(message)
            case Call():
                self._call_that_link(message)
            case Subscribe():
                self._submit(message)
            case HandshakeDone() | Ended():
                self._hear_attempt(message)
            case Cancel():
                for line in self._lines_of(None, message.request.owner):
                    line.cancel(message.request)
            case EnsureConnected():
                self._main.submit(message)
            case Notify():
                if self._main.session:
                    self._main.session.tell(message.notification)
            case Answered():
                message.server_requests.answered(message.id, message.answer)
            case Due():
                message.line.due()
            case Overdue():
                message.session.check_deadline(message.id)
            case ListenDue():
                message.subscriptions.due()
            case OwnerLeft():
                self._leave(message.owner)
            case RootsChanged():
                self._roots_changed(message.owner)
            case _Sweep():
                self._sweep()
            case _IdleDue():
                self._check_idleness()
            case Disable() | Enable() | Reconnect():
                for line in self._lines():
                    line.apply(LinkEvent(_TRIGGERS[type(message)]))
            case Retire():
                if any(line.load for line in self._lines()):
                    self.after(_RETIRING_INTERVAL, message)
                else:
                    self.life.cancel()
            case _:
                assert_never(message)

    def line_for(self, request: Call | Subscribe) -> LinkSlot:
        main = self._main
        if not (self._speaks_legacy or self.spec.isolated):
            return main
        other_era = (
            self._speaks_legacy and main.likely is Era.MODERN and not request.client_context.native
        )
        key = LinkKey(
            Era.LEGACY if other_era and request.client_context.era is Era.LEGACY else None,
            request.owner if self.spec.isolated else None,
        )
        if key == main.key or isinstance(main.state, Disabled | NeedsAuth):
            return main
        if key not in self._others:
            self._others[key] = line = LinkSlot(
                self, key, request.client_context if key.owner else None
            )
            line.likely = main.likely
            line.apply(LinkEvent(Trigger.DUE))
            if key.owner and not self._sweep_timer:
                self._sweep_timer = self.after(_SWEEP_INTERVAL, _Sweep())
        self._others[key].used_at = trio.current_time()
        return self._others[key]

    def state_changed(self, line: LinkSlot, before: LinkState) -> None:
        if isinstance(line.state, Connected) and not self._idle_timer:
            self._check_idleness()
        if line is self._main:
            self.meter.restarts += isinstance(before, Connected) and isinstance(line.state, Pending)
            self._report(StateChanged(self.spec.name, line.state))

    def list_changed(self, capability: str) -> None:
        self._report(ServerListChanged(self.spec.name, capability))

    def pushed(self, notification: Notification) -> None:
        self._report(ChannelNotification(self.spec.name, notification))

    def _lines(self) -> list[LinkSlot]:
        return [self._main, *self._others.values()]

    def _lines_of(self, *owners: Recipient | None) -> Iterator[LinkSlot]:
        for key in {LinkKey(era, owner) for era in (None, Era.LEGACY) for owner in owners}:
            if line := self._main if key == self._main.key else self._others.get(key):
                yield line

    def _submit(self, request: Call | Subscribe) -> None:
        self._wanted = True
        if len(self._others) >= MAX_OWN_LINKS and not any(self._lines_of(request.owner)):
            return request.reply.fail(errors.busy(f"Server {self.spec.name}"))
        if (line := self.line_for(request)).load >= self.spec.max_calls:
            return request.reply.fail(errors.busy(f"Server {self.spec.name}"))
        line.submit(request)

    def _call_that_link(self, call: Call) -> None:
        session = self._main.session
        try:
            if not session or session.generation != call.generation:
                raise LinkClosed("its link has closed")
            session.send(call)
        except LinkClosed as closed:
            call.reply.fail(errors.unavailable(self.spec.name, str(closed)))

    def _hear_attempt(self, report: HandshakeDone | Ended) -> None:
        line = report.attempt.line
        if report.attempt is not line.attempt:
            return
        if isinstance(report, HandshakeDone):
            if line is self._main:
                self._speaks_legacy = self.spec.both_eras  # It may have been upgraded.
            line.greeted(report)
        elif isinstance(report.error, Unauthorized):
            for each in self._lines():
                each.apply(LinkEvent(Trigger.UNAUTHORIZED, report.cause))
        elif line.key.era and not line.session and not line.subscribers.by_uri:
            self._speaks_legacy = False
            waiting = line.take_waiting()
            self._retire(line)
            for request in waiting:
                self.handle(request)
        else:
            line.ended(report)

    def _leave(self, owner: Recipient) -> None:
        for line in self._lines_of(owner):
            line.orphaned = True
            if not line.load:  # Else a call is parked, and its retry is yet to come.
                self._retire(line)

    def _roots_changed(self, owner: Recipient) -> None:
        for line in self._lines_of(owner):
            if line.session and line.session.server_info.era is Era.LEGACY:
                line.session.tell(Notification("notifications/roots/list_changed", {}))

    def _sweep(self) -> None:
        now, owned = trio.current_time(), [line for line in self._lines() if line.key.owner]
        for line in owned:
            if line.in_use:
                line.used_at = now
            elif line.orphaned or now - line.used_at >= OWN_LINK_IDLE:
                self._retire(line)
        self._sweep_timer = self.after(_SWEEP_INTERVAL, _Sweep()) if owned else None

    def _check_idleness(self) -> None:
        self._idle_timer, timeout = None, self.spec.idle_timeout
        if self.spec.lazy and not self._wanted:
            timeout = min(timeout or FIRST_CALL_WAIT, FIRST_CALL_WAIT)
        if not (timeout and any(line.session for line in self._lines())):
            return
        now, main = trio.current_time(), self._main.session
        busy = any(line.in_use for line in self._lines()) or (main and main.is_listing)
        left = timeout if busy else max(line.used_at for line in self._lines()) + timeout - now
        if left > 0:
            self._idle_timer = self.after(left, _IdleDue())
            return
        for line in list(self._others.values()):
            self._retire(line)
        self._main.apply(LinkEvent(Trigger.UNUSED))

    def _retire(self, line: LinkSlot) -> None:
        del self._others[line.key]
        line.stop()

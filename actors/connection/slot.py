"""One link through its generations: the lifecycle table, put into effect."""

import math
import random
import weakref
from typing import TYPE_CHECKING, Final, NamedTuple, TypeAlias, assert_never

import attrs
import trio

from actors import errors
from actors.kernel import Timer
from transports.link import LinkClosed
from transports.protocol import Era

from . import lifecycle
from .attempt import Attempt, Ended, HandshakeDone
from .envelope import session_capabilities
from .lifecycle import Disabled, Effect, Idle, LinkEvent, LinkState, Pending, Trigger
from .messages import Call, ClientContext, EnsureConnected, Recipient, Subscribe
from .session import ServerSession
from .subscriptions import Subscribers

if TYPE_CHECKING:
    from .actor import Connection

# A link that lasts this long has proven itself, even if nobody called.
STABLE_AFTER: Final = 10.0
# However many calls come, a server that fails is not started more often than this.
MIN_PAUSE: Final = 0.25


@attrs.frozen
class Due:
    line: "LinkSlot"


class LinkKey(NamedTuple):
    era: Era | None = None  # None: the server's own.
    owner: Recipient | None = None  # None: shared.


Wanting: TypeAlias = Call | Subscribe | EnsureConnected


class LinkSlot:
    def __init__(
        self, actor: "Connection", key: LinkKey, client_context: ClientContext | None = None
    ) -> None:
        """`terms` are the owner's, if it has one."""
        self.actor = actor
        self.key = key
        self.subscribers = Subscribers()
        self.used_at = trio.current_time()
        self.orphaned = False  # Its owner has left.
        self._spec = actor.spec
        self._terms = client_context
        self._taken_back: weakref.WeakSet[Call] = weakref.WeakSet()
        self.state: LinkState = Disabled() if actor.spec.disabled else Pending()
        if (
            key == LinkKey()
            and actor.spec.lazy
            and actor.spec.recalled_era
            and not actor.spec.disabled
        ):
            self.state = Idle()
        self.attempt: Attempt | None = None
        self.session: ServerSession | None = None
        self._waiting: dict[Wanting, None] = {}  # An ordered set.
        self._timer: Timer | None = None
        self._last_gone = actor.predecessor_gone
        # Asking a remote server costs little, and it may have been upgraded.
        stale = actor.spec.remote and actor.spec.recalled_era is Era.LEGACY
        self.likely = None if stale else actor.spec.recalled_era
        self._connected_at = 0.0
        self._not_before = -math.inf

    @property
    def load(self) -> int:
        return len(self._waiting) + (self.session.in_flight.load if self.session else 0)

    @property
    def in_use(self) -> bool:
        return bool(self.load or self.subscribers.by_uri)

    def submit(self, request: Wanting) -> None:
        if self.session and isinstance(request, Call) and not self._waiting:
            try:
                return self.session.send(request)
            except LinkClosed:
                pass
        self._waiting[request] = None
        self.apply(LinkEvent(Trigger.WANTED))

    def take_back(self, call: Call) -> bool:
        """Keep for the next link a call that this one was not allowed to make, but only once."""
        if call.generation is not None or call in self._taken_back:
            return False
        self._taken_back.add(call)
        self._waiting[call] = None
        return True

    def take_waiting(self) -> list[Wanting]:
        waiting, self._waiting = self._waiting, {}
        return list(waiting)

    def cancel(self, request: Call | Subscribe) -> None:
        if request in self._waiting:
            del self._waiting[request]
            request.reply.fail(errors.cancelled())
        elif isinstance(request, Subscribe):
            if self.subscribers.remove(request) and self.session:
                self.session.subscriptions.unwanted(request.uri)
        elif self.session:
            self.session.cancel(request, errors.cancelled())

    def due(self) -> None:
        if self._timer and self._timer.expired:
            self._timer = None
            self.apply(LinkEvent(Trigger.DUE))

    def greeted(self, report: HandshakeDone) -> None:
        self.likely = report.server_info.era
        self._connected_at = self.used_at = trio.current_time()
        generation = next(self.actor.generations)
        self.session = ServerSession(self, report.link, report.server_info, generation)
        self.session.subscriptions.start()
        self.apply(
            LinkEvent(Trigger.GREETED, server_info=report.server_info, generation=generation)
        )

    def ended(self, report: Ended) -> None:
        now = trio.current_time()
        proven = bool(
            self.session and (self.session.served or now - self._connected_at >= STABLE_AFTER)
        )
        trigger = lifecycle.ending(self.state, proven=proven)
        if isinstance(report.error, trio.TooSlowError):
            # Perhaps our first message wedged it. Open with the other one next time.
            self.likely = None if self.likely is Era.LEGACY else Era.LEGACY
        self._not_before = now if trigger is Trigger.CLOSED else now + MIN_PAUSE
        self.apply(LinkEvent(trigger, report.cause))
        if self._waiting:
            self.apply(LinkEvent(Trigger.WANTED))

    def stop(self) -> None:
        """Fail everything, and be as if never started."""
        self._hang_up("the runtime stopped it")
        self._fail_waiting("the runtime stopped it")
        self.state = self.state if isinstance(self.state, Disabled | Idle) else Pending()

    def apply(self, event: LinkEvent) -> None:
        before = self.state
        self.state, effects = lifecycle.step(before, event)
        for effect in effects:
            self._perform(effect)
        if self.state is not before:
            self.actor.state_changed(self, before)

    def _perform(self, effect: Effect) -> None:
        match effect:
            case Effect.DIAL:
                self._dial()
            case Effect.PAUSE:
                delay = lifecycle.pause(self.state, random.random())
                self._timer = self.actor.after(delay, Due(self))
            case Effect.HURRY:
                if self._timer:
                    self._timer.advance_to(self._not_before)
            case Effect.HANG_UP:
                self._hang_up(self._reason())
            case Effect.SEND_WAITING:
                self._send_waiting()
            case Effect.FAIL_WAITING:
                self._fail_waiting(self._reason())
            case _:
                assert_never(effect)

    def _reason(self) -> str:
        cause = lifecycle.cause_of(self.state)
        return cause.reason if cause else f"it is {self.state.label}"

    def _dial(self) -> None:
        self.attempt = Attempt(
            spec=self._spec,
            line=self,
            pinned=self.key.era or self._spec.era,
            likely=self.likely,
            capabilities=session_capabilities(self._spec, self._terms),
            window=self.actor.window,
            report=self.actor.mailbox.post,
        )
        self.actor.spawn(self.attempt.run, self._last_gone)
        self._last_gone = self.attempt.gone

    def _hang_up(self, reason: str) -> None:
        if self._timer:
            self._timer.cancel()
        if self.attempt:
            self.attempt.abandon()
        if self.session:
            self.session.close(reason)
        self._timer = self.attempt = self.session = None

    def _send_waiting(self) -> None:
        assert self.session
        for request in list(self._waiting):
            if isinstance(request, EnsureConnected):
                request.reply.succeed(None)
            elif (line := self.actor.line_for(request)) is not self:
                line.submit(request)  # Only the greeting could show that another suits it better.
            elif isinstance(request, Subscribe):
                self.subscribers.add(request)
                self.session.subscriptions.wanted(request.uri)
            else:
                try:
                    self.session.send(request)
                except LinkClosed:
                    return  # It never left, so it can wait for the next link.
            del self._waiting[request]

    def _fail_waiting(self, reason: str) -> None:
        for request in self.take_waiting():
            request.reply.fail(errors.unavailable(self._spec.name, reason))

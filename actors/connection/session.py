"""One live link. Our own ids and progress tokens replace the callers'."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Final

import attrs
import outcome
import trio

from actors import errors
from actors.kernel import Reply
from transports.decoder import Batch, Unreadable
from transports.jsonrpc import (
    Failure,
    Fields,
    Message,
    Notification,
    Request,
    RpcError,
    Success,
    members,
    pack,
    read_id,
)
from transports.link import Delivery, Incoming, Link, LinkClosed, Lost
from transports.protocol import (
    CHANNEL,
    CHANNEL_PERMISSION,
    LIST_FLAGS,
    LOG_LEVELS,
    SUBSCRIPTION_ID,
    Era,
)

from .envelope import wire_params
from .handshake import ServerInfo, request_number
from .in_flight import InFlightCall, InFlightCalls
from .messages import Call, ClientContext, Recipient
from .server_requests import ServerRequests
from .subscriptions import LegacySubscriptions, ModernSubscriptions

if TYPE_CHECKING:
    from .slot import LinkSlot

_LIST_CHANGES: Final = {f"notifications/{each}/list_changed": each for each in LIST_FLAGS}


@attrs.frozen
class Overdue:
    session: "ServerSession"
    id: int


class ServerSession:
    def __init__(
        self, line: "LinkSlot", link: Link, server_info: ServerInfo, generation: int
    ) -> None:
        self._line = line
        self._link = link
        self._meter = line.actor.meter
        self._log_level: str | None = None
        self.server_info = server_info
        self.generation = generation
        self.spec, self.owner = line.actor.spec, line.key.owner
        self.post, self.after = line.actor.mailbox.post, line.actor.after
        self.list_changed = line.actor.list_changed
        self.served = False
        self.in_flight = InFlightCalls()
        self.server_requests = ServerRequests(self)
        self.subscriptions = (
            ModernSubscriptions if server_info.era is Era.MODERN else LegacySubscriptions
        )(self, line.subscribers)

    @property
    def stderr(self) -> str:
        return self._link.stderr

    @property
    def is_listing(self) -> bool:
        return any(call.method.endswith("/list") for call in self.in_flight.by_call)

    def send(self, call: Call) -> None:
        """Raises LinkClosed if the call could not be sent, and so has not run."""
        if self._link.congested and call.generation is None:
            return call.reply.fail(errors.busy(f"Server {self.spec.name}"))
        if call.client_context.log_level or self._log_level:
            self._open_log(call.client_context)
        id, timeout = self.in_flight.next_id(), self._timeout(call)
        # Progress extends a timeout, so it is asked for even if the caller has no use for it.
        token = id if call.wants_progress or (timeout and call.generation is None) else None
        params = wire_params(call, self.spec, self.server_info.era, token)
        self._link.send(Request(id, call.method, params, None, call.headers, call.context))
        flight = self.in_flight.add(id, call)
        if timeout:
            flight.timer = self.after(timeout, Overdue(self, id))
            flight.heard_at = trio.current_time()

    def request(
        self,
        method: str,
        params: Fields,
        settled: Callable[[outcome.Maybe[Fields]], None] = lambda result: None,
        recipient: Recipient | None = None,
    ) -> Call:
        """A request of our own. `settled` is called within the actor, and never at once."""
        call = Call(
            method=method,
            params=params,
            reply=Reply(settled),
            recipient=recipient,
            generation=self.generation,
        )
        try:
            self.send(call)
        except LinkClosed:  # Word of that is on its way, and will settle it.
            self.in_flight.add(self.in_flight.next_id(), call)
        return call

    def tell(self, message: Message) -> None:
        """Send what needs no answer."""
        with suppress(LinkClosed):
            if not self._link.congested:
                self._link.send(message)

    def cancel(self, call: Call, error: RpcError) -> None:
        if flight := self.in_flight.by_call.get(call):
            self.tell(Notification("notifications/cancelled", pack({"requestId": flight.id})))
            self._settle(flight, error, may_go_on=True)

    def check_deadline(self, id: int) -> None:
        if (flight := self.in_flight.by_id.get(id)) and (timeout := self._timeout(flight.call)):
            left = timeout if flight.questions else flight.heard_at + timeout - trio.current_time()
            if left > 0:
                flight.timer = self.after(left, Overdue(self, id))
            else:
                self.cancel(flight.call, errors.timed_out(self.spec.name, timeout))

    def close(self, reason: str) -> None:
        self.subscriptions.close()
        self.server_requests.close()
        for flight in list(self.in_flight.by_id.values()):
            self._settle(flight, errors.interrupted(self.spec.name, reason))

    def receive(self, message: Incoming) -> None:
        match message:
            case Success():
                self._answered(message.id, message.result)
            case Failure():
                self._answered(message.id, message.error)
            case Notification():
                self._notified(message)
            case Request():
                self.server_requests.asked(message)
            case Unreadable(is_response=True) if message.id is not None:
                self._lose(Lost(message.id, f"its reply could not be read. {message.error}"))
            case Unreadable() if message.id is not None:
                self.tell(Failure(message.id, message.error))
            case Lost():
                self._lose(message)
            case Batch():
                for item in message.items:
                    self.receive(item)

    def _timeout(self, call: Call) -> float | None:
        if call.generation is None:
            return self.spec.call_timeout
        return None if call.method == "subscriptions/listen" else self.spec.request_timeout

    def _open_log(self, client_context: ClientContext) -> None:
        """A session has one level, so it gets the lowest wanted. The endpoint filters by client."""
        level, known = client_context.wanted_level, self._log_level
        if (
            self.server_info.era is Era.MODERN
            or not level
            or not self.server_info.offers("logging")
        ):
            return
        if known is None or LOG_LEVELS.index(level) < LOG_LEVELS.index(known):
            self._log_level = level
            self.request("logging/setLevel", pack({"level": level}))

    def _answered(self, id: object, answer: Fields | RpcError) -> None:
        # With no flight, it is a stray, a repeat, or too late.
        if flight := self.in_flight.by_id.get(request_number(id)):
            self.served = self.served or flight.call.generation is None
            if isinstance(answer, RpcError):
                self.server_requests.failed(flight, answer)
            self._settle(flight, answer)

    def _lose(self, lost: Lost) -> None:
        if not (flight := self.in_flight.by_id.get(request_number(lost.id))):
            return
        name, reason = self.spec.name, self.spec.scrub(lost.reason)
        if lost.delivery is Delivery.MAY_HAVE_RUN:
            self.cancel(flight.call, errors.interrupted(name, reason))
        elif lost.delivery is Delivery.TURNED_AWAY and self._line.take_back(flight.call):
            self.in_flight.remove(flight, may_go_on=False)
        else:
            self._settle(flight, errors.unavailable(name, reason))

    def _settle(
        self, flight: InFlightCall, answer: Fields | RpcError, *, may_go_on: bool = False
    ) -> None:
        self.in_flight.remove(flight, may_go_on=may_go_on)
        if flight.call.generation is None:
            self._line.used_at = now = trio.current_time()
            self._meter.note(now - flight.sent_at, isinstance(answer, RpcError))
        if isinstance(answer, RpcError):
            flight.call.reply.fail(answer)
        else:
            flight.call.reply.succeed(answer)

    def _notified(self, notification: Notification) -> None:
        method, params = notification.method, notification.params
        if method == "notifications/progress":
            if flight := self.in_flight.by_id.get(request_number(read_id(params, "progressToken"))):
                flight.heard_at = trio.current_time()
                if flight.call.wants_progress and flight.call.recipient:
                    flight.call.recipient.hear(notification)
        elif capability := _LIST_CHANGES.get(method):
            self.list_changed(capability)
        elif method == "notifications/resources/updated":
            self._line.subscribers.updated(notification)
        elif method == "notifications/subscriptions/acknowledged":
            id = read_id(members(params, "_meta"), SUBSCRIPTION_ID) or notification.parent
            flight = self.in_flight.by_id.get(request_number(id))
            if flight and flight.call.generation is not None and flight.call.recipient:
                flight.call.recipient.hear(notification)
        elif (name := method.removeprefix("notifications/")) in (CHANNEL, CHANNEL_PERMISSION):
            if self.spec.channel and not self.owner and self.server_info.tries(name):
                self._line.actor.pushed(notification)
        else:
            self.server_requests.notified(notification)

"""The calls in flight on one live link. Our own ids and tokens replace the callers'."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from typing import Final

import attrs
import trio

from actors import errors
from actors.kernel import Timer
from transports.decoding import Batch, Unreadable
from transports.jsonrpc import (
    METHOD_NOT_FOUND,
    Failure,
    Fields,
    Message,
    Notification,
    Request,
    RpcError,
    Success,
    pack,
    raw,
    read_id,
    respond,
)
from transports.link import Incoming, Link, LinkClosed, Lost

from .envelope import wire_params
from .handshake import FIRST_CALL_ID, Greeting, request_number
from .messages import Call
from .spec import ServerSpec

_LIST_CHANGES: Final = {
    f"notifications/{capability}/list_changed": capability
    for capability in ("tools", "prompts", "resources")
}


@attrs.define
class _Flight:
    call: Call
    timer: Timer | None = None
    heard_at: float = 0.0


@attrs.define(eq=False, kw_only=True)
class Session:
    spec: ServerSpec
    link: Link
    greeting: Greeting
    set_timer: Callable[[float, int], Timer]  # Has `check_deadline` called for that request.
    list_changed: Callable[[str], None]
    served: bool = attrs.field(default=False, init=False)
    _ids: "itertools.count[int]" = attrs.field(
        factory=lambda: itertools.count(FIRST_CALL_ID), init=False
    )
    _flights: dict[int, _Flight] = attrs.field(factory=dict, init=False)
    _ids_by_call: dict[Call, int] = attrs.field(factory=dict, init=False)

    @property
    def load(self) -> int:
        return len(self._flights)

    def send(self, call: Call) -> None:
        """Raises LinkClosed if the call could not be sent, and so has not run."""
        if self.link.congested:
            return call.reply.fail(errors.busy(f"Server {self.spec.name}"))
        id, timeout = next(self._ids), self._timeout(call)
        # Progress extends a timeout, so it is asked for even if the caller has no use for it.
        token = id if call.wants_progress or (timeout and call.generation is None) else None
        params = wire_params(call, self.greeting.era, token)
        self.link.send(Request(id, call.method, params, headers=call.headers))
        self._flights[id] = flight = _Flight(call)
        self._ids_by_call[call] = id
        if timeout:
            flight.timer, flight.heard_at = self.set_timer(timeout, id), trio.current_time()

    def cancel(self, call: Call, error: RpcError) -> None:
        if (id := self._ids_by_call.get(call)) is not None:
            self._settle(id, error)
            self._tell(Notification("notifications/cancelled", pack({"requestId": id})))

    def check_deadline(self, id: int) -> None:
        if (flight := self._flights.get(id)) and (timeout := self._timeout(flight.call)):
            if (left := flight.heard_at + timeout - trio.current_time()) > 0:
                flight.timer = self.set_timer(left, id)
            else:
                self.cancel(flight.call, errors.timed_out(self.spec.name, timeout))

    def close(self, reason: str) -> None:
        for id in list(self._flights):
            self._settle(id, errors.interrupted(self.spec.name, reason))

    def receive(self, message: Incoming) -> None:
        match message:
            case Success():
                self._answered(message.id, message.result)
            case Failure():
                self._answered(message.id, message.error)
            case Notification():
                self._notified(message)
            case Request():
                self._tell(respond(message.id, self._answer(message)))
            case Unreadable(is_response=True):
                self._lose(message.id, f"its reply could not be read. {message.error}")
            case Unreadable() if message.id is not None:
                self._tell(Failure(message.id, message.error))
            case Lost():
                self._lose(message.id, message.reason)
            case Batch():
                for item in message.items:
                    self.receive(item)

    def _timeout(self, call: Call) -> float | None:
        return self.spec.call_timeout if call.generation is None else self.spec.request_timeout

    def _answered(self, id: object, answer: Fields | RpcError) -> None:
        if (call := self._settle(request_number(id), answer)) and call.generation is None:
            self.served = True

    def _lose(self, id: object, reason: str) -> None:
        error = errors.interrupted(self.spec.name, self.spec.scrub(reason))
        self._settle(request_number(id), error)

    def _settle(self, id: int | None, answer: Fields | RpcError) -> Call | None:
        if id is None or (flight := self._flights.pop(id, None)) is None:
            return None  # A stray, a repeat, or too late.
        del self._ids_by_call[flight.call]
        if flight.timer:
            flight.timer.cancel()
        if isinstance(answer, RpcError):
            flight.call.reply.fail(answer)
        else:
            flight.call.reply.succeed(answer)
        return flight.call

    def _notified(self, notification: Notification) -> None:
        if notification.method == "notifications/progress":
            self._progressed(notification)
        elif capability := _LIST_CHANGES.get(notification.method):
            self.list_changed(capability)

    def _progressed(self, notification: Notification) -> None:
        id = request_number(read_id(notification.params, "progressToken"))
        if id is not None and (flight := self._flights.get(id)):
            flight.heard_at = trio.current_time()
            if flight.call.wants_progress and flight.call.audience:
                flight.call.audience.hear(notification)

    def _answer(self, request: Request) -> Fields | RpcError:
        if request.method == "ping":
            return {}
        if request.method == "roots/list":
            return {"roots": raw([{"uri": uri} for uri in self.spec.roots or ()])}
        return RpcError(METHOD_NOT_FOUND, f"This client does not support {request.method}.")

    def _tell(self, message: Message) -> None:
        """Send what needs no answer. If the link has closed, word of that is on its way."""
        with suppress(LinkClosed):
            self.link.send(message)

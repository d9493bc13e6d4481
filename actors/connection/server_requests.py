"""What a legacy server asks of a client or logs to it, steered to the right one or to none."""

import logging
from collections import OrderedDict
from typing import TYPE_CHECKING, Final

import attrs
import outcome
import trio

from actors import errors
from actors.kernel import Reply
from transports.jsonrpc import (
    METHOD_NOT_FOUND,
    Fields,
    Id,
    Notification,
    Request,
    RpcError,
    members,
    raw,
    read,
    read_id,
    respond,
)
from transports.protocol import URL_ELICITATION_REQUIRED

from .handshake import request_number
from .in_flight import InFlightCall
from .messages import InputRequest, InputRequestCancelled, Recipient
from .spec import ServerSpec

if TYPE_CHECKING:
    from .session import ServerSession

logger = logging.getLogger(__name__)

MAX_OPEN_QUESTIONS: Final = 1000
_QUESTIONS: Final = "elicitation/create", "sampling/createMessage", "roots/list"


def configured_roots(spec: ServerSpec) -> Fields:
    return {"roots": raw([{"uri": uri} for uri in spec.roots or ()])}


@attrs.frozen
class Answered:
    server_requests: "ServerRequests"
    id: Id
    answer: outcome.Maybe[Fields]


@attrs.frozen
class _Open:
    question: InputRequest
    recipient: Recipient
    flight: InFlightCall | None


class ServerRequests:
    def __init__(self, session: "ServerSession") -> None:
        self._session = session
        self._open: dict[Id | None, _Open] = {}
        # Who was sent to each URL, and so may hear that the visit is over.
        self._visitors: OrderedDict[str | None, Recipient] = OrderedDict()

    def asked(self, request: Request) -> None:
        try:
            if (answer := self._own_answer(request)) is None:
                return self._pass_on(request)
            self._session.tell(respond(request.id, answer))
        except RpcError as error:
            self._session.tell(respond(request.id, error))

    def answered(self, id: Id, answer: outcome.Maybe[Fields]) -> None:
        if self._close(id):
            given = answer.value if isinstance(answer, outcome.Value) else answer.error
            given = given if isinstance(given, dict | RpcError) else errors.cancelled()
            self._session.tell(respond(id, given))

    def notified(self, notification: Notification) -> None:
        match notification.method:
            case "notifications/message":
                self._log(notification)
            case "notifications/cancelled":
                if closed := self._close(read_id(notification.params, "requestId")):
                    closed.recipient.hear(InputRequestCancelled(closed.question))
            case "notifications/elicitation/complete":
                id = read(notification.params, "elicitationId", str)
                if visitor := self._visitors.pop(id, None):
                    visitor.hear(notification)

    def failed(self, flight: InFlightCall, error: RpcError) -> None:
        if error.code == URL_ELICITATION_REQUIRED:
            for each in read(members(error.fields, "data"), "elicitations", list[Fields]) or ():
                self._note_visitor(each, flight.call.owner)

    def close(self) -> None:
        while self._open:
            _, closed = self._open.popitem()
            closed.recipient.hear(InputRequestCancelled(closed.question))

    def _own_answer(self, request: Request) -> Fields | None:
        spec = self._session.spec
        if request.method == "ping":
            return {}
        if request.method not in _QUESTIONS:
            raise RpcError(METHOD_NOT_FOUND, f"This client does not support {request.method}.")
        # A shared server would go on using one client's roots for the others.
        someone_knows = spec.roots is None and (self._session.owner or spec.roots_from)
        if request.method == "roots/list" and not someone_knows:
            return configured_roots(spec)
        return None

    def _pass_on(self, request: Request) -> None:
        session = self._session
        if len(self._open) >= MAX_OPEN_QUESTIONS or request.id in self._open:
            raise errors.busy("The client")
        flight = self._flight_of(request.parent)
        recipient = flight.call.recipient if flight else session.owner
        if request.method == "roots/list" and not session.owner:
            recipient = session.spec.roots_from
        if recipient is None:
            refusal = errors.unattributable(session.spec.name)
            logger.warning("%s", refusal)
            raise refusal
        reply = Reply[Fields](lambda answer: session.post(Answered(self, request.id, answer)))
        question = InputRequest(request.method, request.params, reply)
        self._open[request.id] = _Open(question, recipient, flight)
        if flight:
            flight.questions += 1
        self._note_visitor(request.params, flight.call.owner if flight else session.owner)
        recipient.hear(question)

    def _flight_of(self, parent: Id | None) -> InFlightCall | None:
        in_flight = self._session.in_flight
        return (
            in_flight.sole_flight()
            if parent is None
            else in_flight.by_id.get(request_number(parent))
        )

    def _log(self, message: Notification) -> None:
        session = self._session
        if flight := self._flight_of(message.parent):
            recipient = flight.call.recipient
        else:
            recipient = session.owner or session.in_flight.sole_caller_ever()
        if recipient:
            recipient.hear(message)

    def _note_visitor(self, elicitation: Fields, visitor: Recipient | None) -> None:
        if visitor and (id := read(elicitation, "elicitationId", str)):
            self._visitors[id] = visitor
            if len(self._visitors) > MAX_OPEN_QUESTIONS:
                self._visitors.popitem(last=False)

    def _close(self, id: Id | None) -> _Open | None:
        if (closed := self._open.pop(id, None)) and closed.flight:
            closed.flight.questions -= 1
            closed.flight.heard_at = trio.current_time()
        return closed

"""A legacy server's own requests and log messages, passed to the client that they are for.

Such a message does not name the call that it belongs to. Over HTTP, the stream that it came on
does. Otherwise it is passed on only if the server can be working for just one client.
"""

import logging
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Final

import attrs
import outcome
import trio

from actors import errors
from actors.kernel import Reply
from actors.token_bucket import TokenBucket
from transports.jsonrpc import (
    METHOD_NOT_FOUND,
    Fields,
    Id,
    Notification,
    Request,
    Response,
    RpcError,
    members,
    raw,
    read,
    read_id,
    respond,
    size_of,
)
from transports.protocol import URL_ELICITATION_REQUIRED

from .handshake import request_number
from .in_flight import InFlightCall, InFlightCalls
from .messages import Call, InputRequest, InputRequestCancelled, Owner, Recipient
from .roots_wait import RootsWait
from .services import LinkServices
from .spec import ServerSpec

logger = logging.getLogger(__name__)

MAX_OPEN_REQUESTS: Final = 1000
_MAX_ID_LENGTH: Final = 1024  # Each response repeats the id.
_INPUT_METHODS: Final = "elicitation/create", "sampling/createMessage", "roots/list"


def configured_roots(spec: ServerSpec) -> Fields:
    return {"roots": raw([{"uri": uri} for uri in spec.roots or ()])}


@attrs.frozen
class _OpenRequest:
    input_request: InputRequest
    recipient: Recipient
    during: InFlightCall | None

    def cancel(self) -> None:
        self.recipient(InputRequestCancelled(self.input_request))


class ServerRequests:
    def __init__(
        self,
        services: LinkServices,
        owner: Owner | None,
        in_flight: InFlightCalls,
        send: Callable[[Response], None],
        *,
        roots_wait: RootsWait,
        next_call: Callable[[], Call | None],
    ) -> None:
        """`next_call` returns the first of the calls that wait to be sent."""
        self._spec = services.spec
        self._scheduler = services.scheduler
        self._memory = services.memory
        self._owner = owner
        self._in_flight = in_flight
        self._send = send
        self._roots_wait = roots_wait
        self._next_call = next_call
        # Pings and refusals past this rate get no response. Over HTTP each would take a POST.
        self._own_responses = TokenBucket(burst=1000, per_second=100)
        self._open: dict[Id | None, _OpenRequest] = {}
        # Who got each URL elicitation, and so may be told that it is complete.
        self._url_elicitations: OrderedDict[str | None, Owner] = OrderedDict()

    def requested(self, request: Request) -> None:
        if len(str(request.id)) > _MAX_ID_LENGTH:
            return
        try:
            if (result := self._own_result(request)) is None:
                self._pass_on(request)
            elif request.method != "ping" or self._own_responses.take():
                self._send(respond(request.id, result))
        except RpcError as error:
            self.refuse(request.id, error)
        if request.method == "roots/list":
            is_open = request.id in self._open
            (self._roots_wait.roots_asked_for if is_open else self._roots_wait.roots_given)()

    def refuse(self, id: Id, error: RpcError) -> None:
        if self._own_responses.take():
            self._send(respond(id, error))

    def notified(self, notification: Notification) -> None:
        match notification.method:
            case "notifications/message":
                self._pass_on_log(notification)
            case "notifications/cancelled":
                if opened := self._take(read_id(notification.params, "requestId")):
                    opened.cancel()
            case "notifications/elicitation/complete":
                id = read(notification.params, "elicitationId", str)
                if owner := self._url_elicitations.pop(id, None):
                    owner.recipient(notification)

    def call_failed(self, sent: InFlightCall, error: RpcError) -> None:
        if error.code == URL_ELICITATION_REQUIRED:
            for each in read(members(error.fields, "data"), "elicitations", list[Fields]) or ():
                self._note_url_elicitation(each, sent.call.owner)

    def close(self) -> None:
        for id, opened in list(self._open.items()):
            self._take(id)
            opened.cancel()

    def _own_result(self, request: Request) -> Fields | None:
        if request.method == "ping":
            return {}
        if request.method not in _INPUT_METHODS:
            raise RpcError(
                METHOD_NOT_FOUND, f"This client does not support {request.method[:100]}."
            )
        # A shared server would go on using one client's roots for the others.
        someone_has_roots = self._spec.roots is None and (self._owner or self._spec.roots_from)
        if request.method == "roots/list" and not someone_has_roots:
            return configured_roots(self._spec)
        return None

    def _pass_on(self, request: Request) -> None:
        if len(self._open) >= MAX_OPEN_REQUESTS or request.id in self._open:
            raise errors.busy("The client")
        during = self._call_of(request.parent)
        if request.method == "roots/list" and not self._owner:
            recipient = self._spec.roots_from
        elif during:
            recipient = during.call.recipient
        elif request.method == "roots/list" and (call := self._next_call()):
            recipient = call.recipient  # A modern client can be asked only within a request.
        else:
            recipient = self._owner.recipient if self._owner else None
        if recipient is None:
            refusal = errors.unattributable(self._spec.name)
            logger.warning("%s", refusal)
            raise refusal
        if not self._memory.take(size_of(request.params)):
            raise errors.busy("The client")
        reply = Reply[Fields](self._scheduler.via_mailbox(partial(self._answered, request.id)))
        input_request = InputRequest(request.method, request.params, reply)
        self._open[request.id] = _OpenRequest(input_request, recipient, during)
        if during:
            during.open_input_requests += 1
        self._note_url_elicitation(request.params, during.call.owner if during else self._owner)
        recipient(input_request)

    def _answered(self, id: Id, answer: outcome.Maybe[Fields]) -> None:
        if opened := self._take(id):
            given = answer.value if isinstance(answer, outcome.Value) else answer.error
            given = given if isinstance(given, dict | RpcError) else errors.cancelled()
            self._send(respond(id, given))
            if opened.input_request.method == "roots/list":
                self._roots_wait.roots_given()

    def _call_of(self, parent: Id | None) -> InFlightCall | None:
        if parent is None:
            return self._in_flight.call_of_sole_owner()
        return self._in_flight.by_id.get(request_number(parent))

    def _pass_on_log(self, message: Notification) -> None:
        if during := self._call_of(message.parent):
            if during.call.recipient:
                during.call.recipient(message)
        elif owner := self._owner or self._in_flight.sole_owner_ever():
            owner.recipient(message)

    def _note_url_elicitation(self, elicitation: Fields, owner: Owner | None) -> None:
        if owner and (id := read(elicitation, "elicitationId", str)):
            self._url_elicitations[id] = owner
            if len(self._url_elicitations) > MAX_OPEN_REQUESTS:
                self._url_elicitations.popitem(last=False)

    def _take(self, id: Id | None) -> _OpenRequest | None:
        if opened := self._open.pop(id, None):
            self._memory.give_back(size_of(opened.input_request.params))
        if opened and opened.during:
            opened.during.open_input_requests -= 1
            opened.during.active_at = trio.current_time()
        return opened

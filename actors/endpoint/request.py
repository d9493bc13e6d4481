"""One request of one client, from its arrival to its response.

A request is answered or cancelled exactly once, and whatever comes after that is dropped.

    OPEN               →  any other but UNCLAIMED
    AWAITING_APPROVAL  →  OPEN, PARKED, CLOSED
    LISTENING          →  CLOSED
    PARKED             →  OPEN (the retry came), UNCLAIMED (answered), CLOSED (cancelled)
    UNCLAIMED          →  CLOSED (the retry came, and got the answer)

A modern client cannot be sent a request for input. Its own request is parked instead: it gets
`input_required`, and retries with the input. The retry then takes the place of the first request
within the same object, so nobody who holds that object need know.

A request that becomes a task goes on in the same way. Its client is sent the task, and that takes
the place of the responder.

A call that a script makes is a request too. Its client knows only of its `parent`, the request that
runs the script, so that is the one which asks for input, and is parked.
"""

import enum
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Final

from actors import errors
from actors.connection import ClientContext, Project
from transports.jsonrpc import (
    Failure,
    Fields,
    Notification,
    Request,
    Response,
    RpcError,
    Success,
    answer_of,
    internal_error,
    size_of,
)
from transports.members import MEMBER_SIZE
from transports.protocol import TARGET_KEYS

from . import eras
from .client import Client, Responder, TaskResponder
from .spans import SpanOfRequest

logger = logging.getLogger(__name__)

# A smaller answer is always sent. A client that does not read those is served no further.
_BIG_ANSWER: Final = 64 << 10
_BIG_TASK_RESULT: Final = 4 << 10
_FEW_MEMBERS: Final = 512  # A request of so few bytes has few members.


def size_of_context(context: ClientContext) -> int:
    """Return what its decoded members take, beside the message that they came in."""
    return MEMBER_SIZE * (len(context.capabilities) + len(context.info))


def size_of_answer(answer: Fields | RpcError) -> int:
    return size_of(answer.fields if isinstance(answer, RpcError) else answer)


class RequestStatus(enum.Enum):
    OPEN = "the client awaits the response"
    AWAITING_APPROVAL = "open, while a person is asked whether it may run"
    LISTENING = "an acknowledged subscriptions/listen"
    PARKED = "the client was sent input_required, and has yet to retry"
    UNCLAIMED = "answered while it was parked"
    CLOSED = "responded to, or cancelled"

    def __init__(self, meaning: str) -> None:
        self.has_ended = self._name_ in ("UNCLAIMED", "CLOSED")


class ClientRequest:
    expects_task = False  # Whether its client can take nothing but a task or an error.
    task: TaskResponder | None = None
    project: Project | None = None  # Its client's, when it began.
    parent: "ClientRequest | None" = None
    script_failure: Callable[[str], Fields] | None = None  # A script's answer, given a reason.
    span: SpanOfRequest | None = None  # Set if traces are exported. It ends with the response.
    rounds = 0  # How often it has been parked.
    # These three are set only in a cluster.
    is_at_home = False  # Whether it belongs on this replica, whatever it names.
    home_problem: RpcError | None = None  # Why its owner's home could not serve it.
    is_counted_here = False  # Whether only this replica's rate limits would know its retry.
    _awaited_approvals = 0

    def __init__(
        self,
        client: Client,
        message: Request,
        meta: Fields,
        client_context: ClientContext,
        responder: Responder,
        size: int,
        headers: dict[str, str] | None = None,
    ) -> None:
        self.client = client
        self.shares = client.shares
        self.size = size  # In bytes: as it arrived, and what decoding has added if that is much.
        if size > _FEW_MEMBERS:
            self.size += size_of_context(client_context) + MEMBER_SIZE * (
                len(message.params) + len(meta)
            )
        self.id = message.id
        self.method = message.method
        self.params = message.params
        self.meta = meta
        self.client_context = client_context
        self.responder = responder
        self.headers = headers  # If it came over HTTP.
        self.status = RequestStatus.OPEN
        self.answered_with: Fields | RpcError | None = None
        self._clean_ups: list[Callable[[ClientRequest], object]] = []

    @property
    def is_awaited(self) -> bool:
        """Whether its responder is yet to be finished, which is still so during clean-ups."""
        return self.client.requests.get(self.id) is self or self.task is not None

    def when_ended(self, clean_up: Callable[["ClientRequest"], object]) -> None:
        """Have a function called once this is answered or cancelled, before the client hears."""
        self._clean_ups.append(clean_up)

    def emit(self, message: Notification | Request) -> bool:
        """Send something ahead of the response. Return whether it can reach the client."""
        if self.status.has_ended or self.status is RequestStatus.PARKED:
            return False
        return self.responder.emit(message)

    def answer(self, answer: Fields | RpcError) -> None:
        if self.status.has_ended:
            return
        if not self._make_room_for(answer):
            acted = self.method in TARGET_KEYS
            answer = errors.result_dropped() if acted else errors.share_used(errors.MEMORY)
        self.answered_with = answer
        if self.status is RequestStatus.PARKED:
            self._end(RequestStatus.UNCLAIMED)
        else:
            self._end(RequestStatus.CLOSED)
            self._respond(answer)

    def cancel(self) -> None:
        if self.status.has_ended:
            return
        is_parked = self.status is RequestStatus.PARKED
        self._end(RequestStatus.CLOSED)
        if not is_parked:
            self._respond(None)

    @contextmanager
    def awaiting_approval(self) -> Iterator[None]:
        request = self.parent or self
        request._awaited_approvals += 1
        request._change(RequestStatus.OPEN, RequestStatus.AWAITING_APPROVAL)
        try:
            yield
        finally:
            request._awaited_approvals -= 1
            if not request._awaited_approvals:
                request._change(RequestStatus.AWAITING_APPROVAL, RequestStatus.OPEN)

    def listen(self) -> None:
        self._change(RequestStatus.OPEN, RequestStatus.LISTENING)

    def park(self, input_required: Fields) -> None:
        self.status = RequestStatus.PARKED
        self.rounds += 1
        self._send(Success(self.id, input_required))

    def continue_as(self, task: TaskResponder, created: Fields) -> None:
        self._send(Success(self.id, created))
        self.task = self.responder = task

    def resume(self, retry: "ClientRequest") -> None:
        """Go on as the retry, which ends with no response of its own."""
        retry._end(RequestStatus.CLOSED)
        self.client, self.id, self.params = retry.client, retry.id, retry.params
        self.meta, self.client_context, self.responder = (
            retry.meta,
            retry.client_context,
            retry.responder,
        )
        if self.span and self.span.target and retry.span:
            retry.span.set_target(self.span.target)
        self.headers, self.span = retry.headers, retry.span
        self.client.requests[self.id] = self
        if self.answered_with is None:
            self.status = RequestStatus.OPEN
        else:
            self.status = RequestStatus.CLOSED
            self._respond(self.answered_with)

    def _change(self, before: RequestStatus, after: RequestStatus) -> None:
        if self.status is before:
            self.status = after

    def _end(self, status: RequestStatus) -> None:
        self.status = status
        clean_ups, self._clean_ups = self._clean_ups, []
        for clean_up in clean_ups:
            try:
                clean_up(self)
            except Exception:  # The client must get its response all the same.
                logger.exception("Cleaning up after a %s request failed", self.method[:100])

    def _make_room_for(self, answer: Fields | RpcError) -> bool:
        size = size_of_answer(answer)
        if self.task:  # Its result is kept, and needs as much room again to be read.
            return size <= _BIG_TASK_RESULT or self.shares.memory.make_room(2 * size)
        return size <= _BIG_ANSWER or self.shares.memory.make_room(size)

    def _respond(self, answer: Fields | RpcError | None) -> None:
        self._send(None if answer is None else self._response(answer))

    def _response(self, answer: Fields | RpcError) -> Response:
        try:
            if self.expects_task and not (self.task or isinstance(answer, RpcError)):
                answer = errors.no_task(answer)
            if isinstance(answer, RpcError):
                return Failure(self.id, eras.error_for(self.client_context, answer))
            return Success(self.id, eras.result_for(self.client_context, self.method, answer))
        except Exception:
            logger.exception("The result of a %s request could not be sent", self.method[:100])
            return Failure(self.id, internal_error())

    def _send(self, response: Response | None) -> None:
        if self.span:
            self.span.end(answer_of(response) if response else None)
        if not self.task:
            del self.client.requests[self.id]
        self.responder.finish(response)

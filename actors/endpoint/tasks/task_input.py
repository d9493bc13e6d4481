"""A task's requests for input. They stay open whichever clients come and go.

A modern client reads them in `tasks/get`, and answers with `tasks/update`. A legacy one is sent
each as a request, during `tasks/result` or else on its own stream.
"""

import itertools
from collections.abc import Reversible
from functools import partial
from typing import NamedTuple, Protocol

import outcome

from actors import errors
from actors.connection import InputRequest, InputRequestCancelled
from actors.connection.related_task import with_related_task, without_related_task
from actors.kernel import Reply
from transports.jsonrpc import Fields, RpcError, read
from transports.protocol import Era

from ..client import Client, Responder
from ..input_requests import InputRequests, as_input_requests, can_answer
from ..request import ClientRequest


class InputObserver(Protocol):
    def __call__(self, *, has_new_input: bool = False) -> None: ...


class _SentCopy(NamedTuple):
    """A copy of an input request, as one legacy client has been sent it."""

    copy: InputRequest
    client: Client
    during: ClientRequest | None
    stream: Responder | None  # The client's own, at that time.


class TaskInput:
    def __init__(
        self,
        input_requests: InputRequests,
        task_id: str,
        request: ClientRequest,
        waiters: Reversible[ClientRequest],
        changed: InputObserver,
    ) -> None:
        self._input_requests = input_requests
        self._task_id = task_id
        self._request = request
        self._waiters = waiters
        self._changed = changed
        self._keys = (f"q{number}" for number in itertools.count(1))
        self._open: dict[str, InputRequest] = {}
        self._delivered: dict[str, _SentCopy] = {}

    @property
    def is_required(self) -> bool:
        return bool(self._open)

    def as_input_requests(self) -> object:
        return as_input_requests(self._open)

    def receive(self, message: InputRequest | InputRequestCancelled) -> None:
        if isinstance(message, InputRequestCancelled):
            for key in [key for key, each in self._open.items() if each is message.input_request]:
                self._close(key)
            return
        self._open[key := next(self._keys)] = message
        self._changed(has_new_input=True)
        if waiter := self._latest_waiter_for(key):
            self._deliver(key, waiter.client, waiter)
        elif self._request.client_context.era is Era.LEGACY:
            self._deliver(key, self._request.client, None)

    def waiter_came(self, waiter: ClientRequest) -> None:
        """Put the open requests to a `tasks/result`. The stream of an earlier one may be dead."""
        for key in list(self._open):
            sent, client = self._delivered.get(key), waiter.client
            has_it = sent and not sent.during and client.stream and sent.stream is client.stream
            if not has_it and self._can_answer(waiter, key):
                self._deliver(key, client, waiter)

    def waiter_left(self, waiter: ClientRequest) -> None:
        """Put its requests to another. If there is none, its client may yet answer."""
        for key in [key for key, sent in self._delivered.items() if sent.during is waiter]:
            if other := self._latest_waiter_for(key):
                self._deliver(key, other.client, other)

    def respond(self, responses: Fields) -> None:
        """Take the `inputResponses` of `tasks/update`. Keys that are not open are ignored."""
        for key in list(self._open):
            if (response := read(responses, key, Fields)) is not None:
                self._close(key).reply.succeed(response)

    def _latest_waiter_for(self, key: str) -> ClientRequest | None:
        return next((w for w in reversed(self._waiters) if self._can_answer(w, key)), None)

    def _can_answer(self, waiter: ClientRequest, key: str) -> bool:
        return can_answer(waiter.client_context, self._open[key].method, self._open[key].params)

    def _deliver(self, key: str, client: Client, during: ClientRequest | None) -> None:
        self._withdraw(key)
        original = self._open[key]
        params = with_related_task(original.params, self._task_id)
        copy = InputRequest(original.method, params, Reply(partial(self._answered, key)))
        self._delivered[key] = _SentCopy(copy, client, during, client.stream)
        # Outside the waiter, so that it stays open if the client stops waiting for the result.
        self._input_requests.ask_outside_request(client, copy, via=during)

    def _answered(self, key: str, result: outcome.Maybe[Fields]) -> None:
        if not self._delivered.pop(key, None):
            return
        if not isinstance(answer := errors.answer_in(result), RpcError):
            self._close(key).reply.succeed(without_related_task(answer))
        elif answer.code not in (errors.CANCELLED, errors.UNANSWERABLE):  # Else it never heard.
            self._close(key).reply.fail(answer)

    def _withdraw(self, key: str) -> None:
        if sent := self._delivered.pop(key, None):
            self._input_requests.withdraw(sent.client, sent.during, sent.copy)

    def _close(self, key: str) -> InputRequest:
        input_request = self._open.pop(key)
        self._withdraw(key)
        if not self._request.status.has_ended:  # Else the task is about to announce its end.
            self._changed()
        return input_request

"""One request of one client, on its way to an answer."""

from collections.abc import Callable

import attrs

from actors.connection import ClientContext, InputRequest
from transports.jsonrpc import Fields, Notification, Request, Response, RpcError, Success, respond

from . import eras
from .client import Client, Responder


@attrs.define(eq=False)
class ClientRequest:
    """Ends exactly once, by `answer` or `cancel`. Whatever comes after that is dropped.

    A modern client's exchange can be parked while the client works on a question. Its retry then
    takes the place of the first request, so nobody who holds the exchange need know.
    """

    client: Client
    request: Request
    meta: Fields
    client_context: ClientContext
    responder: Responder
    headers: dict[str, str] | None = None  # Of a modern HTTP request, to check against its body.
    on_cancel: Callable[[], object] | None = None
    questions: dict[str, InputRequest] | None = None
    parked: bool = False
    approving: bool = False  # A person is being asked whether it may run.
    approved: bool = False
    done: bool = False
    answered_with: Fields | RpcError | None = None
    _on_end: tuple[Callable[[], object], ...] = ()

    def at_end(self, action: Callable[[], object]) -> None:
        self._on_end += (action,)

    def emit(self, message: Notification | Request) -> bool:
        return not (self.done or self.parked) and self.responder.emit(message)

    def answer(self, answer: Fields | RpcError) -> None:
        if not self.done:
            self.answered_with = answer
            self._end()

    def cancel(self) -> None:
        if not self.done:
            if self.on_cancel:
                self.on_cancel()
            self._end()

    def park(self, input_required: Fields) -> None:
        self.parked = True
        self._send(Success(self.request.id, input_required))

    def resume(self, retry: "ClientRequest") -> None:
        self.client, self.request, self.meta = retry.client, retry.request, retry.meta
        self.client_context, self.responder, self.parked = (
            retry.client_context,
            retry.responder,
            False,
        )
        self.client.exchanges[self.request.id] = self
        if self.done:  # The answer came while it was away.
            self._respond()

    def _end(self) -> None:
        actions, self._on_end, self.on_cancel = self._on_end, (), None
        self.done = True
        for action in actions:
            action()
        if not self.parked:
            self._respond()

    def _respond(self) -> None:
        if (answer := self.answered_with) is None:
            return self._send(None)
        if isinstance(answer, RpcError):
            answer = eras.error_for(self.client_context, answer)
        else:
            answer = eras.result_for(self.client_context, self.request.method, answer)
        self._send(respond(self.request.id, answer))

    def _send(self, response: Response | None) -> None:
        del self.client.exchanges[self.request.id]
        self.responder.finish(response)

"""Putting questions to clients: as requests to a legacy one, as `input_required` to a modern."""

import itertools
import secrets
from functools import partial
from typing import Final

import trio

from actors import errors
from actors.connection import ClientContext, InputRequest, InputRequestCancelled, ServerMessage
from transports.jsonrpc import (
    METHOD_NOT_FOUND,
    Failure,
    Fields,
    Notification,
    Request,
    Response,
    RpcError,
    members,
    pack,
    raw,
    read,
    without,
)
from transports.protocol import TARGET_KEYS, Era

from . import request_state
from .client import Client
from .request import ClientRequest

MAX_PARKED: Final = 10_000


def can_answer(client_context: ClientContext, method: str, params: Fields) -> bool:
    if (offer := read(client_context.capabilities, method.partition("/")[0], Fields)) is None:
        return False
    if method == "elicitation/create":
        mode = read(params, "mode", str) or "form"
        return mode in offer or (mode == "form" and "url" not in offer)
    return "tools" in offer or "tools" not in params


class InputRequests:
    def __init__(self) -> None:
        self.sealer = request_state.Sealer()
        self.parked: dict[str, tuple[ClientRequest, float]] = {}  # By ticket, oldest first.
        self._keys = (f"q{number}" for number in itertools.count(1))
        self._interviewed: set[ClientRequest] = set()

    def ask(self, exchange: ClientRequest, *questions: InputRequest) -> None:
        """Each reply is settled, at the latest when the exchange ends."""
        modern = exchange.client_context.era is Era.MODERN
        for question in questions:
            if exchange.done:
                question.reply.fail(errors.cancelled())
            elif len(self.parked) >= MAX_PARKED and modern:
                question.reply.fail(errors.busy("The endpoint"))
            elif not can_answer(exchange.client_context, question.method, question.params) or (
                modern and exchange.request.method not in TARGET_KEYS
            ):
                question.reply.fail(_unsupported(question))
            else:
                self._open_questions(exchange)[key := next(self._keys)] = question
                if not modern:
                    self._send(exchange.client, exchange, key, question)
        if modern:
            self._park_if_asking(exchange)

    def hear(self, exchange: ClientRequest, news: ServerMessage) -> None:
        if isinstance(news, InputRequest):
            self.ask(exchange, news)
        elif isinstance(news, InputRequestCancelled):
            self.withdraw(exchange.client, exchange, news.input_request)

    def ask_aside(self, client: Client, question: InputRequest) -> None:
        """For a question that belongs to no request. Only a legacy client can be asked one."""
        if client.client_context and can_answer(
            client.client_context, question.method, question.params
        ):
            self._send(client, None, next(self._keys), question)
        else:
            question.reply.fail(_unsupported(question))

    def withdraw(
        self, client: Client, exchange: ClientRequest | None, question: InputRequest
    ) -> None:
        for key in [key for key, each in client.asked.items() if each is question]:
            del client.asked[key]
            cancellation = Notification("notifications/cancelled", pack({"requestId": key}))
            if not (exchange and not exchange.parked and exchange.responder.emit(cancellation)):
                client.emit(cancellation)
        if not question.reply.settled:
            question.reply.fail(errors.cancelled())

    def answered(self, client: Client, response: Response) -> None:
        if question := client.asked.pop(response.id, None):
            if isinstance(response, Failure):
                question.reply.fail(response.error)
            else:
                question.reply.succeed(response.result)

    def resume(self, ticket: str, retry: ClientRequest) -> None:
        """Raises RpcError."""
        if ticket not in self.parked:
            raise request_state.stale()
        exchange, _ = self.parked.pop(ticket)
        exchange.resume(retry)
        responses = members(retry.request.params, "inputResponses")
        for key, question in list((exchange.questions or {}).items()):
            if (
                response := read(responses, key, Fields)
            ) is not None and not question.reply.settled:
                question.reply.succeed(response)
        self._park_if_asking(exchange)

    def expire(self) -> None:
        now = trio.current_time()
        for ticket in list(itertools.takewhile(lambda t: self.parked[t][1] <= now, self.parked)):
            self.parked.pop(ticket)[0].cancel()

    def abandon(self, client: Client) -> None:
        """No retry can come from a client whose link has closed."""
        for ticket in [t for t, (exchange, _) in self.parked.items() if exchange.client is client]:
            self.parked.pop(ticket)[0].cancel()

    def stop(self) -> None:
        self.parked.clear()
        for exchange in list(self._interviewed):
            exchange.answer(errors.busy("The endpoint"))

    def _open_questions(self, exchange: ClientRequest) -> dict[str, InputRequest]:
        if exchange.questions is None:
            self._interviewed.add(exchange)
            exchange.at_end(partial(self._conclude, exchange))
        known = exchange.questions or {}
        exchange.questions = {key: each for key, each in known.items() if not each.reply.settled}
        return exchange.questions

    def _conclude(self, exchange: ClientRequest) -> None:
        self._interviewed.discard(exchange)
        for question in (exchange.questions or {}).values():
            self.withdraw(exchange.client, exchange, question)

    def _send(
        self, client: Client, exchange: ClientRequest | None, key: str, question: InputRequest
    ) -> None:
        params = question.params
        if (
            read(params, "mode", str) == "url"
        ):  # The legacy era wants an id, which the modern lacks.
            params = {"elicitationId": raw(secrets.token_hex(8))} | params
        request = Request(key, question.method, params)
        if (exchange and exchange.emit(request)) or client.emit(request):
            client.asked[key] = question
        else:
            question.reply.fail(
                errors.unanswerable("The client has no stream open for a question.")
            )

    def _park_if_asking(self, exchange: ClientRequest) -> None:
        if exchange.done or exchange.parked or not exchange.questions:
            return
        requests = {
            key: {"method": each.method, "params": without(each.params, "elicitationId", "_meta")}
            for key, each in self._open_questions(exchange).items()
        }
        if requests:
            ticket = secrets.token_urlsafe(16)
            self.parked[ticket] = exchange, trio.current_time() + request_state.LIFETIME
            state = self.sealer.seal(request_state.RequestState(parked=ticket), exchange)
            result = {"resultType": "input_required", "inputRequests": requests}
            exchange.park(pack(result | {"requestState": state}))


def _unsupported(question: InputRequest) -> RpcError:
    return RpcError(METHOD_NOT_FOUND, f"The client does not support this {question.method[:100]}.")

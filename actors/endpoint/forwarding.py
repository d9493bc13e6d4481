"""One request on its way to a server and back, through any questions. It needs no task."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Final

import outcome
import trio
from msgspec import Struct

from actors import errors
from actors.connection import (
    Call,
    Cancel,
    Connection,
    InputRequest,
    ServerMessage,
    Subscribe,
    configured_roots,
)
from actors.kernel import Busy, Reply, Stopped
from transports.jsonrpc import Fields, Notification, RpcError, members, pack, raw, read, without
from transports.protocol import URL_ELICITATION_REQUIRED, Era

from . import eras
from .client import Client, Heard
from .input_requests import can_answer
from .request import ClientRequest
from .request_state import RequestState

if TYPE_CHECKING:
    from .actor import Endpoint

MAX_ROUNDS: Final = 10
# A server may ask for a retry with no question, while it waits for something itself.
_FIRST_PAUSE: Final = 0.05
_MAX_PAUSE: Final = 5.0
_ELICIT: Final = "elicitation/create"


class Settled(Struct, frozen=True):
    relay: "ForwardedRequest"
    result: outcome.Maybe[Fields]


def connection_to(endpoint: "Endpoint", server: str) -> Connection:
    """Raises RpcError."""
    if (connection := endpoint.pool.get(server)) is None:
        raise errors.unavailable(server, "it was removed")
    return connection


def offer(connection: Connection, request: Call | Subscribe, client: Client) -> None:
    """Raises RpcError."""
    try:
        connection.mailbox.offer(request)
    except Busy:
        raise errors.busy(f"Server {connection.spec.name}") from None
    except Stopped:
        raise errors.unavailable(connection.spec.name, "the runtime stopped it") from None
    if connection.spec.isolated and not client.stands_for:
        client.isolating.add(connection)


class ForwardedRequest:
    def __init__(
        self,
        endpoint: "Endpoint",
        exchange: ClientRequest,
        server: str,
        params: Fields,
        *,
        headers: Mapping[str, str] | None = None,
        shape: Callable[[Fields], Fields] | None = None,
        context: object = None,
    ) -> None:
        """`shape` is applied to the final result."""
        self._endpoint = endpoint
        self._exchange = exchange
        self._server = server
        self._params = without(params, "_meta", "task")  # We offer no tasks, so ask for none.
        self._headers = headers
        self._shape = shape
        self._context = context
        self._owner = exchange.client.owner
        self._rounds = 0

    def start(self) -> None:
        exchange = self._exchange
        self._connection = connection = connection_to(self._endpoint, self._server)
        call = Call(
            method=exchange.request.method,
            params=self._params,
            meta=exchange.meta and without(exchange.meta, *eras.ENVELOPE_KEYS),
            client_context=exchange.client_context,
            recipient=self.hear,
            owner=self._owner,
            wants_progress="progressToken" in exchange.meta,
            headers=self._headers,
            context=self._context,
            reply=Reply(self._report),
        )
        offer(connection, call, exchange.client)
        self._endpoint.relays.add(self)
        exchange.on_cancel = lambda: connection.mailbox.post(Cancel(call))

    def abort(self) -> None:
        if withdraw := self._exchange.on_cancel:
            withdraw()
        self._exchange.answer(errors.interrupted(self._server, "the runtime stopped"))

    def hear(self, news: ServerMessage) -> None:
        self._endpoint.mailbox.post(Heard(self._pass_on, news))

    def settled(self, result: outcome.Maybe[Fields]) -> None:
        self._endpoint.relays.discard(self)
        self._exchange.on_cancel = None
        self._endpoint.proceed(self._exchange, self._conclude, result)

    def _report(self, result: outcome.Maybe[Fields]) -> None:
        self._endpoint.mailbox.post(Settled(self, result))

    def _pass_on(self, news: ServerMessage) -> None:
        exchange = self._exchange
        if not isinstance(news, Notification):
            self._endpoint.input_requests.hear(exchange, news)
        elif news.method == "notifications/progress":
            if token := exchange.meta.get("progressToken"):
                exchange.emit(Notification(news.method, news.params | {"progressToken": token}))
        elif eras.wants_log(exchange.client_context, news) and not exchange.emit(news):
            self._endpoint.overhear(exchange.client, news)

    def _conclude(self, result: outcome.Maybe[Fields]) -> None:
        if isinstance(result, outcome.Error):
            self._failed(result.error)
        elif eras.is_complete(result.value):
            self._exchange.answer(self._shape(result.value) if self._shape else result.value)
        elif read(result.value, "resultType", str) == "input_required":
            self._input_required(result.value)
        else:
            raise errors.unanswerable(f"Server {self._server} gave an unknown type of result.")

    def _failed(self, error: BaseException) -> None:
        if not isinstance(error, RpcError):
            raise errors.unavailable(self._server, "the runtime stopped it")
        if error.code != URL_ELICITATION_REQUIRED:
            raise error
        visits = read(members(error.fields, "data"), "elicitations", list[Fields]) or []
        urls = " ".join(filter(None, (read(each, "url", str) for each in visits)))
        unmet = errors.unanswerable(f"{error} Visit this, then try again: {urls}")
        client_context = self._exchange.client_context
        if not (visits and can_answer(client_context, _ELICIT, pack({"mode": "url"}))):
            raise error if client_context.version == "2025-11-25" else unmet
        if client_context.era is Era.LEGACY:
            raise error  # It knows to visit them and retry.

        def retry(answers: Mapping[str, Fields]) -> None:
            if any(read(each, "action", str) != "accept" for each in answers.values()):
                raise unmet
            self.start()

        self._gather({str(n): (_ELICIT, each) for n, each in enumerate(visits)}, retry)

    def _input_required(self, result: Fields) -> None:
        spec, exchange = self._connection.spec, self._exchange
        requests = read(result, "inputRequests", dict[str, Fields]) or {}
        asked = {
            key: (read(each, "method", str) or "", members(each, "params"))
            for key, each in requests.items()
        }
        known = {
            key: configured_roots(spec)
            for key, (method, _) in asked.items()
            if method == "roots/list" and spec.roots is not None
        }
        remembered = known or exchange.approved or exchange.questions is not None
        if exchange.client_context.era is Era.MODERN and not remembered:
            # Nothing here need be remembered, so the client can make the next round itself.
            if (inner := read(result, "requestState", str)) is not None:
                sealed = self._endpoint.input_requests.sealer.seal(
                    RequestState(inner=inner), exchange
                )
                result = result | {"requestState": raw(sealed)}
            return exchange.answer(result)

        def retry(answers: Mapping[str, Fields]) -> None:
            this_round = {
                "inputResponses": known | dict(answers) or None,
                "requestState": result.get("requestState"),
            }
            self._params = without(self._params, *this_round) | pack(this_round)
            self.start()

        self._gather({key: each for key, each in asked.items() if key not in known}, retry)

    def _gather(
        self, asked: Mapping[str, tuple[str, Fields]], then: Callable[[Mapping[str, Fields]], None]
    ) -> None:
        endpoint, exchange = self._endpoint, self._exchange
        answers: dict[str, Fields] = {}
        self._rounds += 1
        if self._rounds > MAX_ROUNDS:
            raise errors.unanswerable(
                f"Server {self._server} still asks after {MAX_ROUNDS} rounds."
            )
        if not asked:
            due = trio.current_time() + min(_FIRST_PAUSE * 2 ** (self._rounds - 1), _MAX_PAUSE)
            return endpoint.after_waiting(trio.sleep_forever, due, exchange, partial(then, answers))

        def note(key: str, answer: outcome.Maybe[Fields]) -> None:
            if isinstance(answer, outcome.Error):
                reason = f"Server {self._server} needs an answer from the client: {answer.error}"
                return exchange.answer(errors.unanswerable(reason))
            answers[key] = answer.value
            if len(answers) == len(asked):
                endpoint.proceed(exchange, partial(then, answers))

        endpoint.input_requests.ask(
            exchange,
            *(InputRequest(*each, Reply(partial(note, key))) for key, each in asked.items()),
        )

"""One request on its way to a server and back. It needs no task of its own."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import attrs
import outcome

from actors import errors
from actors.connection import Call, Cancel, Connection, News
from actors.kernel import Busy, Reply, Stopped
from transports.jsonrpc import INTERNAL_ERROR, Fields, Notification, RpcError, without

from . import eras
from .exchange import Exchange

if TYPE_CHECKING:
    from .actor import Endpoint


@attrs.frozen
class Settled:
    relay: "Relay"
    result: outcome.Maybe[Fields]


@attrs.frozen
class Heard:
    by: Callable[[News], None]
    news: News


class Relay:
    def __init__(self, endpoint: "Endpoint", exchange: Exchange, connection: Connection) -> None:
        self._endpoint = endpoint
        self._exchange = exchange
        self._connection = connection

    def start(self, params: Fields) -> None:
        exchange, server = self._exchange, self._connection.spec.name
        call = Call(
            method=exchange.request.method,
            params=without(params, "_meta", "task"),  # We offer no tasks, so ask for none.
            meta=without(exchange.meta, *eras.ENVELOPE_KEYS),
            terms=exchange.terms,
            audience=self,
            wants_progress="progressToken" in exchange.meta,
            reply=Reply(self._report),
        )
        try:
            self._connection.mailbox.offer(call)
        except Busy:
            raise errors.busy(f"Server {server}") from None
        except Stopped:
            raise errors.unavailable(server, "the runtime stopped it") from None
        self._endpoint.relays.add(self)
        exchange.on_cancel = lambda: self._connection.mailbox.post(Cancel(call))

    def abort(self) -> None:
        if withdraw := self._exchange.on_cancel:
            withdraw()
        self._exchange.answer(errors.interrupted(self._connection.spec.name, "the runtime stopped"))

    def hear(self, news: News) -> None:
        self._endpoint.mailbox.post(Heard(self._pass_on, news))

    def _report(self, result: outcome.Maybe[Fields]) -> None:
        self._endpoint.mailbox.post(Settled(self, result))

    def _pass_on(self, news: News) -> None:
        token = {"progressToken": self._exchange.meta["progressToken"]}
        self._exchange.emit(Notification(news.method, news.params | token))

    def settled(self, result: outcome.Maybe[Fields]) -> None:
        self._endpoint.relays.discard(self)
        server = self._connection.spec.name
        if isinstance(result, outcome.Error):
            error = result.error
            if not isinstance(error, RpcError):
                error = errors.unavailable(server, "the runtime stopped it")
            self._exchange.answer(error)
        elif eras.is_complete(result.value):
            self._exchange.answer(result.value)
        else:
            reason = f"Server {server} asked the client a question, which is not relayed."
            self._exchange.answer(RpcError(INTERNAL_ERROR, reason))

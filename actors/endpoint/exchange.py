"""A client, and one request of that client on its way to an answer."""

from collections.abc import Callable
from typing import Protocol

import attrs

from actors.connection import Terms
from transports.jsonrpc import Fields, Id, Notification, Request, Response, RpcError, respond

from . import eras


class Outlet(Protocol):
    """The way back for one request."""

    def emit(self, message: Notification | Request, /) -> bool:
        """Send something ahead of the response. False if it cannot reach the client."""

    def finish(self, response: Response | None, /) -> None:
        """None: the request was cancelled, and gets no response."""


@attrs.define(eq=False)
class Client:
    """A legacy session, a link, or one HTTP connection of a modern client."""

    terms: Terms | None = None  # Set by `initialize`.
    side: Outlet | None = None  # For what belongs to no request.
    exchanges: dict[Id, "Exchange"] = attrs.field(factory=dict)

    def cancel(self, id: Id | None) -> None:
        if id is not None and (exchange := self.exchanges.get(id)):
            exchange.cancel()


@attrs.define(eq=False)
class Exchange:
    """Ends exactly once, by `answer` or `cancel`. Whatever comes after that is dropped."""

    client: Client
    request: Request
    meta: Fields
    terms: Terms
    outlet: Outlet
    headers: dict[str, str] | None = None  # Of a modern HTTP request, to check against its body.
    on_cancel: Callable[[], object] | None = None
    done: bool = False

    def emit(self, message: Notification | Request) -> bool:
        return not self.done and self.outlet.emit(message)

    def answer(self, answer: Fields | RpcError) -> None:
        if self.done:
            return
        if isinstance(answer, RpcError):
            answer = eras.error_for(self.terms, answer)
        else:
            answer = eras.result_for(self.terms, self.request.method, answer)
        self._end(respond(self.request.id, answer))

    def cancel(self) -> None:
        if not self.done:
            if self.on_cancel:
                self.on_cancel()
            self._end(None)

    def _end(self, response: Response | None) -> None:
        self.done, self.on_cancel = True, None
        del self.client.exchanges[self.request.id]
        self.outlet.finish(response)

"""The batches of revision 2025-03-26, whose requests are handled apart and answered together."""

from collections.abc import Callable

from transports.decoder import Batch, Unreadable
from transports.jsonrpc import (
    INVALID_REQUEST,
    Failure,
    Notification,
    Request,
    Response,
    RpcError,
    members,
)

from .client import Client
from .clients import Clients
from .dispatcher import Dispatcher
from .request import ClientRequest


def check_batch(client: Client) -> None:
    """Raise RpcError unless this client may send batches."""
    if not client.context or client.context.version > "2025-03-26":
        raise RpcError(INVALID_REQUEST, "Only a session of revision 2025-03-26 may send batches.")


def responses_due(batch: Batch) -> int:
    return sum(isinstance(item, Request | Unreadable) for item in batch.items)


class BatchResponder:
    """Collects the responses to one batch, and sends them once the last is there."""

    def __init__(
        self,
        batch: Batch,
        emit: Callable[[Notification | Request], bool],
        finish: Callable[[list[Response] | None], None],
    ) -> None:
        self._batch = batch
        self._emit = emit
        self._finish = finish
        self._responses: list[Response] = []
        self._due = responses_due(batch)

    def begin(self, client: Client, clients: Clients, dispatcher: Dispatcher) -> None:
        assert client.context
        for item in self._batch.items:
            if isinstance(item, Unreadable):
                self.finish(Failure(item.id, item.error))
            elif not isinstance(item, Request):
                clients.receive(client, item)
            elif item.method == "initialize":
                self.finish(Failure(item.id, RpcError(INVALID_REQUEST, "Send `initialize` alone.")))
            else:
                meta = members(item.params, "_meta")
                dispatcher.begin(ClientRequest(client, item, meta, client.context, self))

    def emit(self, message: Notification | Request, /) -> bool:
        return self._emit(message)

    def finish(self, response: Response | None, /) -> None:
        if response:
            self._responses.append(response)
        self._due -= 1
        if not self._due:
            self._finish(self._responses or None)

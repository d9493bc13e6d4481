"""The batches of revision 2025-03-26: requests go their own ways, and their answers together."""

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
from .request import ClientRequest


def check_batch(client: Client) -> None:
    """Raises RpcError."""
    if not client.client_context or client.client_context.version > "2025-03-26":
        raise RpcError(INVALID_REQUEST, "Only a session of revision 2025-03-26 may send batches.")


def wants_answer(batch: Batch) -> bool:
    return any(isinstance(item, Request | Unreadable) for item in batch.items)


class BatchResponder:
    def __init__(
        self,
        emit: Callable[[Notification | Request], bool],
        finish: Callable[[list[Response] | None], None],
    ) -> None:
        self._emit = emit
        self._finish = finish
        self._responses: list[Response] = []
        self._open = 0

    def take(self, client: Client, batch: Batch) -> None:
        assert client.client_context
        self._open = sum(isinstance(item, Request | Unreadable) for item in batch.items)
        for item in batch.items:
            if isinstance(item, Unreadable):
                self.finish(Failure(item.id, item.error))
            elif not isinstance(item, Request):
                client.endpoint.told(client, item)
            elif item.method == "initialize":
                self.finish(Failure(item.id, RpcError(INVALID_REQUEST, "Send `initialize` alone.")))
            else:
                meta = members(item.params, "_meta")
                client.endpoint.begin(
                    ClientRequest(client, item, meta, client.client_context, self)
                )

    def emit(self, message: Notification | Request, /) -> bool:
        return self._emit(message)

    def finish(self, response: Response | None, /) -> None:
        if response:
            self._responses.append(response)
        self._open -= 1
        if not self._open:
            self._finish(self._responses or None)

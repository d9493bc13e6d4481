"""The batches of revision 2025-03-26, whose requests are handled apart and answered together."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Final

from actors.kernel import Scheduler
from transports.decoder import Batch, Unreadable
from transports.jsonrpc import (
    INVALID_REQUEST,
    Failure,
    Notification,
    Request,
    Response,
    RpcError,
    answer_of,
    members,
    size_of,
)

from . import trace_context
from .client import Client
from .clients import Clients
from .dispatcher import Dispatcher
from .request import ClientRequest, size_of_answer

_ITEMS_PER_TURN: Final = 16


def check_batch(client: Client) -> None:
    """Raise RpcError unless this client may send batches."""
    if not client.context or client.context.version > "2025-03-26":
        raise RpcError(INVALID_REQUEST, "Only a session of revision 2025-03-26 may send batches.")


def responses_due(batch: Batch) -> int:
    return sum(isinstance(item, Request | Unreadable) for item in batch.items)


class BatchResponder:
    """Begins the requests of one batch, a few each turn, and sends their responses together."""

    def __init__(
        self,
        batch: Batch,
        size: int,
        client: Client,
        emit: Callable[[Notification | Request], bool],
        finish: Callable[[list[Response] | None], None],
        headers: dict[str, str] | None = None,
    ) -> None:
        self._items = deque(batch.items)
        self._client = client
        self._emit = emit
        self._finish = finish
        self._headers = headers
        self._responses: list[Response] = []
        self._due = responses_due(batch)
        self._held = size if self._due else 0  # The batch itself, and the responses so far.
        client.shares.memory.add(self._held)

    def begin(self, scheduler: Scheduler, clients: Clients, dispatcher: Dispatcher) -> None:
        client = self._client
        assert client.context
        client.batches.add(self)
        for _ in range(min(len(self._items), _ITEMS_PER_TURN)):
            item = self._items.popleft()
            if isinstance(item, Unreadable):
                self.finish(Failure(item.id, item.error))
            elif not isinstance(item, Request):
                if not self._is_passed_on(item, dispatcher):
                    clients.receive(client, item)
            elif item.method == "initialize":
                self.finish(Failure(item.id, RpcError(INVALID_REQUEST, "Send `initialize` alone.")))
            else:
                meta, size = members(item.params, "_meta"), size_of(item.params)
                meta = trace_context.with_headers(meta, self._headers or {})
                dispatcher.begin(
                    ClientRequest(client, item, meta, client.context, self, size, self._headers)
                )
        if self._items:
            scheduler.call_soon(partial(self.begin, scheduler, clients, dispatcher))
        else:
            client.batches.remove(self)

    def _is_passed_on(self, item: Notification | Response, dispatcher: Dispatcher) -> bool:
        if not (dispatcher.homes and self._headers) or isinstance(item, Notification):
            return False
        return dispatcher.homes.pass_response(self._client, item, self._headers)

    def cancel(self) -> None:
        """Drop the requests that have not begun."""
        items, self._items = self._items, deque()
        for _ in range(responses_due(Batch(list(items)))):
            self.finish(None)

    def emit(self, message: Notification | Request, /) -> bool:
        return self._emit(message)

    def finish(self, response: Response | None, /) -> None:
        memory = self._client.shares.memory
        if response:
            self._responses.append(response)
            size = size_of_answer(answer_of(response))
            self._held += size
            memory.add(size)
        self._due -= 1
        if not self._due:
            memory.give_back(self._held)
            self._finish(self._responses or None)

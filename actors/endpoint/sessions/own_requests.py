"""Requests that the endpoint makes in a client's name, to give it its subscriptions back."""

import secrets
from typing import Final

import trio

from actors import errors
from actors.kernel import Scheduler
from transports.backoff import Backoff
from transports.jsonrpc import Failure, Notification, Request, Response, RpcError, pack

from ..client import Client
from ..dispatcher import Dispatcher
from ..request import ClientRequest
from ..subscriptions import Subscriptions

SUBSCRIBE: Final = "resources/subscribe"
UNSUBSCRIBE: Final = "resources/unsubscribe"
# How long a response waits for subscriptions to hold. Slower ones are assumed to be about to.
RESTORE_WAIT: Final = 3.0
_AT_ONCE: Final = 16
_RETRY_BACKOFF: Final = Backoff(first=1.0, longest=60.0)


class OwnResponder:
    def __init__(self) -> None:
        self.finished = trio.Event()
        self.error: RpcError | None = errors.cancelled()

    def emit(self, message: Notification | Request, /) -> bool:
        return False

    def finish(self, response: Response | None, /) -> None:
        if response:
            self.error = response.error if isinstance(response, Failure) else None
        self.finished.set()


def subscribe_request(
    client: Client, uri: str, responder: OwnResponder, headers: dict[str, str] | None = None
) -> ClientRequest:
    """With `headers` it counts as the client's own, and can be passed to another replica."""
    assert client.context
    message = Request(secrets.token_hex(16), SUBSCRIBE, pack({"uri": uri}))
    request = ClientRequest(client, message, {}, client.context, responder, len(uri), headers)
    client.requests[request.id] = request
    return request


class HeldSubscriptions:
    """The subscriptions that this process is to hold for one session.

    A client cannot know that it should subscribe again, so one that fails is tried until it holds.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        dispatcher: Dispatcher,
        subscriptions: Subscriptions,
        client: Client,
    ) -> None:
        self._scheduler = scheduler
        self._dispatcher = dispatcher
        self._subscriptions = subscriptions
        self._client = client
        self.uris: set[str] = set()
        self._lacking: set[str] = set()
        self._opening: dict[str, tuple[ClientRequest, OwnResponder]] = {}
        self._restoring = trio.CancelScope()
        self._is_closed = False

    async def add(self, uri: str) -> None:
        """Raises RpcError."""
        if self._is_closed:
            raise errors.cancelled()
        was_held = uri in self.uris
        self.uris.add(uri)
        with trio.move_on_after(RESTORE_WAIT):
            try:
                return await self._subscribe(uri)
            except RpcError:
                if not was_held:
                    self.uris.discard(uri)
                raise
        if uri in self.uris:
            self._lacking.add(uri)
            self.restore(self.uris)

    async def _subscribe(self, uri: str) -> None:
        """Raises RpcError."""
        if uri in self._opening:
            _, responder = self._opening[uri]
        else:
            request = subscribe_request(self._client, uri, responder := OwnResponder())
            self._opening[uri] = request, responder
            request.when_ended(lambda _: self._opening.pop(uri))
            self._dispatcher.run(request)
        await responder.finished.wait()
        if responder.error:
            raise responder.error

    def restore(self, uris: set[str]) -> trio.Event:
        """Hold these and no others. The event is set once each has been tried."""
        uris = set() if self._is_closed else uris
        for uri in self.uris - uris:
            self.remove(uri)
        self._lacking |= uris - self.uris
        self.uris = set(uris)
        self._restoring.cancel()
        self._restoring, tried = trio.CancelScope(), trio.Event()
        if self._lacking:
            self._scheduler.spawn(self._restore, self._restoring, tried)
        else:
            tried.set()
        return tried

    def close(self) -> None:
        """Hold none from now on, though a task that was already woken may still ask."""
        self._is_closed = True
        self.restore(set())

    def remove(self, uri: str) -> None:
        self.uris.discard(uri)
        self._lacking.discard(uri)
        if uri in self._opening:
            self._opening[uri][0].cancel()
        self._subscriptions.unsubscribe(self._client, uri)

    async def _restore(self, scope: trio.CancelScope, tried: trio.Event) -> None:
        failures = 0
        with scope:
            while self._lacking:
                lacking = list(self._lacking)
                for start in range(0, len(lacking), _AT_ONCE):
                    async with trio.open_nursery() as nursery:
                        for uri in lacking[start : start + _AT_ONCE]:
                            nursery.start_soon(self._try, uri)
                tried.set()
                if self._lacking:
                    await trio.sleep(_RETRY_BACKOFF.pause(failures))
                    failures += 1
        tried.set()

    async def _try(self, uri: str) -> None:
        if uri in self._lacking:
            try:
                await self._subscribe(uri)
            except RpcError:
                return
            self._lacking.discard(uri)

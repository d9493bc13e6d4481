"""A session's subscriptions at isolated servers. They are at its home, where its own links are.

Updates go from there to the holder. A replica that becomes the home subscribes to what the store
lists. A client that only listens would never make one do so. The holder therefore repeats one of
the subscriptions now and then, which finds a home and keeps that from letting go of the session.
"""

from typing import Final

import trio

from actors.kernel import Scheduler

from ...client import Client
from ...parts import EndpointParts
from ...request import ClientRequest
from ..own_requests import HeldSubscriptions, OwnResponder, subscribe_request
from .holder import SessionHolder
from .holder_requests import ReadSubscriptions
from .stored_session import StoredSession

_OF_A_POST: Final = {"content-type": "application/json", "accept": "application/json"}


class OwnLinkSubscriptions:
    """Every async method but `remind_home` raises StoreUnavailable."""

    def __init__(
        self,
        scheduler: Scheduler,
        parts: EndpointParts,
        client: Client,
        stored: StoredSession,
        holder: SessionHolder,
    ) -> None:
        self._parts = parts
        self._client = client
        self._stored = stored
        self._holder = holder
        self._held = HeldSubscriptions(scheduler, parts.dispatcher, parts.subscriptions, client)
        self._restoring = trio.Lock()
        self._restored: trio.Event | None = None
        self._is_released = False
        self.stream_headers: dict[str, str] = {}

    async def are_for(self, request: ClientRequest, uri: str) -> bool:
        """Say whether a URI belongs to an isolated server."""
        if not (isolated := {each.spec.name for each in self._parts.pool if each.spec.isolated}):
            return False
        route = (await self._parts.routing.find_resources(request, [uri])).get(uri)
        return route is not None and route.server in isolated

    async def add(self, uri: str) -> None:
        """Raises RpcError too."""
        await self.restore()
        is_new = uri not in self._held.uris
        await self._held.add(uri)
        if is_new:
            try:
                await self._stored.add_uris([uri], "home")
            except BaseException:
                self._held.remove(uri)
                raise
            await self._holder.tell(ReadSubscriptions())

    def remove(self, uri: str) -> None:
        if uri in self._held.uris:
            self._held.remove(uri)

    async def restore(self) -> trio.Event:
        """The event is set once each subscription has been tried."""
        async with self._restoring:
            if self._restored is None:
                self._restored = self._held.restore((await self._stored.read_uris())["home"])
            return self._restored

    async def store(self) -> None:
        await self._stored.add_uris(self._held.uris, "home")

    async def remind_home(self) -> None:
        if self._holder.uris_at_home and not self._is_released:
            uri, responder = min(self._holder.uris_at_home), OwnResponder()
            headers = self.stream_headers | _OF_A_POST
            self._parts.dispatcher.run(subscribe_request(self._client, uri, responder, headers))
            await responder.finished.wait()

    def release(self) -> None:
        self._is_released = True
        self._held.close()

"""The handle of the endpoint, with the tasks that bring clients' messages to its mailbox."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Final

import attrs
import trio

from actors import errors
from actors.approvals import Approvals
from actors.audit import AuditLog
from actors.catalog import Catalog
from actors.connection import Pool
from actors.kernel import Busy, Handle, Published, Stopped
from transports.http.listener import ClientConnection, HttpResponse, serve_http
from transports.http.parser import HttpRequest
from transports.jsonrpc import Request
from transports.link import Link, LinkClosed

from .actor import EndpointActor
from .http.errors import HttpError
from .messages import (
    AwaitAnswers,
    Drain,
    EndpointMessage,
    FromHttp,
    FromLink,
    HttpDisconnected,
    LinkClient,
    LinkEnded,
)
from .settings import EndpointSettings

# A client that closes its input, as a shell pipeline does, still gets answers for this long.
CLOSING_GRACE: Final = 3.0
_LAST_WRITES: Final = 0.05


class Endpoint(Handle[EndpointMessage]):
    def __init__(
        self,
        settings: EndpointSettings,
        *,
        pool: Pool,
        catalog: Catalog,
        approvals: Approvals,
        audit_log: AuditLog,
    ) -> None:
        super().__init__("endpoint")
        self._settings = Published(settings)
        self._create = partial(
            EndpointActor, pool=pool, catalog=catalog, approvals=approvals, audit_log=audit_log
        )

    @property
    def settings(self) -> EndpointSettings:
        return self._settings.value

    def create_actor(self) -> EndpointActor:
        return self._create(self.mailbox, self._settings)

    async def serve_link(self, link: Link, *, native: bool = False) -> None:
        """Serve one client until it leaves."""
        sender = LinkClient(link, native)
        try:
            with suppress(LinkClosed):
                while True:
                    message = await link.receive()
                    # No offer: a link gives one read a turn, and each turn empties the mailbox.
                    self.mailbox.post(FromLink(sender, message))
                    if type(message) is Request and message.method == "initialize":
                        sender = attrs.evolve(sender, initialized_with=message.params)
            with trio.move_on_after(CLOSING_GRACE), suppress(Stopped):
                await self.mailbox.tell(partial(AwaitAnswers, link)).wait()
        finally:
            self.mailbox.post(LinkEnded(link))

    async def serve_http(self, listeners: Sequence[trio.abc.Listener[trio.abc.Stream]]) -> None:
        """Serve HTTP clients until cancelled."""
        await serve_http(listeners, self)

    async def drain(self) -> None:
        """Refuse new calls, and wait until those in progress have been answered."""
        with suppress(Stopped):  # A crash answers them all.
            await self.mailbox.tell(Drain).wait()
        await trio.sleep(_LAST_WRITES)

    # The HTTP listener calls these two.

    def requested(self, request: HttpRequest, response: HttpResponse) -> None:
        try:
            self.mailbox.offer(FromHttp(request, response))
        except (Busy, Stopped):
            HttpError(503, errors.busy("The endpoint")).send(response)

    def disconnected(self, connection: ClientConnection) -> None:
        self.mailbox.post(HttpDisconnected(connection))

"""The modern clients of the HTTP endpoint, which have no session to be known by.

Without a token, a client is its connection. A proxy sends many clients' requests on one connection,
so there each request is a client of its own, and only its retry with input is the same one.
"""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Final, NamedTuple

import attrs
import trio

from actors.connection import ClientContext
from actors.kernel import Published
from actors.principal import LOCAL, Principal
from transports.http.response import HttpPeer
from transports.jsonrpc import Fields, RpcError, read

from .. import eras
from ..client import Client
from ..clients import Clients
from ..request import ClientRequest
from ..request_state import LIFETIME
from ..settings import EndpointSettings
from .origins import is_from_this_machine, names_other_port

MAX_AWAITING_RETRY: Final = 200


class HttpSender(NamedTuple):
    """A session, or a modern client's connection, is used only by the sender that opened it."""

    principal: Principal
    toolset: str | None


@attrs.define
class _OnConnection:
    client: Client | None  # None if it has left to await a retry.
    program: int  # A hash of what the client calls itself.
    is_shared: bool


class ModernClients:
    def __init__(self, clients: Clients, settings: Published[EndpointSettings]) -> None:
        self._clients = clients
        self._settings = settings
        self._by_connection: dict[HttpPeer, _OnConnection] = {}
        # With its deadline, by the hash of the `requestState` that it was sent. Oldest first.
        self._awaiting_retry: OrderedDict[int, tuple[Client, float]] = OrderedDict()

    def client_for(
        self,
        connection: HttpPeer,
        sender: HttpSender,
        headers: Mapping[str, str],
        context: ClientContext,
        params: Fields,
    ) -> Client:
        known, program, is_shared = self._by_connection.get(connection), 0, False
        if sender.principal is LOCAL:
            program = hash((headers.get("user-agent"), read(context.info, "name", str)))
            is_shared = (
                known.is_shared or known.program != program
                if known
                else self._is_from_proxy(connection, headers)
            )
        if known and known.client and not is_shared and known.client.is_of(*sender):
            known.client.principal = sender.principal
            return known.client
        self.disconnected(connection)
        client = self._retrying(sender, params) or self._clients.create_stateless(*sender)
        self._by_connection[connection] = _OnConnection(client, program, is_shared)
        return client

    def follow(self, connection: HttpPeer, request: ClientRequest) -> None:
        """See that a retry of this request reaches the process which asked for it."""
        if self._by_connection[connection].is_shared:
            request.when_ended(partial(self._keep_for_retry, connection))

    def disconnected(self, connection: HttpPeer) -> None:
        if (known := self._by_connection.pop(connection, None)) and known.client:
            self._clients.end(known.client)

    def end(self, is_chosen: Callable[[Principal], bool]) -> None:
        for connection, known in list(self._by_connection.items()):
            if known.client and is_chosen(known.client.principal):
                self.disconnected(connection)
        if is_chosen(LOCAL):
            while self._awaiting_retry:
                self._end_oldest()

    def expire(self) -> None:
        now = trio.current_time()
        while self._awaiting_retry and next(iter(self._awaiting_retry.values()))[1] <= now:
            self._end_oldest()

    def _is_from_proxy(self, connection: HttpPeer, headers: Mapping[str, str]) -> bool:
        return (
            self._settings.value.public_url is not None
            or self._settings.value.cluster is not None
            or not is_from_this_machine(headers)
            or names_other_port(headers, connection.local_port)
        )

    def _retrying(self, sender: HttpSender, params: Fields) -> Client | None:
        kept = self._awaiting_retry.get(key := hash(read(params, "requestState", str)))
        return self._awaiting_retry.pop(key)[0] if kept and kept[0].is_of(*sender) else None

    def _keep_for_retry(self, connection: HttpPeer, request: ClientRequest) -> None:
        answer, known = request.answered_with, self._by_connection.get(connection)
        if answer is None or isinstance(answer, RpcError) or eras.is_complete(answer):
            return
        if not (known and known.client is request.client and request.client.isolated_on):
            return
        if (state := read(answer, "requestState", str)) and hash(state) not in self._awaiting_retry:
            known.client = None
            self._awaiting_retry[hash(state)] = request.client, trio.current_time() + LIFETIME
            if len(self._awaiting_retry) > MAX_AWAITING_RETRY:
                self._end_oldest()

    def _end_oldest(self) -> None:
        _, (client, _) = self._awaiting_retry.popitem(last=False)
        self._clients.end(client)

"""The beginning and the end of a client, and the messages that belong to none of its requests."""

from collections.abc import Callable
from functools import partial
from weakref import WeakValueDictionary

from actors import errors
from actors.catalog import Catalog
from actors.connection import (
    ClientContext,
    InputRequest,
    InputRequestCancelled,
    Owner,
    OwnerLeft,
    Pool,
    Recipient,
    RootsChanged,
    ServerMessage,
)
from actors.kernel import Scheduler
from actors.permissions import ClientLifetime
from actors.principal import LOCAL, Principal
from actors.quotas import Quotas, Shares
from transports.jsonrpc import Notification, Response, read_id
from transports.protocol import CANCELLED

from .client import Client
from .input_requests import InputRequests
from .notifier import Notifier
from .projects import Projects
from .recipients import make_recipient
from .subscriptions import Subscriptions
from .views import Views


class Clients:
    def __init__(
        self,
        scheduler: Scheduler,
        quotas: Quotas,
        catalog: Catalog,
        views: Views,
        input_requests: InputRequests,
        subscriptions: Subscriptions,
        notifier: Notifier,
        projects: Projects,
    ) -> None:
        self._scheduler = scheduler
        self._quotas = quotas
        self._catalog = catalog
        self._views = views
        self._input_requests = input_requests
        self._subscriptions = subscriptions
        self._notifier = notifier
        self._projects = projects
        self._principals: WeakValueDictionary[Principal, Owner] = WeakValueDictionary()

    def create(
        self,
        principal: Principal,
        toolset: str | None,
        context: ClientContext | None = None,
        shares: Shares | None = None,
    ) -> Client:
        """Make the client of a link or of a legacy HTTP session."""
        client = Client(
            scheduler=self._scheduler,
            principal=principal,
            toolset=toolset,
            shares=shares or self._quotas.shares_of(principal),
            isolated_on=set(),
            lifetime=ClientLifetime(),
            context=context,
        )
        client.owner = Owner(principal, partial(self._recipient, client))
        return client

    def create_stateless(self, principal: Principal, toolset: str | None) -> Client:
        """Make the client of one modern HTTP connection.

        All connections with one token are one owner. Without a token, each client is its own.
        """
        if principal is LOCAL:
            client = self.create(principal, toolset)
            client.lifetime = None
            return client
        shares = self._quotas.shares_of(principal)
        client = Client(
            scheduler=self._scheduler,
            principal=principal,
            toolset=toolset,
            shares=shares,
            isolated_on=None,
            lifetime=None,
        )
        client.owner = self._principals.get(principal) or self.create(principal, None).owner
        self._principals[principal] = client.owner
        return client

    def receive(self, client: Client, message: Notification | Response) -> None:
        """Take a client's message that is not a request."""
        if not isinstance(message, Notification):
            self._input_requests.answered(client, message)
        elif message.method == CANCELLED:
            id = read_id(message.params, "requestId")
            if id is not None and id in client.requests:
                client.requests[id].cancel()
            elif id is not None and client.replicas:
                client.replicas.pass_on_cancellation(id)
        elif message.method == "notifications/roots/list_changed":
            self.roots_changed(client)
            if client.replicas:
                client.replicas.pass_on_roots_change()

    def roots_changed(self, client: Client) -> None:
        self._projects.roots_changed(client)
        for connection in client.isolated_on or ():
            connection.mailbox.post(RootsChanged(client.owner))

    def end(self, client: Client, *, may_retry: bool = True) -> None:
        """Release all that is kept for a client. Parked requests stay if it `may_retry` them."""
        for each in [*client.batches, *client.requests.values()]:
            each.cancel()
        if not may_retry:
            self._input_requests.cancel_parked(client)
        self._input_requests.forget(client)
        self._subscriptions.forget(client)
        self._notifier.forget(client)
        self._projects.forget(client)
        client.replace_stream(None)
        if client.lifetime:
            client.lifetime.left.set()
        for connection in client.isolated_on or ():
            connection.mailbox.post(OwnerLeft(client.owner))
        if client.isolated_on:
            self._catalog.mailbox.post(OwnerLeft(client.owner))

    def end_stateless_owners(self, is_chosen: Callable[[Principal], bool], pool: Pool) -> None:
        """Close the own links of the modern clients whose principal is chosen."""
        for principal, owner in list(self._principals.items()):
            if is_chosen(principal):
                del self._principals[principal]
                self._catalog.mailbox.post(OwnerLeft(owner))
                for connection in pool:
                    if connection.spec.isolated:
                        connection.mailbox.post(OwnerLeft(owner))

    def _recipient(self, client: Client, server: str) -> Recipient:
        return make_recipient(self._scheduler, partial(self._from_server, client, server))

    def _from_server(self, client: Client, server: str, message: ServerMessage) -> None:
        # A reload may have hidden a server that this client has called.
        is_hidden = server in self._catalog.snapshot.records and not self._views.of(client).sees(
            server
        )
        if isinstance(message, InputRequest) and is_hidden:
            message.reply.fail(errors.unsupported(message.method))
        elif isinstance(message, InputRequest):
            self._input_requests.ask_outside_request(client, message)
        elif isinstance(message, InputRequestCancelled):
            self._input_requests.withdraw(client, None, message.input_request)
        elif isinstance(message, Notification) and not is_hidden:
            client.relay(message)

"""The notifier, which tells clients of changed lists and of channel messages, in each era's way."""

from functools import cache, partial
from typing import Final, TypeAlias

from actors.catalog import CatalogServer, VariantKey
from actors.connection import PLAIN, ChannelNotification, ClientContext
from actors.kernel import Scheduler
from transports.jsonrpc import Fields, Notification, pack
from transports.protocol import LIST_FLAGS, SUBSCRIPTION_ID

from .client import Client
from .request import ClientRequest
from .views import View, Views

# Changes this close together are announced as one.
COALESCING: Final = 0.1
LIST_CHANGES: Final = tuple(f"notifications/{each}/list_changed" for each in LIST_FLAGS)

# For which variant a list has changed, and whose list it is. None means any.
_Change: TypeAlias = tuple[VariantKey | None, CatalogServer | None]


def notify_listener(request: ClientRequest, method: str, params: Fields) -> bool:
    """Send a notification on a `subscriptions/listen`. Return whether it can reach the client."""
    return request.emit(Notification(method, params | _subscription_id(request)))


class Notifier:
    def __init__(self, scheduler: Scheduler, views: Views) -> None:
        self._scheduler = scheduler
        self._views = views
        self._changed: dict[str, list[_Change]] = {}  # By capability.
        self._sessions: set[Client] = set()
        # The sessions that have read a list. The others have nothing to bring up to date.
        self._readers: set[Client] = set()
        self._listeners: dict[ClientRequest, set[str]] = {}  # And the capabilities that each wants.
        # The id of each URL elicitation by which a legacy client was asked to connect a server.
        self._elicitations: dict[Client, dict[str, str]] = {}

    def add_session(self, client: Client) -> None:
        if client.context:
            self._sessions.add(client)

    def add_reader(self, client: Client) -> None:
        if client.context:
            self._readers.add(client)

    def resume_session(self, client: Client) -> None:
        """Add a session that began elsewhere, where it may have read any list."""
        self.add_session(client)
        self.add_reader(client)

    def announce_all(self, client: Client) -> None:
        """Have a session list again, since it may have missed a change."""
        for method in LIST_CHANGES:
            client.notify(method, Notification(method, {}), only_here=True)

    def add_listener(self, request: ClientRequest, capabilities: set[str]) -> None:
        self._listeners[request] = capabilities
        request.when_ended(self._listeners.pop)

    def add_elicitation(self, client: Client, server: str, id: str) -> None:
        self._elicitations.setdefault(client, {})[server] = id

    def complete_elicitations(self, client: Client, via: ClientRequest | None = None) -> None:
        """Tell a client of each server that no longer refuses its person."""
        records, ids = self._views.of(client).snapshot.records, self._elicitations.get(client, {})
        for server in [each for each in ids if each in records and not records[each].refusal]:
            params = pack({"elicitationId": (id := ids.pop(server))})
            notification = Notification("notifications/elicitation/complete", params)
            if not (via and via.emit(notification)):
                client.notify(id, notification)
        if not ids:
            self._elicitations.pop(client, None)

    def forget(self, client: Client) -> None:
        self._elicitations.pop(client, None)
        self._readers.discard(client)
        self._sessions.discard(client)

    def push(self, message: ChannelNotification) -> None:
        for client in self._sessions:
            if self._views.at(client.view_key).sees(message.server):
                client.emit_here(message.notification)

    def list_changed(
        self, capability: str, key: VariantKey | None = None, server: CatalogServer | None = None
    ) -> None:
        """Tell the clients of this variant, or all, unless the server is hidden from them."""
        if not self._changed:
            self._scheduler.call_later(COALESCING, self._announce)
        self._changed.setdefault(capability, []).append((key, server))

    def stop(self) -> None:
        for request in list(self._listeners):
            request.answer(_subscription_id(request))

    def _announce(self) -> None:
        changed, self._changed = self._changed, {}
        if self._elicitations:
            people = {key.person for key, _ in changed.get("tools", ()) if key}
            for client in [each for each in self._elicitations if each.principal in people]:
                self.complete_elicitations(client)
        for capability, changes in sorted(changed.items()):
            method = f"notifications/{capability}/list_changed"
            keys_in = cache(partial(_keys_in_view, changes))
            for request, capabilities in self._listeners.items():
                if capability in capabilities and _concerns(
                    keys_in(self._views.at(request.client.view_key)),
                    request.client,
                    request.client_context,
                ):
                    notify_listener(request, method, {})
            for client in self._readers:
                keys = keys_in(self._views.at(client.view_key))
                if client.context and _concerns(keys, client, client.context):
                    # Only the replica that has a client's own link hears of a change there.
                    is_own = VariantKey(client.context.client_class, client.owner) in keys
                    client.notify(method, Notification(method, {}), only_here=not is_own)


def _keys_in_view(changes: list[_Change], view: View) -> set[VariantKey | None]:
    keys: set[VariantKey | None] = set()
    for key, server in changes:
        if key not in keys and (server is None or view.may_be_changed_by(server)):
            keys.add(key)
    return keys


def _concerns(keys: set[VariantKey | None], client: Client, context: ClientContext) -> bool:
    if None in keys:
        return True
    own, project = context.client_class, client.project
    its_keys = (
        VariantKey(own),
        VariantKey(own.on_shared_link),
        VariantKey(own, client.owner),
        VariantKey(own, project, project),
        VariantKey(PLAIN, client.owner),  # Whatever its class.
        VariantKey(PLAIN, person=client.principal),
    )
    return not keys.isdisjoint(its_keys)


def _subscription_id(request: ClientRequest) -> Fields:
    return pack({"_meta": {SUBSCRIPTION_ID: request.id}})

"""Telling clients that a list has changed, in each era's way."""

from typing import TYPE_CHECKING, Final

import attrs

from transports.jsonrpc import INVALID_PARAMS, Fields, Notification, RpcError, pack, read
from transports.protocol import SUBSCRIPTION_ID

from .exchange import Client, Exchange

if TYPE_CHECKING:
    from .actor import Endpoint

# Changes this close together are announced as one.
DAMPING: Final = 0.1

_FILTERS: Final = {"tools": "toolsListChanged"}


@attrs.frozen
class Announce:
    pass


class Announcer:
    def __init__(self, endpoint: "Endpoint") -> None:
        self._endpoint = endpoint
        self._changed: set[str] = set()
        self._listeners: dict[Exchange, set[str]] = {}
        # Of each legacy client: the lists that it has read, and those that it is yet to hear of.
        self._read: dict[Client, set[str]] = {}
        self._owed: dict[Client, set[str]] = {}

    def listed(self, client: Client, capability: str) -> None:
        if client.terms:
            self._read.setdefault(client, set()).add(capability)

    def listen(self, exchange: Exchange) -> None:
        wanted = read(exchange.request.params, "notifications", Fields)
        if wanted is None:
            raise RpcError(INVALID_PARAMS, "subscriptions/listen needs a notifications filter.")
        granted = {each for each, flag in _FILTERS.items() if read(wanted, flag, bool)}
        accepted = {_FILTERS[each]: True for each in sorted(granted)}
        if not _tell(exchange, "subscriptions/acknowledged", pack({"notifications": accepted})):
            raise RpcError(INVALID_PARAMS, "subscriptions/listen must accept text/event-stream.")
        self._listeners[exchange] = granted
        exchange.on_cancel = lambda: self._listeners.pop(exchange)

    def is_listening(self, exchange: Exchange) -> bool:
        return exchange in self._listeners

    def changed(self, capability: str) -> None:
        if capability in _FILTERS:
            if not self._changed:
                self._endpoint.after(DAMPING, Announce())
            self._changed.add(capability)

    def announce(self) -> None:
        changed, self._changed = self._changed, set()
        for exchange, granted in self._listeners.items():
            for capability in sorted(changed & granted):
                _tell(exchange, f"{capability}/list_changed", {})
        for client, lists in self._read.items():
            self._owed.setdefault(client, set()).update(changed & lists)
            self.catch_up(client)

    def catch_up(self, client: Client) -> None:
        """A legacy client that had no stream open hears when it opens one."""
        owed = self._owed.get(client, set())
        for capability in sorted(owed):
            change = Notification(f"notifications/{capability}/list_changed", {})
            if client.side and client.side.emit(change):
                owed.remove(capability)

    def forget(self, client: Client) -> None:
        self._read.pop(client, None)
        self._owed.pop(client, None)

    def stop(self) -> None:
        self._changed.clear()
        listeners, self._listeners = self._listeners, {}
        for exchange in listeners:
            exchange.answer(_tag(exchange))


def _tag(exchange: Exchange) -> Fields:
    return pack({"_meta": {SUBSCRIPTION_ID: exchange.request.id}})


def _tell(exchange: Exchange, what: str, params: Fields) -> bool:
    return exchange.emit(Notification(f"notifications/{what}", params | _tag(exchange)))

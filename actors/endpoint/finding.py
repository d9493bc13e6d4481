"""Finding what a request names. What is not listed may be about to be, so that is awaited."""

import difflib
from collections.abc import Callable
from typing import TYPE_CHECKING, Final

import trio

from actors.catalog import Entry, Kind, owner_by_prefix
from actors.connection import Connected, Wake
from transports.jsonrpc import INVALID_PARAMS, RpcError
from transports.protocol import RESOURCE_NOT_FOUND

from .exchange import Exchange

if TYPE_CHECKING:
    from .actor import Endpoint

# How long requests wait for servers that are still connecting.
LISTING_WAIT: Final = 10.0
# Comparing a wrong name with more than this many would hold up other clients.
_MAX_NAMES_TO_SUGGEST_FROM: Final = 500


def find_named(
    endpoint: "Endpoint",
    exchange: Exchange,
    kind: Kind,
    name: str | None,
    then: Callable[[Entry], None],
) -> None:
    """Find a tool or a prompt."""
    if name is None:
        raise RpcError(INVALID_PARAMS, f"{exchange.request.method} needs a name.")
    catalog = endpoint.catalog
    if entry := catalog.snapshot.listings[kind].routes.get(name):
        return then(entry)
    owner = owner_by_prefix(catalog.sources, name)

    async def wait() -> None:
        if owner and not isinstance(endpoint.pool[owner].state, Connected):
            await endpoint.pool[owner].mailbox.ask(Wake)
        await catalog.wait_until(
            lambda: catalog.is_listed(kind, owner) or name in catalog.snapshot.listings[kind].routes
        )

    def look_again() -> None:
        routes = catalog.snapshot.listings[kind].routes
        if name in routes:
            return then(routes[name])
        message = f"Unknown {kind.member[:-1]}: {name[:200]}."
        if not catalog.is_listed(kind, owner):
            message += " Its server may still be connecting; try again shortly."
        elif len(routes) <= _MAX_NAMES_TO_SUGGEST_FROM:
            close = [each for each, entry in routes.items() if entry.original == name]
            if close := close or difflib.get_close_matches(name[:200], routes, n=1, cutoff=0.85):
                message += f" Did you mean {close[0]}?"
        raise RpcError(INVALID_PARAMS, message)

    endpoint.after_waiting(wait, trio.current_time() + LISTING_WAIT, exchange, look_again)


def find_resources(
    endpoint: "Endpoint",
    exchange: Exchange,
    uris: list[str],
    then: Callable[[dict[str, tuple[str, str]]], None],
) -> None:
    """`then` gets the server and its own URI, for those that were found."""
    catalog, resolve = endpoint.catalog, endpoint.addresses.resolve

    def ready() -> bool:
        listed = catalog.is_listed(Kind.RESOURCES) and catalog.is_listed(Kind.TEMPLATES)
        return listed or all(map(resolve, uris))

    def found() -> None:
        then({uri: route for uri in uris if (route := resolve(uri, guess=True))})

    endpoint.once(ready, trio.current_time() + LISTING_WAIT, exchange, found)


def find_resource(
    endpoint: "Endpoint",
    exchange: Exchange,
    uri: str | None,
    then: Callable[[str, tuple[str, str]], None],
) -> None:
    if uri is None:
        raise RpcError(INVALID_PARAMS, f"{exchange.request.method} needs a uri.")

    def found(routes: dict[str, tuple[str, str]]) -> None:
        if uri not in routes:
            raise RpcError(RESOURCE_NOT_FOUND, "Resource not found", {"uri": uri})
        then(uri, routes[uri])

    find_resources(endpoint, exchange, [uri], found)

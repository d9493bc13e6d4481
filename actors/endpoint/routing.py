"""Finding what a request names. What is not listed may be about to be, so that is awaited."""

import difflib
from collections.abc import Callable
from typing import TYPE_CHECKING, Final

import trio

from actors import errors
from actors.catalog import Entry, Kind
from actors.connection import Connected, EnsureConnected
from transports.jsonrpc import INVALID_PARAMS, RpcError
from transports.protocol import RESOURCE_NOT_FOUND

from .request import ClientRequest

if TYPE_CHECKING:
    from .actor import Endpoint

# How long requests wait for servers that are still connecting.
LISTING_WAIT: Final = 10.0
# Comparing a wrong name with more than this many would hold up other clients.
_MAX_NAMES_TO_SUGGEST_FROM: Final = 500


def find_named(
    endpoint: "Endpoint",
    exchange: ClientRequest,
    kind: Kind,
    name: str | None,
    then: Callable[[Entry], None],
    hidden: Callable[[Entry], None] = lambda entry: None,
) -> None:
    """Find a tool or a prompt. One that is hidden from this client is unknown to it."""
    if name is None:
        raise RpcError(INVALID_PARAMS, f"{exchange.request.method} needs a name.")
    catalog, view = endpoint.catalog, endpoint.view(exchange.client)
    entry = view.snapshot.listings[kind].routes.get(name)
    if entry and not (kind is Kind.TOOLS and catalog.snapshot.records[entry.server].pins_unchecked):
        return then(entry)
    owner = entry.server if entry else catalog.snapshot.server_with_prefix_of(name)

    def known() -> Entry | None:
        return catalog.snapshot.listings[kind].routes.get(name)

    def is_settled() -> bool:
        if found := known():
            return (
                kind is not Kind.TOOLS or not catalog.snapshot.records[found.server].pins_unchecked
            )
        return catalog.snapshot.is_listed(kind, owner)

    async def wait() -> None:
        if (known() and is_settled()) or (owner and not view.sees(owner)):
            return
        connection = endpoint.pool.get(owner) if owner else None
        if connection and not isinstance(connection.statistics().state, Connected):
            await connection.mailbox.ask(EnsureConnected)
        await catalog.wait_until(lambda _: is_settled())

    def look_again() -> None:
        routes = endpoint.view(exchange.client).snapshot.listings[kind].routes
        if name in routes:
            if not is_settled():
                raise errors.unavailable(routes[name].server, "its pinned tools cannot be checked")
            return then(routes[name])
        message = f"Unknown {kind.member[:-1]}: {name[:200]}."
        if entry := known():
            hidden(entry)
        elif (
            owner
            and view.sees(owner)
            and any(e.exposed == name for e in catalog.snapshot.records[owner].withheld)
        ):
            message += " It is new or changed, and withheld until the user runs `runtime trust`."
        elif not catalog.snapshot.is_listed(kind, owner):
            message += " Its server may still be connecting; try again shortly."
        elif len(routes) <= _MAX_NAMES_TO_SUGGEST_FROM:
            close = [each for each, entry in routes.items() if entry.original == name]
            if close := close or difflib.get_close_matches(name[:200], routes, n=1, cutoff=0.85):
                message += f" Did you mean {close[0]}?"
        raise RpcError(INVALID_PARAMS, message)

    endpoint.after_waiting(wait, trio.current_time() + LISTING_WAIT, exchange, look_again)


def find_resources(
    endpoint: "Endpoint",
    exchange: ClientRequest,
    uris: list[str],
    then: Callable[[dict[str, tuple[str, str]]], None],
) -> None:
    """`then` gets the server and its own URI, for those that were found."""
    catalog = endpoint.catalog

    def resolve(uri: str, *, guess: bool = False) -> tuple[str, str] | None:
        return endpoint.view(exchange.client).uris.resolve(uri, guess=guess)

    def ready() -> bool:
        listed = catalog.snapshot.is_listed(Kind.RESOURCES) and catalog.snapshot.is_listed(
            Kind.TEMPLATES
        )
        return listed or all(map(resolve, uris))

    def found() -> None:
        then({uri: route for uri in uris if (route := resolve(uri, guess=True))})

    endpoint.once(ready, trio.current_time() + LISTING_WAIT, exchange, found)


def find_resource(
    endpoint: "Endpoint",
    exchange: ClientRequest,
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

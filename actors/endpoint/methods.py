"""What the endpoint does for each method. A handler answers, relays, waits or raises RpcError."""

import difflib
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Final, TypeAlias

import trio

from actors.catalog import Entry, Kind, owner_by_prefix
from actors.connection import Connected, Wake
from transports.http.mirroring import first_mismatch
from transports.jsonrpc import INVALID_PARAMS, METHOD_NOT_FOUND, RpcError, pack, raw, read
from transports.protocol import HEADER_MISMATCH, MODERN_VERSION, Era

from . import eras
from .exchange import Exchange
from .relay import Relay

if TYPE_CHECKING:
    from .actor import Endpoint

# How long requests wait for servers that are still connecting.
OPENING_WAIT: Final = 2.0
LISTING_WAIT: Final = 10.0
# Comparing a wrong name with more than this many would hold up other clients.
_MAX_NAMES_TO_SUGGEST_FROM: Final = 500

_CAPABILITIES: Final = {"tools": {"listChanged": True}}

Handler: TypeAlias = Callable[["Endpoint", Exchange], None]


def dispatch(endpoint: "Endpoint", exchange: Exchange) -> None:
    method = exchange.request.method
    if handler := _HANDLERS[exchange.terms.era].get(method):
        return handler(endpoint, exchange)
    raise RpcError(METHOD_NOT_FOUND, f"Method not found: {method[:100]}")


def _open(endpoint: "Endpoint", exchange: Exchange) -> None:
    def answer() -> None:
        common = {
            "capabilities": _CAPABILITIES,
            "instructions": endpoint.catalog.snapshot.instructions,
        }
        if exchange.terms.era is Era.MODERN:
            exchange.answer(pack({"supportedVersions": [MODERN_VERSION], **common}) | eras.OUR_META)
        else:
            session = {"protocolVersion": exchange.terms.version, "serverInfo": eras.OUR_INFO}
            exchange.answer(pack(session | common))

    deadline = min(trio.current_time() + OPENING_WAIT, endpoint.started_at + LISTING_WAIT)
    endpoint.once(endpoint.catalog.all_greeted, deadline, exchange, answer)


def _ping(endpoint: "Endpoint", exchange: Exchange) -> None:
    exchange.answer({})


def _listen(endpoint: "Endpoint", exchange: Exchange) -> None:
    endpoint.announcer.listen(exchange)


def _list(kind: Kind, endpoint: "Endpoint", exchange: Exchange) -> None:
    if read(exchange.request.params, "cursor", object) not in (None, ""):
        raise RpcError(INVALID_PARAMS, "Unknown cursor: the whole list comes in one page.")
    era = exchange.terms.era

    def answer() -> None:
        endpoint.announcer.listed(exchange.client, kind.capability)
        result = {kind.member: endpoint.catalog.snapshot.listings[kind].encoded(era)}
        exchange.answer(result | eras.OUR_META if era is Era.MODERN else result)

    listed = partial(endpoint.catalog.is_listed, kind)
    endpoint.once(listed, endpoint.started_at + LISTING_WAIT, exchange, answer)


def _call_tool(endpoint: "Endpoint", exchange: Exchange) -> None:
    params = exchange.request.params

    def relay(entry: Entry) -> None:
        if exchange.headers and (header := first_mismatch(entry.mirrors, params, exchange.headers)):
            raise RpcError(HEADER_MISMATCH, f"The {header} header does not match the arguments.")
        connection = endpoint.pool[entry.server]
        Relay(endpoint, exchange, connection).start(params | {"name": raw(entry.original)})

    _look_up(endpoint, exchange, Kind.TOOLS, read(params, "name", str), relay)


def _look_up(
    endpoint: "Endpoint",
    exchange: Exchange,
    kind: Kind,
    name: str | None,
    then: Callable[[Entry], None],
) -> None:
    """Find a tool or prompt. A name that is not listed may be about to be, so that is awaited."""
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


_COMMON: Final[dict[str, Handler]] = {
    "tools/list": partial(_list, Kind.TOOLS),
    "tools/call": _call_tool,
}
_HANDLERS: Final[dict[Era, dict[str, Handler]]] = {
    Era.LEGACY: _COMMON | {"initialize": _open, "ping": _ping},
    Era.MODERN: _COMMON | {"server/discover": _open, "subscriptions/listen": _listen},
}

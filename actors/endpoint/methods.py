"""What the endpoint does for each method. A handler answers, relays, waits or raises RpcError."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Final, TypeAlias

import attrs
import trio
from msgspec.structs import replace

from actors.catalog import Entry, Kind
from actors.permissions import BUILTIN, CallerPermissions, Decision, PermissionCheck, RuleMatch
from transports import identity
from transports.jsonrpc import (
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    Fields,
    RpcError,
    members,
    pack,
    raw,
    read,
    without,
)
from transports.protocol import CHANNEL, LEGACY_VERSIONS, MODERN_VERSION, TARGET_KEYS, Era

from . import content, eras, own_tools, result_pages
from .call_path import call_tool
from .forwarding import ForwardedRequest
from .request import ClientRequest
from .routing import LISTING_WAIT, find_named, find_resource, find_resources

if TYPE_CHECKING:
    from .actor import Endpoint

# How long the opening request waits for servers' instructions.
OPENING_WAIT: Final = 2.0

# A server that offers any of these may connect at any time.
_CAPABILITIES: Final[dict[str, object]] = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
}
_NO_COMPLETIONS: Final = pack({"completion": {"values": []}})

MethodHandler: TypeAlias = Callable[["Endpoint", ClientRequest], None]


def dispatch(endpoint: "Endpoint", exchange: ClientRequest) -> None:
    request, era = exchange.request, exchange.client_context.era
    if not (handler := _HANDLERS[era].get(request.method)):
        raise RpcError(METHOD_NOT_FOUND, f"Method not found: {request.method[:100]}")
    if "requestState" in request.params and request.method in TARGET_KEYS:
        inner = None
        if era is Era.MODERN and read(request.params, "requestState", object) is not None:
            state = endpoint.input_requests.sealer.open(exchange)
            if state.parked:
                return endpoint.input_requests.resume(state.parked, exchange)
            inner = state.inner
        params = without(request.params, "requestState") | pack({"requestState": inner})
        exchange.request = replace(request, params=params)
    handler(endpoint, exchange)


def _open(endpoint: "Endpoint", exchange: ClientRequest) -> None:
    def answer() -> None:
        pushing = exchange.client_context.era is Era.LEGACY and endpoint.settings.channels
        endpoint.announcer.opened(exchange.client)
        common = {
            "capabilities": _CAPABILITIES | ({"experimental": {CHANNEL: {}}} if pushing else {}),
            "instructions": endpoint.view(exchange.client).snapshot.instructions,
        }
        if exchange.client_context.era is Era.MODERN:
            exchange.answer(pack({"supportedVersions": [MODERN_VERSION], **common}) | eras.OUR_META)
        else:
            session = {
                "protocolVersion": exchange.client_context.version,
                "serverInfo": identity.INFO,
            }
            exchange.answer(pack(session | common))

    deadline = min(trio.current_time() + OPENING_WAIT, endpoint.configured_at + LISTING_WAIT)
    endpoint.once(lambda: endpoint.catalog.snapshot.all_introduced(), deadline, exchange, answer)


def _ping(endpoint: "Endpoint", exchange: ClientRequest) -> None:
    exchange.answer({})


def _set_level(endpoint: "Endpoint", exchange: ClientRequest) -> None:
    level = eras.log_level(exchange.request.params, "level")
    exchange.client.client_context = attrs.evolve(exchange.client_context, log_level=level)
    exchange.answer({})


def _list(kind: Kind, endpoint: "Endpoint", exchange: ClientRequest) -> None:
    if read(exchange.request.params, "cursor", object) not in (None, ""):
        raise RpcError(INVALID_PARAMS, "Unknown cursor: the whole list comes in one page.")
    era = exchange.client_context.era

    def answer() -> None:
        endpoint.announcer.listed(exchange.client)
        listing = endpoint.view(exchange.client).snapshot.listings[kind]
        if exchange.client_context.native:
            result = {kind.member: listing.encoded(Era.MODERN)}
        elif kind is Kind.TOOLS:
            result = {kind.member: own_tools.listed(endpoint.settings, listing, era)}
        else:
            result = {kind.member: listing.encoded(era)}
        exchange.answer(result | eras.OUR_META if era is Era.MODERN else result)

    listed = lambda: endpoint.catalog.snapshot.is_listable(kind)  # noqa: E731
    endpoint.once(listed, endpoint.configured_at + LISTING_WAIT, exchange, answer)


def _get_prompt(endpoint: "Endpoint", exchange: ClientRequest) -> None:
    params = exchange.request.params

    def relay(entry: Entry) -> None:
        shape = partial(endpoint.view(exchange.client).uris.rewrite_links, entry.server)
        renamed = params | {"name": raw(entry.original)}
        caller = None
        if (policy := endpoint.view(exchange.client).policy).workspace and entry.server == BUILTIN:
            check = PermissionCheck(RuleMatch(Decision.ALLOW))
            caller = CallerPermissions(endpoint.lifetimes.of(exchange), policy, check)
        ForwardedRequest(
            endpoint, exchange, entry.server, renamed, shape=shape, context=caller
        ).start()

    find_named(endpoint, exchange, Kind.PROMPTS, read(params, "name", str), relay)


def _read_resource(endpoint: "Endpoint", exchange: ClientRequest) -> None:
    params = exchange.request.params

    def relay(uri: str, route: tuple[str, str]) -> None:
        server, original = route

        def alias(result: Fields) -> Fields:
            aliased = partial(endpoint.view(exchange.client).uris.with_alias, server)
            return content.rewrite_items(result, "contents", aliased)

        renamed = params | {"uri": raw(original)}
        ForwardedRequest(
            endpoint, exchange, server, renamed, shape=None if uri == original else alias
        ).start()

    uri = read(params, "uri", str)
    if uri and uri.startswith(result_pages.PREFIX):
        return own_tools.read_as_resource(endpoint, exchange, uri)
    find_resource(endpoint, exchange, uri, relay)


def _complete(endpoint: "Endpoint", exchange: ClientRequest) -> None:
    params = exchange.request.params
    reference = members(params, "ref")

    def relay(key: str, server: str, original: str) -> None:
        server_info = endpoint.catalog.snapshot.records[server].server_info
        # The first revision had completion, but no capability to declare it by.
        if (
            server_info
            and not server_info.offers("completions")
            and server_info.version > LEGACY_VERSIONS[0]
        ):
            return exchange.answer(_NO_COMPLETIONS)
        renamed = params | {"ref": raw(reference | {key: raw(original)})}
        ForwardedRequest(endpoint, exchange, server, renamed).start()

    if read(reference, "type", str) == "ref/resource":
        uri = read(reference, "uri", str)
        find_resource(endpoint, exchange, uri, lambda _, route: relay("uri", *route))
    else:
        name = read(reference, "name", str)
        find_named(
            endpoint, exchange, Kind.PROMPTS, name, lambda e: relay("name", e.server, e.original)
        )


def _subscribe(endpoint: "Endpoint", exchange: ClientRequest) -> None:
    uri = read(exchange.request.params, "uri", str)
    find_resource(endpoint, exchange, uri, partial(endpoint.announcer.subscribe, exchange))


def _unsubscribe(endpoint: "Endpoint", exchange: ClientRequest) -> None:
    endpoint.announcer.unsubscribe(exchange.client, read(exchange.request.params, "uri", str) or "")
    exchange.answer({})


def _listen(endpoint: "Endpoint", exchange: ClientRequest) -> None:
    if (wanted := read(exchange.request.params, "notifications", Fields)) is None:
        raise RpcError(INVALID_PARAMS, "subscriptions/listen needs a notifications filter.")
    uris = read(wanted, "resourceSubscriptions", list[str]) or []
    find_resources(endpoint, exchange, uris, partial(endpoint.announcer.listen, exchange, wanted))


_COMMON: Final[dict[str, MethodHandler]] = {
    **{kind.method: partial(_list, kind) for kind in Kind},
    "tools/call": call_tool,
    "prompts/get": _get_prompt,
    "resources/read": _read_resource,
    "completion/complete": _complete,
}
_HANDLERS: Final[dict[Era, dict[str, MethodHandler]]] = {
    Era.LEGACY: {
        **_COMMON,
        "initialize": _open,
        "ping": _ping,
        "logging/setLevel": _set_level,
        "resources/subscribe": _subscribe,
        "resources/unsubscribe": _unsubscribe,
    },
    Era.MODERN: {**_COMMON, "server/discover": _open, "subscriptions/listen": _listen},
}

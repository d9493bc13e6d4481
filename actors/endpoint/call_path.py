"""A call of a tool: found, passed through the gate, and relayed."""

from contextlib import suppress
from typing import TYPE_CHECKING, Final

import msgspec

from actors.catalog import Entry, Kind
from actors.permissions import CallerPermissions
from transports.http.mirrors import first_mismatch, mirrored, wrap
from transports.jsonrpc import Fields, RpcError, members, raw, read, without
from transports.protocol import HEADER_MISMATCH, failure

from . import own_tools
from .forwarding import ForwardedRequest
from .request import ClientRequest
from .routing import find_named
from .stages.permission import Passage

if TYPE_CHECKING:
    from .actor import Endpoint

_JUDGED: Final = frozenset({"name", "arguments"})
_USUAL: Final = _JUDGED | {"_meta"}
_OWN: Final = {own_tools.SEARCH: own_tools.search, own_tools.READ: own_tools.read_result}


def call_tool(endpoint: "Endpoint", exchange: ClientRequest) -> None:
    params, settings, direct = exchange.request.params, endpoint.settings, True
    if not params.keys() <= _USUAL:  # Go's JSON decoder would take "Name" for "name".
        params = {k: v for k, v in params.items() if k in _JUDGED or k.casefold() not in _JUDGED}
    name = read(params, "name", str)
    if name == own_tools.CALL and settings.search:
        params, direct = (
            without(params, *_JUDGED) | _inner_call(members(params, "arguments")),
            False,
        )
        name = read(params, "name", str)
    if name in _OWN and own_tools.is_ours(settings, name):
        return _OWN[name](endpoint, exchange, members(params, "arguments"))

    def found(entry: Entry) -> None:
        view = endpoint.view(exchange.client)
        headers = _param_headers(entry, params, exchange.headers if direct else None)

        def shape(result: Fields) -> Fields:
            result = view.uris.rewrite_links(entry.server, result)
            if not (limit := settings.max_result_chars) or exchange.client_context.native:
                return result
            owner, how = endpoint.lifetimes.of(exchange), own_tools.how_to_page(settings)
            typed = direct and b'"outputSchema"' in entry.body
            return endpoint.result_pages.shorten(result, limit, owner, how, typed=typed)

        def relay(params: Fields, caller: CallerPermissions | None) -> None:
            renamed = params | {"name": raw(entry.original)}
            ForwardedRequest(
                endpoint,
                exchange,
                entry.server,
                renamed,
                headers=headers,
                context=caller,
                shape=shape,
            ).start()

        def relay_if_unchanged(params: Fields, caller: CallerPermissions | None) -> None:
            def found_again(now: Entry) -> None:
                if now != entry:
                    return exchange.answer(failure("The tool has just changed. Call it again."))
                relay(params, caller)

            find_named(endpoint, exchange, Kind.TOOLS, name, found_again)

        if view.tool_rules(entry).always_allows and not endpoint.settings.audit:
            relay(params, None)
        else:
            Passage(endpoint, exchange, entry, params).attempt(relay_if_unchanged)

    def hidden(entry: Entry) -> None:
        Passage(endpoint, exchange, entry, params)  # For the audit log.

    find_named(endpoint, exchange, Kind.TOOLS, name, found, hidden)


def _inner_call(arguments: Fields) -> Fields:
    inner = {key: value for key, value in arguments.items() if key in _JUDGED}
    if text := read(inner, "arguments", str):  # Models often give an object as text.
        with suppress(msgspec.DecodeError, RecursionError):
            inner["arguments"] = raw(msgspec.json.decode(text, type=Fields))
    return inner


def _param_headers(
    entry: Entry, params: Fields, given: dict[str, str] | None
) -> dict[str, str] | None:
    """The tool's Mcp-Param headers, and any unknown to us, which an intermediary must pass on."""
    if not (entry.mirrors or given):
        return None
    given = given or {}
    if given and (header := first_mismatch(entry.mirrors, params, given)):
        raise RpcError(HEADER_MISMATCH, f"The {header} header does not match the arguments.")
    unknown = {k: v for k, v in given.items() if k.startswith("mcp-param-") and v.isascii()}
    return unknown | {name: wrap(text) for name, text in mirrored(entry.mirrors, params).items()}

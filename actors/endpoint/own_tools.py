"""The tools that the endpoint itself answers: for search mode, and for paging big results."""

import math
from typing import TYPE_CHECKING, Any, Final
from weakref import WeakKeyDictionary

import trio
from msgspec import Raw

from actors.catalog import Kind, Listing, encode_entries
from transports.jsonrpc import Fields, RpcError, pack, raw, read
from transports.protocol import RESOURCE_NOT_FOUND, Era, failure, text_result

from .request import ClientRequest
from .routing import LISTING_WAIT
from .settings import EndpointSettings

if TYPE_CHECKING:
    from .actor import Endpoint

SEARCH: Final = "search_tools"
CALL: Final = "call_tool"
READ: Final = "read_result"
MAX_FOUND: Final = 50
_DEFAULT_FOUND: Final = 5
_SERVER_LIST_LENGTH: Final = 1000
_indexes: WeakKeyDictionary[Listing, list[Any]] = WeakKeyDictionary()
_GONE: Final = "This result has expired, or is not yours. Call the tool again."


def _definition(name: str, about: str, /, *, looks: bool, **properties: Any) -> dict[str, Any]:
    schema = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    hints = {"readOnlyHint": looks}
    return {"name": name, "description": about, "inputSchema": schema, "annotations": hints}


def listed(settings: EndpointSettings, listing: Listing, era: Era) -> Raw:
    if settings.search:
        servers = ", ".join(listing.by_server)
        if len(servers) > _SERVER_LIST_LENGTH:
            servers = f"{servers[:_SERVER_LIST_LENGTH]}…"
        ours = [
            _definition(
                SEARCH,
                "Find tools by what they do, and get their schemas. Search before you conclude "
                f"that something cannot be done. They come from these servers: {servers}",
                looks=True,
                query={"type": "string", "description": "A few words, or a tool's name."},
                limit={
                    "type": "integer",
                    "minimum": 1,
                    "maximum": MAX_FOUND,
                    "default": _DEFAULT_FOUND,
                },
            ),
            _definition(
                CALL,
                f"Call a tool that {SEARCH} found.",
                looks=False,
                name={"type": "string"},
                arguments={"type": "object", "additionalProperties": True},
            ),
        ]
        theirs = list(listing.always_loaded)
    elif settings.max_result_chars:
        about = "Read on in a result that was too long to show whole."
        ours = [_definition(READ, about, looks=True, uri={"type": "string"})]
        theirs = list(listing.routes.values())
    else:
        return listing.encoded(era)
    theirs = [entry for entry in theirs if not is_ours(settings, entry.exposed)]
    rest = bytes(encode_entries(Kind.TOOLS, theirs, era))[1:]
    return Raw(bytes(raw(ours))[:-1] + (b"," if theirs else b"") + rest)


def is_ours(settings: EndpointSettings, name: str | None) -> bool:
    return (
        bool(settings.max_result_chars)
        if name == READ
        else settings.search and name in (SEARCH, CALL)
    )


def how_to_page(settings: EndpointSettings) -> str:
    through = f"use {CALL} to " if settings.search else ""
    return f"{through}call {READ} with the uri"


def search(endpoint: "Endpoint", exchange: ClientRequest, arguments: Fields) -> None:
    query = read(arguments, "query", str)
    limit = read(arguments, "limit", float) if read(arguments, "limit", object) else _DEFAULT_FOUND
    if not query or not limit or limit < 1:
        return exchange.answer(failure(f"Give a query, and perhaps a limit from 1 to {MAX_FOUND}."))

    def answer() -> None:
        listing = endpoint.view(exchange.client).snapshot.listings[Kind.TOOLS]
        entries = list(listing.routes.values())
        built = _indexes.setdefault(listing, [])

        def build() -> None:
            from actors.catalog.search import SearchIndex

            built.append(SearchIndex(entries))

        async def indexed() -> None:
            await trio.to_thread.run_sync(build, limiter=endpoint.indexing, abandon_on_cancel=True)

        def report() -> None:
            found = built[0].search(query, int(min(limit, MAX_FOUND)))
            result = raw({"tools": encode_entries(Kind.TOOLS, found, Era.MODERN)})
            exchange.answer(text_result(bytes(result).decode()))

        if built:
            return report()
        endpoint.after_waiting(indexed, math.inf, exchange, report)

    def ready() -> bool:
        return endpoint.catalog.snapshot.is_listable(Kind.TOOLS)

    endpoint.once(ready, endpoint.configured_at + LISTING_WAIT, exchange, answer)


def read_result(endpoint: "Endpoint", exchange: ClientRequest, arguments: Fields) -> None:
    page = _page(endpoint, exchange, read(arguments, "uri", str) or "")
    exchange.answer(failure(_GONE) if page is None else text_result(page))


def read_as_resource(endpoint: "Endpoint", exchange: ClientRequest, uri: str) -> None:
    if (page := _page(endpoint, exchange, uri)) is None:
        raise RpcError(RESOURCE_NOT_FOUND, _GONE, {"uri": uri})
    exchange.answer(pack({"contents": [{"uri": uri, "mimeType": "text/plain", "text": page}]}))


def _page(endpoint: "Endpoint", exchange: ClientRequest, uri: str) -> str | None:
    settings, reader = endpoint.settings, endpoint.lifetimes.of(exchange)
    return endpoint.result_pages.page(
        uri, settings.max_result_chars or 100_000, reader, how_to_page(settings)
    )

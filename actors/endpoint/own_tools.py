"""The definitions of the tools that the endpoint itself answers, for search mode and for paging."""

from collections.abc import Iterable
from typing import Any, Final

from msgspec import Raw

from actors.catalog import Entry, Kind, Listing, encode_entries
from transports.jsonrpc import raw
from transports.protocol import Era

from .settings import EndpointSettings

SEARCH: Final = "search_tools"
CALL: Final = "call_tool"
READ: Final = "read_result"
MAX_FOUND: Final = 50
DEFAULT_FOUND: Final = 5
_SERVER_LIST_LENGTH: Final = 1000


def names(settings: EndpointSettings) -> set[str]:
    """Return the names that the endpoint answers itself under these settings."""
    for_search = {SEARCH, CALL} if settings.search else set()
    return for_search | ({READ} if settings.max_result_chars else set())


def how_to_page(settings: EndpointSettings) -> str:
    through = f"use {CALL} to " if settings.search else ""
    return f"{through}call {READ} with the uri"


def listed_tools(settings: EndpointSettings, listing: Listing, era: Era) -> Raw:
    """Encode the tools that a client is shown: our own, then the servers'."""
    theirs: Iterable[Entry]
    if settings.search:
        ours, theirs = _search_tools(listing), listing.always_loaded
    elif settings.max_result_chars:
        about = "Read on in a result that was too long to show whole."
        ours = [_definition(READ, about, read_only=True, uri={"type": "string"})]
        if READ not in listing.routes:
            return _joined(raw(ours), listing.encoded(era))
        theirs = listing.routes.values()
    else:
        return listing.encoded(era)
    taken = names(settings)
    theirs = [entry for entry in theirs if entry.exposed not in taken]
    return _joined(raw(ours), encode_entries(Kind.TOOLS, theirs, era))


def _joined(ours: Raw, theirs: Raw) -> Raw:
    comma = b"" if len(theirs) == len(b"[]") else b","
    return Raw(b"".join([memoryview(ours)[:-1], comma, memoryview(theirs)[1:]]))


def _search_tools(listing: Listing) -> list[dict[str, Any]]:
    servers = ", ".join(listing.by_server)
    if len(servers) > _SERVER_LIST_LENGTH:
        servers = f"{servers[:_SERVER_LIST_LENGTH]}…"
    search = _definition(
        SEARCH,
        "Find tools by what they do, and get their schemas. Search before you conclude "
        f"that something cannot be done. They come from these servers: {servers}",
        read_only=True,
        query={"type": "string", "description": "A few words, or a tool's name."},
        limit={"type": "integer", "minimum": 1, "maximum": MAX_FOUND, "default": DEFAULT_FOUND},
    )
    call = _definition(
        CALL,
        f"Call a tool that {SEARCH} found.",
        read_only=False,
        name={"type": "string"},
        arguments={"type": "object", "additionalProperties": True},
    )
    return [search, call]


def _definition(name: str, about: str, /, *, read_only: bool, **properties: Any) -> dict[str, Any]:
    schema = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    hints = {"readOnlyHint": read_only}
    return {"name": name, "description": about, "inputSchema": schema, "annotations": hints}

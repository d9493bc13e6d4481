"""The definitions of the tools that the endpoint itself answers, for search, scripts and paging."""

from collections.abc import Iterable
from typing import Any, Final

from msgspec import Raw

from actors.catalog import Entry, Kind, Listing, encode_entries
from transports.jsonrpc import raw
from transports.protocol import Era

from .settings import EndpointSettings, ScriptSettings

SEARCH: Final = "search_tools"
CALL: Final = "call_tool"
READ: Final = "read_result"
SCRIPT: Final = "run_script"
MAX_FOUND: Final = 50
DEFAULT_FOUND: Final = 5
_SERVER_LIST_LENGTH: Final = 1000


def names(settings: EndpointSettings) -> set[str]:
    """Return the names that the endpoint answers itself under these settings."""
    for_search = {SEARCH, CALL} if settings.search else set()
    for_scripts = {SCRIPT} if settings.scripts else set()
    return for_search | for_scripts | ({READ} if settings.max_result_chars else set())


def how_to_page(settings: EndpointSettings) -> str:
    through = f"use {CALL} to " if settings.search else ""
    return f"{through}call {READ} with the uri"


def listed_tools(settings: EndpointSettings, listing: Listing, era: Era) -> Raw:
    """Encode the tools that a client is shown: our own, then the servers'."""
    ours = [_script_tool(settings.scripts, settings.search)] if settings.scripts else []
    if settings.search:
        theirs = _without(names(settings), listing.always_loaded, era)
        return _joined(raw([*_search_tools(listing), *ours]), theirs)
    if settings.max_result_chars:
        about = "Read on in a result that was too long to show whole."
        ours.append(_definition(READ, about, read_only=True, uri={"type": "string"}))
    return _before_all(ours, listing, era)


def native_tools(settings: EndpointSettings, listing: Listing) -> Raw:
    """Encode the tools for the library and the console, which neither search nor page."""
    ours = [_script_tool(settings.scripts, search=False)] if settings.scripts else []
    return _before_all(ours, listing, Era.MODERN)


def _before_all(ours: list[dict[str, Any]], listing: Listing, era: Era) -> Raw:
    if not ours:
        return listing.encoded(era)
    taken = {each["name"] for each in ours}
    if any(name in listing.routes for name in taken):
        return _joined(raw(ours), _without(taken, listing.routes.values(), era))
    return _joined(raw(ours), listing.encoded(era))


def _without(taken: set[str], tools: Iterable[Entry], era: Era) -> Raw:
    return encode_entries(Kind.TOOLS, [each for each in tools if each.exposed not in taken], era)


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


def _script_tool(limits: ScriptSettings, search: bool) -> dict[str, Any]:
    named = f"as {SEARCH} gives it" if search else "as this server lists it"
    about = (
        "Run Python that calls this server's other tools, to chain calls or to filter big "
        "results. Only the last expression and what is printed come back.\n"
        f"`await call_tool(name, arguments)` takes a tool's name {named}, and a dict. It gives "
        "the structured content if there is any, else the text, and raises RuntimeError if the "
        "call fails. Use `await` at the top level, and `asyncio.gather(*calls)`, without "
        "return_exceptions, for calls at once.\n"
        "It is a subset of Python: no yield, files, network or packages. You may import json, re, "
        "math, datetime, collections, itertools, statistics, csv. Nothing is kept between "
        f"scripts. Limits: {limits.calls} calls, {limits.timeout:g} s of computing."
    )
    return _definition(SCRIPT, about, read_only=False, code={"type": "string"})


def _definition(name: str, about: str, /, *, read_only: bool, **properties: Any) -> dict[str, Any]:
    schema = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    hints = {"readOnlyHint": read_only}
    return {"name": name, "description": about, "inputSchema": schema, "annotations": hints}

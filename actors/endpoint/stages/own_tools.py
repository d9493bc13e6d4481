"""The stage of the endpoint's own tools. It answers two, and unwraps `call_tool`."""

from contextlib import suppress
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import msgspec
import trio

from actors.catalog import Entry, Kind, Listing, Presentation, encode_entries
from transports.jsonrpc import Fields, raw, read, without
from transports.protocol import Era, failure, text_result

from .. import own_tools
from ..active_requests import Waiting
from ..client_lifetimes import ClientLifetimes
from ..freshness import Freshness
from ..portable_tools import made_portable
from ..result_pages import GONE, ResultPages
from ..routing import IS_LISTABLE, Routing
from ..settings import EndpointSettings
from ..views import Views
from .context import CHECKED_PARAMS, CallContext

if TYPE_CHECKING:
    from actors.catalog.search import SearchIndex


class OwnToolsStage:
    def __init__(
        self,
        views: Views,
        routing: Routing,
        freshness: Freshness,
        pages: ResultPages,
        lifetimes: ClientLifetimes,
        settings: EndpointSettings,
    ) -> None:
        self._views = views
        self._routing = routing
        self._freshness = freshness
        self._pages = pages
        self._lifetimes = lifetimes
        self._settings = settings
        self._indexes: WeakKeyDictionary[Listing, SearchIndex] = WeakKeyDictionary()
        self._indexing = trio.Lock()

    def run(self, call: CallContext) -> Waiting | None:
        settings = self._settings
        if settings.search and call.name == own_tools.CALL:
            call.params = without(call.params, *CHECKED_PARAMS) | _inner_call(call.arguments)
            call.is_direct = False
        if settings.search and call.name == own_tools.SEARCH:
            return self._search(call)
        if settings.max_result_chars and call.name == own_tools.READ:
            self._read_result(call)
        return None

    def _read_result(self, call: CallContext) -> None:
        uri, reader = read(call.arguments, "uri", str) or "", self._lifetimes.of(call.request)
        limit, how = self._settings.max_result_chars, own_tools.how_to_page(self._settings)
        page = self._pages.page(uri, limit, reader, how)
        call.request.answer(failure(GONE) if page is None else text_result(page))

    async def _search(self, call: CallContext) -> None:
        arguments, most = call.arguments, own_tools.MAX_FOUND
        query = read(arguments, "query", str)
        has_limit = read(arguments, "limit", object)
        limit = read(arguments, "limit", float) if has_limit else own_tools.DEFAULT_FOUND
        if not query or not limit or limit < 1:
            advice = f"Give a query, and perhaps a limit from 1 to {most}."
            return call.request.answer(failure(advice))
        await self._routing.wait_until(IS_LISTABLE[Kind.TOOLS], self._routing.listing_deadline)
        await self._freshness.update(call.request, Kind.TOOLS)
        await self._views.seen_by(call.request).filter_tools()
        listing = self._views.seen_by(call.request).tools(Presentation())
        tools = (await self._index_of(listing)).search(query, int(min(limit, most)))
        if self._settings.portable_schemas:
            tools = await made_portable(tools)
        else:
            self._views.portability_warnings.check(listing)
        found = encode_entries(Kind.TOOLS, tools, Era.MODERN)
        call.request.answer(text_result(bytes(raw({"tools": found})).decode()))

    async def _index_of(self, listing: Listing) -> "SearchIndex":
        if listing not in self._indexes:
            async with self._indexing:
                if listing not in self._indexes:
                    tools = list(listing.routes.values())
                    self._indexes[listing] = await trio.to_thread.run_sync(_build_index, tools)
        return self._indexes[listing]


def _build_index(tools: list[Entry]) -> "SearchIndex":
    from actors.catalog.search import SearchIndex  # Only search mode pays for its stemmer.

    return SearchIndex(tools)


def _inner_call(arguments: Fields) -> Fields:
    inner = {key: value for key, value in arguments.items() if key in CHECKED_PARAMS}
    if text := read(inner, "arguments", str):  # Models often give an object as text.
        with suppress(msgspec.DecodeError, RecursionError):
            inner["arguments"] = raw(msgspec.json.decode(text, type=Fields))
    return inner

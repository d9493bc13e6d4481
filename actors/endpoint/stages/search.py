"""The stage that answers `search_tools`."""

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import trio

from actors.catalog import Entry, Kind, Listing, Presentation, encode_entries
from transports.jsonrpc import raw, read
from transports.protocol import Era, failure, text_result

from .. import own_tools
from ..active_requests import Waiting
from ..freshness import Freshness
from ..portable_tools import made_portable
from ..routing import IS_LISTABLE, Routing
from ..views import Views
from .context import CallContext

if TYPE_CHECKING:
    from actors.catalog.search import SearchIndex


class SearchStage:
    def __init__(
        self, views: Views, routing: Routing, freshness: Freshness, portable_schemas: bool
    ) -> None:
        self._views = views
        self._routing = routing
        self._freshness = freshness
        self._portable_schemas = portable_schemas
        self._indexes: WeakKeyDictionary[Listing, SearchIndex] = WeakKeyDictionary()
        self._indexing = trio.Lock()

    def run(self, call: CallContext) -> Waiting | None:
        return self._search(call) if call.name == own_tools.SEARCH else None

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
        if self._portable_schemas:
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

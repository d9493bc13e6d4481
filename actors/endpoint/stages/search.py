"""The stage that answers `search_tools`."""

from typing import Final

from actors.catalog import Kind, Presentation, encode_entries
from actors.search.finder import ToolFinder
from transports.jsonrpc import raw, read
from transports.protocol import Era, failure, text_result

from .. import own_tools
from ..active_requests import Waiting
from ..client_lifetimes import client_name
from ..freshness import Freshness
from ..portable_tools import made_portable
from ..routing import IS_LISTABLE, Routing
from ..views import Views
from .context import CallContext

_MAX_SERVERS_NAMED: Final = 100


class SearchStage:
    def __init__(
        self,
        views: Views,
        routing: Routing,
        freshness: Freshness,
        finder: ToolFinder,
        portable_schemas: bool,
    ) -> None:
        self._views = views
        self._routing = routing
        self._freshness = freshness
        self._finder = finder
        self._portable_schemas = portable_schemas

    def run(self, call: CallContext) -> Waiting | None:
        return self._search(call) if call.name == own_tools.SEARCH else None

    async def _search(self, call: CallContext) -> None:
        request, arguments, most = call.request, call.arguments, own_tools.MAX_FOUND
        query = read(arguments, "query", str)
        has_limit = read(arguments, "limit", object)
        limit = read(arguments, "limit", float) if has_limit else own_tools.DEFAULT_FOUND
        if not query or not limit or limit < 1:
            advice = f"Give a query, and perhaps a limit from 1 to {most}."
            return request.answer(failure(advice))
        is_listable = self._routing.in_view(request, IS_LISTABLE[Kind.TOOLS])
        await self._routing.wait_until(is_listable, self._routing.listing_deadline)
        await self._freshness.update(request, Kind.TOOLS)
        client = request.client
        # A client without a token or a session may flood on many connections, each its own owner.
        group = client.owner if client.lifetime else (client.principal, client_name(request))
        async with self._finder.turn_of(client.owner):
            await self._views.seen_by(request).filter_tools()
            listing = self._views.seen_by(request).tools(Presentation())
            tools = await self._finder.find(listing, query, int(min(limit, most)), group)
        if self._portable_schemas:
            tools = await made_portable(tools)
        else:
            self._views.portability_warnings.check(listing)
        view = self._views.seen_by(request)  # A reload may have hidden some meanwhile.
        if tools := [tool for tool in tools if view.entry(Kind.TOOLS, tool.exposed)]:
            found: object = {"tools": encode_entries(Kind.TOOLS, tools, Era.MODERN)}
        else:
            found = _no_match([server for server in listing.by_server if view.sees(server)])
        request.answer(text_result(bytes(raw(found)).decode()))


def _no_match(servers: list[str]) -> dict[str, object]:
    hint = "No tool matches. Try other words, or a server's name to see its tools."
    if not servers:
        hint = "No server offers a tool now."
    elif len(servers) > _MAX_SERVERS_NAMED:
        hint += f" These are the first {_MAX_SERVERS_NAMED} of {len(servers)} servers."
    return {"tools": [], "servers": servers[:_MAX_SERVERS_NAMED], "hint": hint}

"""Routing: finding what a request names, and waiting briefly for servers that are connecting.

A handler first tries a `lookup`, which never waits, and only then a `find`. Requests that need not
wait thus reach their servers in the order in which they came.
"""

import difflib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Final

import trio

from actors import errors
from actors.catalog import Catalog, Entry, Kind, Presentation, Snapshot
from actors.connection import Connected, EnsureConnected, Pool
from actors.kernel import Stopped
from actors.token_bucket import TokenBucket
from transports.jsonrpc import INVALID_PARAMS, RpcError
from transports.protocol import RESOURCE_NOT_FOUND

from .freshness import Freshness
from .request import ClientRequest
from .resource_uris import ResourceRoute, ResourceUris
from .views import View, Views, key_of

# How long requests wait for servers that are still connecting.
LISTING_WAIT: Final = 10.0
# Comparing a wrong name with more than this many would hold up other clients.
_MAX_NAMES_TO_SUGGEST_FROM: Final = 500

# The conditions to wait for, before a list of each kind is used.
IS_LISTABLE: Final = {kind: partial(Snapshot.is_listable, kind=kind) for kind in Kind}


class Routing:
    def __init__(self, catalog: Catalog, pool: Pool, views: Views, freshness: Freshness) -> None:
        self._catalog = catalog
        self._pool = pool
        self._views = views
        self._freshness = freshness
        self._suggestions = TokenBucket(burst=10, per_second=2)  # Each takes milliseconds.
        self.reconfigured()

    def reconfigured(self) -> None:
        # Until then a listing waits for slow servers. Afterwards it is given without them.
        self.listing_deadline = trio.current_time() + LISTING_WAIT

    def must_wait(self, condition: Callable[[Snapshot], bool]) -> bool:
        """Whether a listing should first wait for the catalog to meet this condition."""
        return trio.current_time() < self.listing_deadline and not condition(self._catalog.snapshot)

    async def wait_until(self, condition: Callable[[Snapshot], bool], deadline: float) -> None:
        """Wait until the catalog meets the condition, or until the deadline."""
        if not condition(self._catalog.snapshot):
            with trio.move_on_at(deadline):
                await self._catalog.wait_until(condition)
        # The request may have ended after this task was woken, and nothing must be kept for it.
        await trio.lowlevel.checkpoint_if_cancelled()

    def in_view(
        self, request: ClientRequest, condition: Callable[[Snapshot], bool]
    ) -> Callable[[Snapshot], bool]:
        """Limit a condition to the servers that a client sees, so that no other holds it up."""
        return lambda _: condition(self._views.of(request.client).snapshot)

    async def introduce_servers(self, request: ClientRequest) -> None:
        """Start those that have never run, since what they offer is not known until then."""
        await self.introduce_own_servers(request)
        records = self._views.of(request.client).snapshot.records

        async def connect(server: str) -> None:
            with suppress(RpcError):
                await self.ensure_connected(request, server)

        with trio.move_on_after(LISTING_WAIT):
            async with trio.open_nursery() as nursery:
                for name, record in records.items():
                    if record.server.spec.per_project and record.server_info is None:
                        nursery.start_soon(connect, name)

    def own_servers_to_introduce(self, request: ClientRequest) -> list[str]:
        """Return the servers that each person has apart, and this one has yet to hear from."""
        if not self._catalog.snapshot.people:
            return []
        records = self._views.of(request.client).snapshot.records
        return [
            name
            for name, each in records.items()
            if name in self._catalog.snapshot.people and not (each.server_info or each.refusal)
        ]

    async def introduce_own_servers(self, request: ClientRequest) -> None:
        if servers := self.own_servers_to_introduce(request):
            await self._freshness.update_some(request, Kind.TOOLS, servers)

    def lookup(self, request: ClientRequest, view: View, kind: Kind, name: str) -> Entry | None:
        """Return a tool or prompt that can be used at once. `view` is the request's."""
        entry = view.entry(kind, name)
        if entry:
            record = self._catalog.snapshot.records[entry.server]
            # If it is pinned, it may have changed since its list was last checked.
            if record.server.spec.pins and not record.list_for(kind, key_of(request)).fresh:
                return None
        return entry

    def lookup_resources(
        self, request: ClientRequest, uris: list[str]
    ) -> dict[str, ResourceRoute] | None:
        """Return the routes of those that exist, or None if that cannot be known yet."""
        known = self._uris_of(request)
        if self._lists_to_update(request, known, uris):
            return None
        return _routes(known, uris) if self._can_route(request, uris) else None

    def lookup_resource(self, request: ClientRequest, uri: str) -> ResourceRoute | None:
        """Return a resource's route, if that is known at once."""
        return (self.lookup_resources(request, [uri]) or {}).get(uri)

    def lookup_hidden(self, request: ClientRequest, kind: Kind, name: str) -> Entry | None:
        """Return a tool or prompt, whatever the rules say of it."""
        return self._view_of(request).whole.listings[kind].routes.get(name)

    async def find(self, request: ClientRequest, kind: Kind, name: str) -> Entry:
        """Find a tool or a prompt. One that is hidden is unknown. Raises RpcError."""
        view = self._view_of(request)
        if entry := self.lookup(request, view, kind, name):
            return entry
        entry = view.entry(kind, name)
        server = entry.server if entry else view.snapshot.server_with_prefix_of(name)
        if server is None or view.sees(server):
            await self._wait_for_list(request, kind, name, server)
        view = self._view_of(request)  # The rules may have changed meanwhile.
        if entry := self.lookup(request, view, kind, name):
            return entry
        if entry := view.entry(kind, name):
            raise errors.unavailable(entry.server, f"its pinned {kind.member} cannot be checked")
        if kind is Kind.TOOLS and view.has_many_unfiltered_tools():
            await view.filter_tools()
        hint = self._hint(request, view, kind, name, server)
        raise unknown(kind, name, hint)

    async def find_resource(self, request: ClientRequest, uri: str) -> ResourceRoute:
        """Raises RpcError."""
        if route := (await self.find_resources(request, [uri])).get(uri):
            return route
        raise RpcError(RESOURCE_NOT_FOUND, "Resource not found", {"uri": uri})

    async def find_resources(
        self, request: ClientRequest, uris: list[str]
    ) -> dict[str, ResourceRoute]:
        """Return the routes of those that can be found."""
        deadline = trio.current_time() + LISTING_WAIT
        await self.wait_until(lambda _: self._can_route(request, uris), deadline)
        for kind in self._lists_to_update(request, self._uris_of(request), uris):
            await self._freshness.update(request, kind)
        return _routes(self._uris_of(request), uris)

    def _can_route(self, request: ClientRequest, uris: list[str]) -> bool:
        visible = self._views.of(request.client).snapshot
        listed = visible.is_listed(Kind.RESOURCES) and visible.is_listed(Kind.TEMPLATES)
        return listed or all(map(self._uris_of(request).resolve, uris))

    def _lists_to_update(
        self, request: ClientRequest, known: ResourceUris, uris: list[str]
    ) -> list[Kind]:
        """A URI's server is guessed only once this client's own lists are known to lack it."""
        if all(map(known.resolve, uris)):
            return []
        view, kinds = self._views.of(request.client), (Kind.RESOURCES, Kind.TEMPLATES)
        return [kind for kind in kinds if not self._freshness.is_current(request, view, kind)]

    def _view_of(self, request: ClientRequest) -> View:
        return self._views.seen_by(request)

    def _uris_of(self, request: ClientRequest) -> ResourceUris:
        return self._views.uris_of(request.client)

    async def _wait_for_list(
        self, request: ClientRequest, kind: Kind, name: str, server: str | None
    ) -> None:
        """Wait for the lists that are on their way. If those lack the name, ask for new ones."""

        def is_decided() -> bool:
            view = self._view_of(request)
            if view.entry(kind, name):
                return self.lookup(request, view, kind, name) is not None
            return name in view.whole.listings[kind].routes

        def is_settled(snapshot: Snapshot) -> bool:
            names = [server] if server else snapshot.records
            records = filter(None, map(snapshot.records.get, names))
            return is_decided() or not any(each.list_for(kind, key).awaited for each in records)

        if is_decided():
            return
        key, deadline = key_of(request), trio.current_time() + LISTING_WAIT
        with trio.move_on_at(deadline):
            await self.ensure_connected(request, server)
        await self.wait_until(self.in_view(request, is_settled), deadline)
        if not is_decided():
            servers = [server] if server else self._view_of(request).snapshot.servers_for(name)
            with trio.move_on_at(deadline):
                await self._freshness.refetch(request, kind, servers)
                if not is_decided():  # The server may have lost its link meanwhile.
                    await self.ensure_connected(request, server)
            await self.wait_until(self.in_view(request, is_settled), deadline)

    async def ensure_connected(self, request: ClientRequest, server: str | None) -> None:
        if (connection := self._pool.get(server) if server else None) is None:
            return
        if connection.spec.per_project or not isinstance(connection.statistics().state, Connected):
            whose = request.client.principal
            try:
                await connection.mailbox.ask(
                    partial(EnsureConnected, project=request.project, principal=whose)
                )
            except Stopped:
                raise connection.stopped_error() from None
            await self._catalog.flush()  # Now it knows that the server's lists are on their way.

    def _hint(
        self, request: ClientRequest, view: View, kind: Kind, name: str, server: str | None
    ) -> str:
        if name in view.whole.listings[kind].routes:
            return ""
        record = view.snapshot.records.get(server) if server else None
        if record and any(
            each.exposed == name
            and not (kind is Kind.TOOLS and view.policy.tool_rules(record.server, each).is_hidden)
            for each in record.withheld_of(kind)
        ):
            return " It is new or changed, and withheld until the user runs `runtime trust`."
        if record and record.server.spec.pins and record.listing_error:
            return f" Its server offers no tools just now: {record.listing_error}"
        if not view.snapshot.is_listed(kind, server):
            return " Its server may still be connecting; try again shortly."
        if record and record.list_for(kind, key_of(request)).is_queued:
            return " Its server is yet to be asked again; try again shortly."
        if not self._suggestions.take():
            return ""
        listing = view.tools(Presentation()) if kind is Kind.TOOLS else view.snapshot.listings[kind]
        routes = listing.routes
        if len(routes) > _MAX_NAMES_TO_SUGGEST_FROM:
            return ""
        close = [
            exposed for exposed, entry in routes.items() if name in (entry.original, entry.former)
        ]
        close = close or difflib.get_close_matches(name[:200], routes, n=1, cutoff=0.85)
        return f" Did you mean {close[0]}?" if close else ""


def unknown(kind: Kind, name: str, hint: str = "") -> RpcError:
    return errors.UnknownName(INVALID_PARAMS, f"Unknown {kind.member[:-1]}: {name[:200]}.{hint}")


def required(request: ClientRequest, key: str, value: str | None) -> str:
    """Return the name or the URI that a request must give. Raises RpcError."""
    if value is None:
        raise RpcError(INVALID_PARAMS, f"{request.method} needs a {key}.")
    return value


def _routes(known: ResourceUris, uris: list[str]) -> dict[str, ResourceRoute]:
    return {uri: route for uri in uris if (route := known.resolve(uri, guess=True))}

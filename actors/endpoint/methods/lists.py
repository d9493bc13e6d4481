"""The four list methods, which are answered from the catalog."""

from functools import partial

import attrs

from actors.catalog import Kind, Snapshot
from transports.jsonrpc import INVALID_PARAMS, RpcError, read
from transports.protocol import Era

from .. import eras, own_tools
from ..active_requests import Waiting
from ..notifier import Notifier
from ..request import ClientRequest
from ..routing import Routing
from ..settings import EndpointSettings
from ..views import View, Views


@attrs.frozen
class ListMethods:
    _views: Views
    _routing: Routing
    _notifier: Notifier
    _settings: EndpointSettings

    def list(self, kind: Kind, request: ClientRequest) -> Waiting | None:
        if read(request.params, "cursor", object) not in (None, ""):
            raise RpcError(INVALID_PARAMS, "Unknown cursor: the whole list comes in one page.")
        is_listable = partial(Snapshot.is_listable, kind=kind)
        if (
            self._routing.must_wait(is_listable)
            or self._view_to_filter(kind, request)
            or self._view_to_rewrite(kind, request)
        ):
            return self._wait_and_answer(kind, request)
        self._answer(kind, request)
        return None

    async def _wait_and_answer(self, kind: Kind, request: ClientRequest) -> None:
        is_listable = partial(Snapshot.is_listable, kind=kind)
        await self._routing.wait_until(is_listable, self._routing.listing_deadline)
        if view := self._view_to_filter(kind, request):
            await view.filter_tools()
        if view := self._view_to_rewrite(kind, request):
            await view.portable_tools.prepare(view.snapshot.listings[kind])
        self._answer(kind, request)

    def _view_to_filter(self, kind: Kind, request: ClientRequest) -> View | None:
        view = self._views.of(request.client.principal)
        return view if kind is Kind.TOOLS and view.has_many_unfiltered_tools() else None

    def _view_to_rewrite(self, kind: Kind, request: ClientRequest) -> View | None:
        is_portable = self._settings.portable_schemas and not request.client_context.native
        if kind is not Kind.TOOLS or not is_portable:
            return None
        view = self._views.of(request.client.principal)
        return None if view.portable_tools.has(view.snapshot.listings[kind]) else view

    def _answer(self, kind: Kind, request: ClientRequest) -> None:
        self._notifier.add_reader(request.client)
        view = self._views.of(request.client.principal)
        snapshot, era = view.snapshot, request.client_context.era
        listing = snapshot.listings[kind]
        if request.client_context.native:
            result = {kind.member: listing.encoded(Era.MODERN)}
        elif kind is Kind.TOOLS:
            if self._settings.portable_schemas:
                listing = view.portable_tools.of(listing)
            else:
                self._views.portability_warnings.check(listing)
            result = {kind.member: own_tools.listed_tools(self._settings, listing, era)}
        else:
            result = {kind.member: listing.encoded(era)}
        via = [self._settings.instance, *snapshot.via]
        request.answer(result | eras.own_meta(request.client_context, via))

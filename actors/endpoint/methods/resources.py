"""`resources/read`, for servers' resources and for the pages of long results."""

from functools import partial

import attrs

from transports.jsonrpc import Fields, RpcError, pack, raw, read
from transports.protocol import RESOURCE_NOT_FOUND

from .. import content, own_tools, result_pages
from ..client_lifetimes import ClientLifetimes
from ..forwarding import Forwarder
from ..input_rounds import InputRounds
from ..request import ClientRequest
from ..routing import Routing, required
from ..settings import EndpointSettings
from ..views import Views


@attrs.frozen
class ResourceMethods:
    _views: Views
    _routing: Routing
    _forwarder: Forwarder
    _rounds: InputRounds
    _pages: result_pages.ResultPages
    _lifetimes: ClientLifetimes
    _settings: EndpointSettings

    async def read(self, request: ClientRequest) -> None:
        uri = required(request, "uri", read(request.params, "uri", str))
        if uri.startswith(result_pages.PREFIX):
            return request.answer(self._read_page(request, uri))
        server, original = await self._routing.find_resource(request, uri)
        params = request.params | {"uri": raw(original)}
        result = await self._rounds.result_of(self._forwarder.forward(request, server, params))
        if uri != original:
            with_alias = partial(self._views.of(request.client.principal).uris.with_alias, server)
            result = content.rewrite_items(result, "contents", with_alias)
        request.answer(result)

    def _read_page(self, request: ClientRequest, uri: str) -> Fields:
        how = own_tools.how_to_page(self._settings)
        if (page := self._pages.page(uri, self._lifetimes.of(request), how)) is None:
            raise RpcError(RESOURCE_NOT_FOUND, result_pages.GONE, {"uri": uri})
        return pack({"contents": [{"uri": uri, "mimeType": "text/plain", "text": page}]})

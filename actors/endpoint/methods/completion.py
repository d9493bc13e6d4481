"""`completion/complete`, for the arguments of prompts and of resource templates."""

from typing import Final

import attrs

from actors.catalog import Entry, Kind
from transports.jsonrpc import members, pack, raw, read
from transports.protocol import LEGACY_VERSIONS

from ..active_requests import Waiting
from ..forwarding import ForwardedRequest, Forwarder
from ..input_rounds import InputRounds
from ..request import ClientRequest
from ..resource_uris import ResourceRoute
from ..routing import Routing, required
from ..views import Views

_NO_COMPLETIONS: Final = pack({"completion": {"values": []}})


@attrs.frozen
class CompletionMethod:
    _views: Views
    _routing: Routing
    _forwarder: Forwarder
    _rounds: InputRounds

    def complete(self, request: ClientRequest) -> Waiting:
        reference = members(request.params, "ref")
        key = "uri" if read(reference, "type", str) == "ref/resource" else "name"
        given = required(request, key, read(reference, key, str))
        view = self._views.seen_by(request)
        if key == "uri":
            target: Entry | ResourceRoute | None = self._routing.lookup_resource(request, given)
        else:
            target = self._routing.lookup(request, view, Kind.PROMPTS, given)
        if target:
            return self._answer(request, self._forward(request, key, target))
        return self._find_and_complete(request, key, given)

    async def _find_and_complete(self, request: ClientRequest, key: str, given: str) -> None:
        if key == "uri":
            target: Entry | ResourceRoute = await self._routing.find_resource(request, given)
        else:
            target = await self._routing.find(request, Kind.PROMPTS, given)
        await self._answer(request, self._forward(request, key, target))

    def _forward(
        self, request: ClientRequest, key: str, target: Entry | ResourceRoute
    ) -> ForwardedRequest | None:
        """Return None if the server has no completions."""
        record = self._views.of(request.client).snapshot.records.get(target.server)
        info = record.server_info if record else None
        # The first revision had completion, but no capability to declare it by.
        if info and not info.offers("completions") and info.version > LEGACY_VERSIONS[0]:
            return None
        reference = members(request.params, "ref") | {key: raw(target.original)}
        params = request.params | {"ref": raw(reference)}
        return self._forwarder.forward(request, target.server, params)

    async def _answer(self, request: ClientRequest, forwarded: ForwardedRequest | None) -> None:
        request.answer(await self._rounds.result_of(forwarded) if forwarded else _NO_COMPLETIONS)

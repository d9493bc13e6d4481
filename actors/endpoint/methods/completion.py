"""`completion/complete`, for the arguments of prompts and of resource templates."""

from typing import Final

import attrs

from actors.catalog import Kind
from transports.jsonrpc import members, pack, raw, read
from transports.protocol import LEGACY_VERSIONS

from ..forwarding import Forwarder
from ..input_rounds import InputRounds
from ..request import ClientRequest
from ..routing import Routing, required
from ..views import Views

_NO_COMPLETIONS: Final = pack({"completion": {"values": []}})


@attrs.frozen
class CompletionMethod:
    _views: Views
    _routing: Routing
    _forwarder: Forwarder
    _rounds: InputRounds

    async def complete(self, request: ClientRequest) -> None:
        reference = members(request.params, "ref")
        key = "uri" if read(reference, "type", str) == "ref/resource" else "name"
        given = required(request, key, read(reference, key, str))
        if key == "uri":
            server, original = await self._routing.find_resource(request, given)
        else:
            prompt = await self._routing.find(request, Kind.PROMPTS, given)
            server, original = prompt.server, prompt.original
        record = self._views.of(request.client.principal).snapshot.records.get(server)
        info = record.server_info if record else None
        # The first revision had completion, but no capability to declare it by.
        if info and not info.offers("completions") and info.version > LEGACY_VERSIONS[0]:
            return request.answer(_NO_COMPLETIONS)
        params = request.params | {"ref": raw(reference | {key: raw(original)})}
        forwarded = self._forwarder.forward(request, server, params)
        request.answer(await self._rounds.result_of(forwarded))

"""`prompts/get`."""

import attrs

from actors.catalog import Kind
from actors.permissions import BUILTIN, CallerPermissions, Decision, PermissionCheck, RuleMatch
from transports.jsonrpc import raw, read

from ..client_lifetimes import ClientLifetimes
from ..forwarding import Forwarder
from ..input_rounds import InputRounds
from ..request import ClientRequest
from ..routing import Routing, required
from ..views import Views


@attrs.frozen
class PromptMethods:
    _views: Views
    _routing: Routing
    _forwarder: Forwarder
    _rounds: InputRounds
    _lifetimes: ClientLifetimes

    async def get(self, request: ClientRequest) -> None:
        name = required(request, "name", read(request.params, "name", str))
        prompt = await self._routing.find(request, Kind.PROMPTS, name)
        view, caller = self._views.of(request.client.principal), None
        if view.policy.workspace and prompt.server == BUILTIN:
            # The built-in prompt reads files, and must keep to this client's rules.
            allowed = PermissionCheck(RuleMatch(Decision.ALLOW))
            caller = CallerPermissions(self._lifetimes.of(request), view.policy, allowed)
        params = request.params | {"name": raw(prompt.original)}
        forwarded = self._forwarder.forward(request, prompt.server, params, context=caller)
        result = await self._rounds.result_of(forwarded)
        request.answer(view.uris.rewrite_links(prompt.server, result))

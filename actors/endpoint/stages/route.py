"""The route stage, which finds the tool that a call names, and the rules for it.

It also gives arguments their original names back, so that every later stage sees what the server
will get.
"""

import attrs

from actors import errors
from actors.catalog import Entry, Kind
from actors.catalog.schemas import TooManyValues
from transports.http.mirrors import first_mismatch, mirrored, wrap
from transports.jsonrpc import INVALID_PARAMS, RpcError
from transports.protocol import HEADER_MISMATCH

from ..active_requests import Waiting
from ..routing import Routing, required
from ..views import View, Views
from .context import CallContext


@attrs.frozen
class RouteStage:
    _views: Views
    _routing: Routing
    _portable_schemas: bool

    def run(self, call: CallContext) -> Waiting | None:
        name, view = required(call.request, "name", call.name), self._views.of(call.principal)
        if (tool := self._routing.lookup(view, Kind.TOOLS, name)) is None:
            return self._wait_for_tool(call, name)
        return self._route(call, tool, view)

    async def _wait_for_tool(self, call: CallContext, name: str) -> None:
        try:
            tool = await self._routing.find(call.request, Kind.TOOLS, name)
        except errors.UnknownName:
            # The client must not learn that a hidden tool exists, but the audit log does.
            if hidden := self._routing.lookup_hidden(Kind.TOOLS, name):
                _set_tool(call, hidden, self._views.of(call.principal))
            raise
        if waiting := self._route(call, tool, self._views.of(call.principal)):
            await waiting

    def _route(self, call: CallContext, tool: Entry, view: View) -> Waiting | None:
        # The library and the console give models portable schemas, whatever the setting.
        is_portable = self._portable_schemas or call.request.client_context.native
        if tool.unportable and is_portable:
            return self._restore_names(call, tool)
        _accept(call, tool, view)
        return None

    async def _restore_names(self, call: CallContext, tool: Entry) -> None:
        await tool.prepare_portable()
        if (names := tool.portable.names) and "arguments" in call.params:
            try:
                arguments = await names.restore(call.params["arguments"])
            except TooManyValues as error:
                raise RpcError(INVALID_PARAMS, str(error)) from None
            call.params = call.params | {"arguments": arguments}
        _accept(call, tool, self._views.of(call.principal))


def _accept(call: CallContext, tool: Entry, view: View) -> None:
    call.param_headers = _param_headers(call, tool)
    _set_tool(call, tool, view)


def _set_tool(call: CallContext, tool: Entry, view: View) -> None:
    call.tool, call.rules, call.is_routed = tool, view.tool_rules(tool), True


def _param_headers(call: CallContext, tool: Entry) -> dict[str, str] | None:
    """Return the tool's Mcp-Param headers, and any unknown ones, which a proxy must pass on."""
    given = call.request.headers if call.is_direct else None
    if not (tool.mirrors or given):
        return None
    given = given or {}
    if given and (header := first_mismatch(tool.mirrors, call.params, given)):
        raise RpcError(HEADER_MISMATCH, f"The {header} header does not match the arguments.")
    unknown = {k: v for k, v in given.items() if k.startswith("mcp-param-") and v.isascii()}
    ours = {name: wrap(text) for name, text in mirrored(tool.mirrors, call.params).items()}
    return unknown | ours

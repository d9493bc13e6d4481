"""The route stage, which finds the tool that a call names, and the rules for it.

It also gives arguments their original names back, so that every later stage sees what the server
will get.
"""

from typing import Final

import attrs

from actors import errors
from actors.catalog import Entry, Kind
from actors.catalog.schemas import TooManyValues
from transports.http.mirrors import first_mismatch, mirrored, wrap
from transports.jsonrpc import INVALID_PARAMS, RpcError
from transports.protocol import HEADER_MISMATCH, Era

from ..active_requests import Waiting
from ..freshness import Freshness
from ..routing import IS_LISTABLE, Routing, required, unknown
from ..views import View, Views
from .context import CallContext

_MAX_CANDIDATES: Final = 20


@attrs.frozen
class RouteStage:
    _views: Views
    _routing: Routing
    _freshness: Freshness
    _portable_schemas: bool

    def run(self, call: CallContext) -> Waiting | None:
        name, view = required(call.request, "name", call.name), self._views.seen_by(call.request)
        if (tool := self._routing.lookup(call.request, view, Kind.TOOLS, name)) is None:
            return self._route_unlisted(call, name)
        return self._route(call, tool, view)

    def _route_unlisted(self, call: CallContext, name: str) -> Waiting | None:
        is_listable = self._routing.in_view(call.request, IS_LISTABLE[Kind.TOOLS])
        if _may_be_from_app(call) and not self._routing.must_wait(is_listable):
            view = self._views.seen_by(call.request)
            if tool := self._routing.lookup(
                call.request, view, Kind.TOOLS, self._exposed(call, name)
            ):
                return self._route(call, tool, view)
        return self._wait_for_tool(call, name)

    async def _wait_for_tool(self, call: CallContext, name: str) -> None:
        routing = self._routing
        if _may_be_from_app(call):
            is_listable = routing.in_view(call.request, IS_LISTABLE[Kind.TOOLS])
            await routing.wait_until(
                lambda now: name in now.listings[Kind.TOOLS].routes or is_listable(now),
                routing.listing_deadline,
            )
            if not routing.lookup_hidden(call.request, Kind.TOOLS, name):
                await self._freshness.update(call.request, Kind.TOOLS)
            name = self._exposed(call, name)
        try:
            tool = await routing.find(call.request, Kind.TOOLS, name)
        except errors.UnknownName:
            # The client must not learn that a hidden tool exists, but the audit log does.
            if hidden := routing.lookup_hidden(call.request, Kind.TOOLS, name):
                _set_tool(call, hidden, self._views.seen_by(call.request))
                raise unknown(Kind.TOOLS, call.name or name) from None
            raise
        if waiting := self._route(call, tool, self._views.seen_by(call.request)):
            await waiting

    def _exposed(self, call: CallContext, name: str) -> str:
        """An app knows its server's tools by their original names. Raises RpcError."""
        view = self._views.seen_by(call.request)
        if view.entry(Kind.TOOLS, name) or not (tools := view.tools_that_an_app_may_mean(name)):
            return name
        shown = [tool.exposed for tool in tools if view.entry(Kind.TOOLS, tool.exposed) is tool]
        if len(tools) == 1 and not view.may_have_excluded(name):
            return tools[0].exposed if tools[0].is_for_apps else name
        if not shown:
            return name
        raise errors.UnknownName(
            INVALID_PARAMS,
            f"More than one server with apps may have a tool named {name[:200]}. "
            f"Call it by its full name: {', '.join(shown[:_MAX_CANDIDATES])}.",
        )

    def _route(self, call: CallContext, tool: Entry, view: View) -> Waiting | None:
        if not (tool.is_for_models or _may_be_from_app(call)):
            _set_tool(call, tool, view)
            raise unknown(Kind.TOOLS, tool.exposed)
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
        _accept(call, tool, self._views.seen_by(call.request))


def _may_be_from_app(call: CallContext) -> bool:
    """Nothing in a call says so. A client with apps keeps their tools from its model by itself."""
    return call.is_direct and call.request.client_context.client_class.apps


def _accept(call: CallContext, tool: Entry, view: View) -> None:
    call.param_headers = param_headers(call, tool)
    _set_tool(call, tool, view)


def _set_tool(call: CallContext, tool: Entry, view: View) -> None:
    call.tool, call.rules, call.is_routed = tool, view.tool_rules(tool), True
    if call.request.span:
        call.request.span.set_target(tool.exposed)


def param_headers(call: CallContext, tool: Entry) -> dict[str, str] | None:
    """Return the tool's Mcp-Param headers, and any unknown ones, which a proxy must pass on."""
    is_mirrored = call.is_direct and call.request.client_context.era is Era.MODERN
    given = call.request.headers if is_mirrored and not call.has_replaced_arguments else None
    if not (tool.mirrors or given):
        return None
    given = given or {}
    mirrors = tool.mirrors
    if fixed := tool.fixed:  # The caller knows nothing of these, and has no say in their headers.
        mirrors = {name: path for name, path in mirrors.items() if path[0] not in fixed.fixed_names}
    if given and (header := first_mismatch(mirrors, call.params, given)):
        raise RpcError(HEADER_MISMATCH, f"The {header} header does not match the arguments.")
    unknown = {
        name: text
        for name, text in given.items()
        if name.startswith("mcp-param-") and name not in tool.mirrors and text.isascii()
    }
    ours = mirrored(tool.mirrors, call.params_for_server())
    return unknown | {name: wrap(text) for name, text in ours.items()}

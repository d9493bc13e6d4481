"""The stage that has a server's tools listed again, if its response suggests a change to them."""

import re
from typing import Final

import attrs

from actors.catalog import Kind
from transports.jsonrpc import INVALID_PARAMS, METHOD_NOT_FOUND, Fields, RpcError, read
from transports.protocol import HEADER_MISMATCH

from ..active_requests import Waiting
from ..freshness import Freshness
from ..routing import Routing
from ..views import Views
from .context import CallContext
from .route import param_headers

# The official SDKs say so in a result, not in an error.
_UNKNOWN_TOOL: Final = re.compile(rb"(?i)unknown tool|no such tool|tool \S+ (not found|disabled)")
_BYTES_TO_SEARCH: Final = 400


@attrs.frozen
class StaleToolStage:
    _views: Views
    _routing: Routing
    _freshness: Freshness

    def run(self, call: CallContext) -> Waiting | None:
        response = call.forwarded.response
        if not isinstance(response, RpcError):
            is_doubted = "isError" in response and _says_unknown_tool(response)
        elif response.code == HEADER_MISMATCH:
            return self._send_with_new_headers(call)
        else:
            is_doubted = response.code in (INVALID_PARAMS, METHOD_NOT_FOUND)
        if is_doubted:
            self._freshness.doubt(call.request, Kind.TOOLS, [call.tool.server])
        return None

    async def _send_with_new_headers(self, call: CallContext) -> None:
        """The server checks headers first, so the call has not run."""
        await self._freshness.refetch(call.request, Kind.TOOLS, [call.tool.server])
        view = self._views.seen_by(call.request)
        tool = self._routing.lookup(call.request, view, Kind.TOOLS, call.tool.exposed)
        if not tool or (tool.server, tool.original) != (call.tool.server, call.tool.original):
            return
        # What a person has approved is the tool as it was then.
        is_allowed = call.approval is None and view.tool_rules(tool) == call.rules
        if is_allowed and tool.mirrors != call.tool.mirrors:
            call.forwarded.headers = param_headers(call, tool)
            call.forwarded.send(call.forwarded.params)
            await call.forwarded.wait()


def _says_unknown_tool(result: Fields) -> bool:
    if not (read(result, "isError", bool) and "content" in result):
        return False
    return _UNKNOWN_TOOL.search(memoryview(result["content"])[:_BYTES_TO_SEARCH]) is not None

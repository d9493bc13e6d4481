"""The forward stage, which sends the call to its server under the tool's original name."""

import attrs

from transports.jsonrpc import raw

from ..forwarding import ForwardedRequest, Forwarder
from .context import CallContext


@attrs.frozen
class ForwardStage:
    _forwarder: Forwarder

    def run(self, call: CallContext) -> ForwardedRequest:
        call.forwarded = self._forwarder.forward(
            call.request,
            call.tool.server,
            call.params | {"name": raw(call.tool.original)},
            headers=call.param_headers,
            caller=call.caller,
        )
        return call.forwarded

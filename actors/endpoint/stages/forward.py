"""The forward stage, which sends the call to its server under the tool's original name."""

from typing import Final

import attrs
from msgspec import Raw

from transports.jsonrpc import raw

from ..forwarding import ForwardedRequest, Forwarder
from .context import CallContext, tool_changed

_NULL: Final = Raw(b"null")
_NO_ARGUMENTS: Final = Raw(b"{}")


@attrs.frozen
class ForwardStage:
    _forwarder: Forwarder

    def run(self, call: CallContext) -> ForwardedRequest | None:
        if call.tool.fixed and call.hidden_arguments is None:
            # It began before a reload, on a path that had no stage for fixed arguments.
            call.request.answer(tool_changed())
            return None
        params = call.params_for_server() | {"name": raw(call.tool.original)}
        # They are optional, but many servers refuse a call that has none.
        if params.get("arguments", _NULL) == _NULL:
            params["arguments"] = _NO_ARGUMENTS
        call.forwarded = self._forwarder.forward(
            call.request,
            call.tool.server,
            params,
            headers=call.param_headers,
            caller=call.caller,
            task=call.task,
            task_support=call.tool.task_support,
            has_hidden_arguments=bool(call.hidden_arguments),
        )
        if call.after_hooks:
            call.forwarded.hides_task_status = True
        if call.task and call.request.expects_task:  # Whether or not the server makes one.
            call.task.start()
        return call.forwarded

"""The context of one call of a tool, which the stages fill in as the call passes them."""

from collections.abc import Mapping
from typing import Final

from actors.approvals import ApprovalResult
from actors.catalog import Entry
from actors.permissions import CallerPermissions, RuleMatch, ToolRules
from transports.jsonrpc import Fields, members, read

from ..forwarding import ForwardedRequest
from ..request import ClientRequest
from ..tasks.task import Task

CHECKED_PARAMS: Final = frozenset({"name", "arguments"})
_USUAL_PARAMS: Final = CHECKED_PARAMS | {"_meta"}


class CallContext:
    # Set by the route stage.
    tool: Entry
    rules: ToolRules
    is_routed = False
    param_headers: Mapping[str, str] | None = None
    # Set by the task stage, if the call may become a task.
    task: Task | None = None
    # Set by the permission stage.
    rule_match: RuleMatch | None = None
    approval: ApprovalResult | None = None
    is_allowed = False
    caller: CallerPermissions | None = None  # For a built-in tool.
    # Set by the forward stage, and by the one after it.
    forwarded: ForwardedRequest
    result: Fields

    def __init__(self, request: ClientRequest) -> None:
        self.request = request
        self.principal = request.client.principal
        self.params = _unambiguous(request.params)
        self.is_direct = True  # False if it came through `call_tool`, in search mode.

    @property
    def name(self) -> str | None:
        """The tool's name, as the client gave it."""
        return read(self.params, "name", str)

    @property
    def arguments(self) -> Fields:
        return members(self.params, "arguments")


def _unambiguous(params: Fields) -> Fields:
    """Drop keys such as "Name", which a server written in Go would take for the checked "name"."""
    if params.keys() <= _USUAL_PARAMS:
        return params
    return {
        key: value
        for key, value in params.items()
        if key in CHECKED_PARAMS or key.casefold() not in CHECKED_PARAMS
    }

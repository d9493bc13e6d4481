"""The permission stage, which checks a call against the rules, and may ask a person."""

from functools import partial
from typing import Final

import attrs
import trio

from actors.approvals import (
    ApprovalAnswer,
    ApprovalRequest,
    ApprovalResult,
    Approvals,
    Ask,
    Withdraw,
)
from actors.approvals.requests import TIMED_OUT, Unasked
from actors.approvals.settings import ApproverKind
from actors.catalog import Entry, Kind
from actors.permissions import (
    CHECK_THREADS,
    CallerPermissions,
    Decision,
    PermissionCheck,
    Policy,
    RuleMatch,
    ToolRules,
    check_call,
)
from transports.jsonrpc import Fields, raw
from transports.protocol import failure

from ..active_requests import Waiting
from ..client_approver import client_approver
from ..client_lifetimes import ClientLifetimes, client_name
from ..input_requests import InputRequests
from ..routing import Routing
from ..views import Views
from .context import CallContext, tool_changed

_WAYS_TO_BE_ASKED: Final[dict[ApproverKind, str]] = {
    "client": "use a client that supports elicitation",
    "handler": "give `open_runtime` an `on_approval` handler",
    "console": "open `runtime console`",
    "channel": "connect a channel, with `channels.permission_relay`",
}


@attrs.frozen
class PermissionStage:
    _views: Views
    _routing: Routing
    _approvals: Approvals
    _input_requests: InputRequests
    _lifetimes: ClientLifetimes

    def run(self, call: CallContext) -> Waiting | None:
        if call.rules.always_allows:
            call.is_allowed = True
            return None
        arguments, policy = call.checked_arguments(), self._views.of(call.request.client).policy
        # Encoded afresh: of a key given twice, the server must get the value that is checked.
        encoded = raw(arguments)
        call.params = call.params | {"arguments": encoded}
        workspace = policy.workspace if call.rules.builtin else None
        if workspace and (
            invalid := workspace.validation_error(call.tool.original, bytes(encoded))
        ):
            call.rule_match = RuleMatch(Decision.DENY)
            call.request.answer(failure(invalid))
            return None
        return self._decide(call, policy, arguments | (call.hidden_arguments or {}))

    async def _decide(self, call: CallContext, policy: Policy, arguments: Fields) -> None:
        check = await _check(policy, call.tool, call.rules, arguments)
        call.rule_match = check.rule_match
        if check.rule_match.decision is Decision.ASK:
            call.approval = await self._ask(call, check.rule_match)
            policy = await self._check_again_if_reloaded(call, policy, arguments)
        approved = call.approval is not None and call.approval.answer is not ApprovalAnswer.DENY
        if not (approved or call.rule_match.decision is Decision.ALLOW):
            return call.request.answer(
                failure(_refusal(call.rules, call.rule_match, call.approval))
            )
        call.is_allowed = True
        if call.rules.builtin:
            call.caller = CallerPermissions(self._lifetimes.of(call.request), policy, check)
        # What was allowed is the tool as it was then.
        if await self._routing.find(call.request, Kind.TOOLS, call.tool.exposed) != call.tool:
            call.request.answer(tool_changed())

    async def _ask(self, call: CallContext, match: RuleMatch) -> ApprovalResult:
        request = call.request
        approval = ApprovalRequest(
            client=client_name(request),
            tool=call.rules.name,
            arguments=bytes(call.params["arguments"]),
            grantable=match.ask_reason is None,
        )
        # The library and the console have approvers of their own.
        caller = None
        if not request.client_context.native:
            caller = client_approver(self._input_requests.recipient_for(request))
        with request.awaiting_approval():
            return await self._approvals.mailbox.ask(
                partial(Ask, approval, call.principal, caller), withdraw=Withdraw
            )

    async def _check_again_if_reloaded(
        self, call: CallContext, policy: Policy, arguments: Fields
    ) -> Policy:
        """Let a deny rule that came during the approval beat it. Return the policy in force."""
        view = self._views.of(call.request.client)
        if view.policy == policy or not (rules := view.rules_if_configured(call.tool)):
            return policy
        call.rules = rules
        match = (await _check(view.policy, call.tool, rules, arguments)).rule_match
        if match.decision is Decision.DENY:
            call.rule_match, call.approval = match, None
        return view.policy


async def _check(
    policy: Policy, tool: Entry, rules: ToolRules, arguments: Fields
) -> PermissionCheck:
    if not rules.builtin:
        names, tool = None, tool.base or tool  # Its schema has the fixed arguments too.
        if tool.unportable and any(rule.scope for rule in rules.rules):
            await tool.prepare_portable()
            names = tool.portable.names
        return check_call(policy, rules, arguments, names.folded if names else None)
    try:  # The rules of a built-in tool look at the file system.
        return await trio.to_thread.run_sync(
            check_call,
            policy,
            rules,
            arguments,
            abandon_on_cancel=True,
            limiter=CHECK_THREADS.limiter,
        )
    except (OSError, ValueError, RuntimeError):  # A NUL in a path, or a loop of links.
        return PermissionCheck(RuleMatch(Decision.DENY, "(a path that cannot be resolved)"))


def _refusal(rules: ToolRules, match: RuleMatch, approval: ApprovalResult | None) -> str:
    tool = rules.name
    if approval is None:
        return f"This call of {tool} is denied by the {match.source}."
    if approval is TIMED_OUT:
        return f"This call of {tool} was not approved in time, and did not run."
    if not isinstance(approval, Unasked):
        return f"The user declined this call of {tool}."
    if match.ask_reason:
        remedy = f"It asks because {match.ask_reason}."
    elif match.rule:
        remedy = f"It asks because of the rule {match.rule}, which beats any allow rule."
    else:
        remedy = f"To allow it, add {match.suggested_rule} to `allow` under [permissions]."
    if approval.permitted != _WAYS_TO_BE_ASKED.keys():
        remedy = f"{_how_to_be_asked(approval.permitted)} {remedy}"
    if approval.store_problem:
        remedy = (
            f"Grants are in the store, which is not available: {approval.store_problem}. {remedy}"
        )
    return f"This call of {tool} needs approval, and nobody can be asked. {remedy}"


def _how_to_be_asked(permitted: frozenset[ApproverKind]) -> str:
    ways = {kind: way for kind, way in _WAYS_TO_BE_ASKED.items() if kind in permitted}
    if not ways:
        return "`permissions.approvers` is empty; list in it who may be asked."
    return (
        f"`permissions.approvers` lists only {', '.join(ways)}:"
        f" {', or '.join(ways.values())}, then call again."
    )

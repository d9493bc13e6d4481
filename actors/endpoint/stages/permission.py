"""The one permission check, which every call of a tool passes."""

import math
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Final, TypeAlias

import msgspec
import outcome
import trio

from actors.approvals import (
    ApprovalAnswer,
    ApprovalRequest,
    ApprovalResult,
    Approver,
    Ask,
    Withdraw,
)
from actors.approvals.requests import NOBODY, TIMED_OUT
from actors.audit import AuditRecord
from actors.catalog import Entry
from actors.connection import InputRequest, InputRequestCancelled, ServerMessage
from actors.kernel import Reply
from actors.permissions import CallerPermissions, Decision, PermissionCheck, RuleMatch, check_call
from transports.jsonrpc import INVALID_PARAMS, Fields, RpcError, members, pack, raw, read
from transports.protocol import failure

from .. import eras
from ..client import Heard
from ..client_lifetimes import client_name
from ..request import ClientRequest

if TYPE_CHECKING:
    from ..actor import Endpoint

_ALWAYS: Final = {
    "type": "boolean",
    "title": "Always allow this tool for this client, with any arguments",
    "default": False,
}

Onward: TypeAlias = Callable[[Fields, CallerPermissions | None], None]


class Passage:
    """One call at the gate."""

    def __init__(
        self, endpoint: "Endpoint", exchange: ClientRequest, entry: Entry, params: Fields
    ) -> None:
        self._endpoint = endpoint
        self._exchange = exchange
        self._entry = entry
        self._params = params
        self._view = endpoint.view(exchange.client)
        self._standing = self._view.policy.tool_rules(
            endpoint.catalog.snapshot.records[entry.server].server, entry
        )
        self._arguments = members(params, "arguments")
        self._warrant = PermissionCheck(self._standing.general_match)
        self._verdict: ApprovalResult | None = None
        self._passed = False
        if endpoint.settings.audit:
            exchange.at_end(partial(self._audit, datetime.now(UTC), trio.current_time()))

    def attempt(self, onward: Onward) -> None:
        """Raises RpcError."""
        if self._standing.always_allows:
            self._passed = True
            return onward(self._params, None)
        if not self._arguments and read(self._params, "arguments", object) not in (None, {}):
            raise RpcError(INVALID_PARAMS, "The arguments must be an object.")
        workspace = self._view.policy.workspace if self._standing.builtin else None
        if workspace and (
            objection := workspace.objection(self._entry.original, bytes(raw(self._arguments)))
        ):
            self._warrant = PermissionCheck(RuleMatch(Decision.DENY))
            return self._exchange.answer(failure(objection))
        conclude = partial(self._conclude, onward)
        self._endpoint.after_waiting(self._deliberate, math.inf, self._exchange, conclude)

    async def _deliberate(self) -> None:
        self._warrant = await self._judge()
        if self._warrant.rule_match.decision is not Decision.ASK:
            return
        exchange = self._exchange
        approval = ApprovalRequest(
            client=client_name(exchange),
            tool=self._standing.name,
            arguments=bytes(raw(self._arguments)),
            grantable=self._warrant.rule_match.caution is None,
        )
        # Our own callers answer through a handler, if at all.
        caller = None if exchange.client_context.native else Approver("client", self._ask_caller)
        exchange.approving = True
        self._verdict = await self._endpoint.approvals.mailbox.ask(
            partial(Ask, approval, caller), withdraw=Withdraw
        )
        if (view := self._endpoint.view(exchange.client)).policy != self._view.policy and (
            source := self._endpoint.catalog.snapshot.records.get(self._entry.server)
        ):
            self._view, self._standing = view, view.policy.tool_rules(source.server, self._entry)
            if (now := await self._judge()).rule_match.decision is Decision.DENY:
                self._warrant, self._verdict = now, None

    async def _judge(self) -> PermissionCheck:
        judging = partial(check_call, self._view.policy, self._standing, self._arguments)
        if not self._standing.builtin:
            return judging()
        try:
            return await trio.to_thread.run_sync(judging, abandon_on_cancel=True)
        except (OSError, ValueError, RuntimeError):  # A NUL in a path, or a loop of links.
            return PermissionCheck(RuleMatch(Decision.DENY, "(a path that cannot be resolved)"))

    async def _ask_caller(self, approval: ApprovalRequest) -> ApprovalAnswer | None:
        def tell(news: ServerMessage) -> None:
            hear = partial(self._endpoint.input_requests.hear, self._exchange)
            self._endpoint.mailbox.post(Heard(hear, news))

        form = {
            "message": f"{approval.summary}\n\n{approval.preview}",
            "requestedSchema": {"type": "object", "properties": {"always": _ALWAYS}},
        }
        sender, receiver = trio.open_memory_channel[outcome.Maybe[Fields]](1)
        tell(question := InputRequest("elicitation/create", pack(form), Reply(sender.send_nowait)))
        try:
            result = await receiver.receive()
        except trio.Cancelled:
            tell(InputRequestCancelled(question))
            raise
        if not isinstance(result, outcome.Value):
            return None
        if read(result.value, "action", str) != "accept":
            return ApprovalAnswer.DENY
        return (
            ApprovalAnswer.ALWAYS
            if read(members(result.value, "content"), "always", bool)
            else ApprovalAnswer.ONCE
        )

    def _conclude(self, onward: Onward) -> None:
        exchange, verdict = self._exchange, self._verdict
        exchange.approving, exchange.approved = False, verdict is not None
        if self._warrant.rule_match.decision is not Decision.ALLOW and (
            not verdict or verdict.answer is ApprovalAnswer.DENY
        ):
            return exchange.answer(failure(self._refusal()))
        self._passed, clearance = True, None
        if self._standing.builtin:
            lifetime = self._endpoint.lifetimes.of(exchange)
            clearance = CallerPermissions(lifetime, self._view.policy, self._warrant)
        # Encoded afresh: of a key given twice, the server must get the value that was judged.
        onward(self._params | {"arguments": raw(self._arguments)}, clearance)

    def _refusal(self) -> str:
        rule_match, tool = self._warrant.rule_match, self._standing.name
        if self._verdict is None:
            return f"This call of {tool} is denied by the {rule_match.source}."
        if self._verdict is TIMED_OUT:
            return f"This call of {tool} was not approved in time, and did not run."
        if self._verdict is not NOBODY:
            return f"The user declined this call of {tool}."
        remedy = (
            f"It asks because of the rule {rule_match.rule}, which beats any allow rule."
            if rule_match.rule
            else f"To allow it, add {rule_match.remedy} to `allow` under [permissions]."
        )
        if rule_match.caution:
            remedy = f"It asks because {rule_match.caution}."
        return f"This call of {tool} needs approval, and nobody can be asked. {remedy}"

    def _audit(self, time: datetime, began: float) -> None:
        endpoint, exchange, verdict = self._endpoint, self._exchange, self._verdict
        record = AuditRecord(
            time=time,
            client=client_name(exchange),
            server=self._entry.server,
            tool=self._standing.name,
            decision="allow" if self._passed else "deny",
            source=verdict.source if verdict else self._warrant.rule_match.source,
            outcome=_outcome(exchange.answered_with, passed=self._passed),
            duration_ms=round((trio.current_time() - began) * 1000, 1),
            arguments=raw(self._arguments) if endpoint.settings.audit_arguments else msgspec.UNSET,
        )
        endpoint.audit_log.mailbox.post(record)


def _outcome(answer: Fields | RpcError | None, *, passed: bool) -> str:
    if answer is None:
        return "cancelled"
    if not passed:
        return "refused"
    if isinstance(answer, RpcError) or read(answer, "isError", bool):
        return "error"
    return "ok" if eras.is_complete(answer) else "input_required"

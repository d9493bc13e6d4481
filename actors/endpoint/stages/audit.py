"""The audit stage, which has a record written when the call ends, however it ends."""

from datetime import UTC, datetime
from functools import partial

import attrs
import msgspec
import trio

from actors.audit import AuditLog, AuditRecord
from transports.jsonrpc import RpcError, raw, read

from .. import eras
from ..client_lifetimes import client_name
from ..request import ClientRequest
from .context import CallContext


@attrs.frozen
class AuditStage:
    _log: AuditLog

    def run(self, call: CallContext) -> None:
        call.request.when_ended(partial(self._record, call, datetime.now(UTC), trio.current_time()))

    def _record(
        self, call: CallContext, time: datetime, began: float, request: ClientRequest
    ) -> None:
        # A reload may have switched the log off, and the call may have named no server's tool.
        if not ((settings := self._log.settings) and call.is_routed):
            return
        decided_by = call.approval or call.rule_match or call.rules.general_match
        record = AuditRecord(
            time=time,
            client=client_name(request),
            server=call.tool.server,
            tool=call.rules.name,
            decision="allow" if call.is_allowed else "deny",
            source=decided_by.source,
            outcome=_outcome(call),
            duration_ms=round((trio.current_time() - began) * 1000, 1),
            arguments=raw(call.arguments) if settings.arguments else msgspec.UNSET,
        )
        self._log.mailbox.post(record)


def _outcome(call: CallContext) -> str:
    if (answer := call.request.answered_with) is None:
        return "cancelled"
    if not call.is_allowed:
        return "refused"
    if isinstance(answer, RpcError) or read(answer, "isError", bool):
        return "error"
    return "ok" if eras.is_complete(answer) else "input_required"

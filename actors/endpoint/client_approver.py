"""The calling client as an approver. Its user is shown an elicitation form."""

from functools import partial
from typing import Final

import trio

from actors.approvals import ApprovalAnswer, ApprovalRequest, Approver
from actors.connection import InputRequest, InputRequestCancelled, Recipient
from actors.kernel import PendingReply, Stopped
from transports.jsonrpc import Fields, RpcError, members, pack, read

_ALWAYS: Final = {
    "type": "boolean",
    "title": "Always allow this tool for this client, with any arguments",
    "default": False,
}


def client_approver(client: Recipient) -> Approver:
    return Approver("client", partial(_ask, client))


async def _ask(client: Recipient, approval: ApprovalRequest) -> ApprovalAnswer | None:
    """This runs in a task of the approvals actor, and reaches the endpoint only by message."""
    form = {
        "message": f"{approval.summary}\n\n{approval.preview}",
        "requestedSchema": {"type": "object", "properties": {"always": _ALWAYS}},
    }
    pending = PendingReply[Fields]()
    client(elicitation := InputRequest("elicitation/create", pack(form), pending.reply))
    try:
        result = await pending.wait()
    except (RpcError, Stopped):
        return None
    except trio.Cancelled:
        client(InputRequestCancelled(elicitation))
        raise
    if read(result, "action", str) != "accept":
        return ApprovalAnswer.DENY
    always = read(members(result, "content"), "always", bool)
    return ApprovalAnswer.ALWAYS if always else ApprovalAnswer.ONCE

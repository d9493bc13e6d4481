"""Channel servers as approvers. They pass an approval request on to a person elsewhere."""

import secrets
from functools import partial
from typing import Final

import trio

from actors.connection import ChannelNotification, Connected, Connection, Notify, Pool
from transports.jsonrpc import Notification, pack, read
from transports.protocol import CHANNEL_PERMISSION

from .requests import ApprovalAnswer, ApprovalRequest, Approver

_LETTERS: Final = "abcdefghijkmnopqrstuvwxyz"
_ANSWERS: Final[dict[str | None, ApprovalAnswer]] = {
    "allow": ApprovalAnswer.ONCE,
    "deny": ApprovalAnswer.DENY,
}


class Channels:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._open: dict[tuple[str, str | None], trio.MemorySendChannel[ApprovalAnswer | None]] = {}
        self._approvers: dict[Connection, Approver] = {}

    def approvers(self) -> tuple[Approver, ...]:
        """A connection is the same approver each time, so that it is asked about a call once."""
        self._approvers = {
            each: self._approvers.get(each)
            or Approver("channel", partial(self._ask, each), each.spec.name)
            for each in filter(_relays, self._pool)
        }
        return tuple(self._approvers.values())

    def answered(self, message: ChannelNotification) -> None:
        if answer := _ANSWERS.get(read(message.notification.params, "behavior", str)):
            self._settle(
                (message.server, read(message.notification.params, "request_id", str)), answer
            )

    def lost(self, server: str) -> None:
        for key in [key for key in self._open if key[0] == server]:
            self._settle(key, None)

    def _settle(self, key: tuple[str, str | None], answer: ApprovalAnswer | None) -> None:
        if sender := self._open.pop(key, None):
            sender.send_nowait(answer)

    async def _ask(
        self, connection: Connection, approval: ApprovalRequest
    ) -> ApprovalAnswer | None:
        while (key := (connection.spec.name, _new_id())) in self._open:
            pass
        self._open[key], receiver = trio.open_memory_channel[ApprovalAnswer | None](1)
        request = {
            "request_id": key[1],
            "tool_name": approval.tool,
            "description": approval.summary,
            "input_preview": approval.preview,
        }
        method = f"notifications/{CHANNEL_PERMISSION}_request"
        connection.mailbox.post(Notify(Notification(method, pack(request))))
        try:
            return await receiver.receive()
        finally:
            self._open.pop(key, None)


def _relays(connection: Connection) -> bool:
    return (
        connection.spec.channel
        and isinstance(state := connection.statistics().state, Connected)
        and state.server_info.offers_experimental(CHANNEL_PERMISSION)
    )


def _new_id() -> str:
    return "".join(secrets.choice(_LETTERS) for _ in range(5))

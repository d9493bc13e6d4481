"""The approvals actor. It asks everyone who can answer, and the first answer wins."""

import logging
from typing import Final, TypeAlias, assert_never

import attrs
import trio

from actors import errors
from actors.connection import ChannelNotification, Connected, Pool, StateChanged
from actors.kernel import Actor, Handle, Reply, Stopped

from . import audit, grants
from .audit import AuditRecord
from .channels import Channels
from .requests import NOBODY, TIMED_OUT, ApprovalAnswer, ApprovalRequest, ApprovalResult, Approver
from .settings import ApprovalSettings

logger = logging.getLogger(__name__)

MAX_OPEN: Final = 1000
_MAX_UNWRITTEN: Final = 100_000


@attrs.frozen(eq=False)
class Ask:
    approval: ApprovalRequest
    caller: Approver | None
    reply: Reply[ApprovalResult]


@attrs.frozen
class Withdraw:
    ask: Ask


@attrs.frozen
class AddApprover:
    approver: Approver


@attrs.frozen
class RemoveApprover:
    approver: Approver


@attrs.frozen
class Record:
    audited: AuditRecord


@attrs.frozen
class Configure:
    settings: ApprovalSettings


@attrs.frozen
class _Decided:
    ask: Ask
    verdict: ApprovalResult


@attrs.frozen
class _Written:
    pass


ApprovalsMessage: TypeAlias = (
    Ask
    | Withdraw
    | AddApprover
    | RemoveApprover
    | Record
    | Configure
    | ChannelNotification
    | StateChanged
    | _Decided
    | _Written
)


class Approvals(Actor[ApprovalsMessage], Handle[ApprovalsMessage]):
    def __init__(self, pool: Pool, settings: ApprovalSettings) -> None:
        Handle.__init__(self, "approvals")
        Actor.__init__(self, self.mailbox)
        self.settings = settings
        self._channels = Channels(pool)
        self._approvers: list[Approver] = []
        self._open: dict[Ask, trio.CancelScope] = {}
        self._unwritten: list[AuditRecord] = []
        self._writing = False

    def create_actor(self) -> "Approvals":
        return self

    def stopped(self, *, crashed: bool) -> None:
        while self._open:
            self._open.popitem()[0].reply.fail(Stopped())
        self._writing = False

    def close(self) -> None:
        for message in self.mailbox.close():
            if isinstance(message, Record):
                self._unwritten.append(message.audited)
            elif isinstance(message, Ask):
                message.reply.fail(Stopped())
        audit.append(self.settings, self._unwritten)

    def handle(self, message: ApprovalsMessage) -> None:
        match message:
            case Ask() if len(self._open) >= MAX_OPEN:
                message.reply.fail(errors.busy("The queue of approvals"))
            case Ask():
                self._open[message] = scope = trio.CancelScope()
                self._scheduler.spawn(self._decide, message, scope)
            case Withdraw():
                if message.ask in self._open:
                    self._open.pop(message.ask).cancel()
                    message.ask.reply.fail(errors.cancelled())
            case _Decided():
                if self._open.pop(message.ask, None):
                    message.ask.reply.succeed(message.verdict)
            case AddApprover():
                self._approvers.append(message.approver)
            case RemoveApprover():
                self._approvers.remove(message.approver)
            case ChannelNotification():
                self._channels.answered(message)
            case StateChanged():
                if not isinstance(message.state, Connected):
                    self._channels.lost(message.server)
            case Configure():
                self.settings = message.settings
            case Record() if len(self._unwritten) >= _MAX_UNWRITTEN:
                logger.error("The audit log cannot be written fast enough; a record was lost")
            case Record():
                self._unwritten.append(message.audited)
                self._write()
            case _Written():
                self._writing = False
                self._write()
            case _:
                assert_never(message)

    async def _decide(self, ask: Ask, scope: trio.CancelScope) -> None:
        folder = self.settings.grants if ask.approval.grantable else None
        grant = grants.Grant(client=ask.approval.client, tool=ask.approval.tool)
        with scope:
            if folder is not None and await trio.to_thread.run_sync(grants.holds, folder, grant):
                return self.mailbox.post(
                    _Decided(ask, ApprovalResult(ApprovalAnswer.ONCE, "grant"))
                )
            approvers = [*filter(None, [ask.caller]), *self._approvers]
            if self.settings.permission_relay:
                approvers += self._channels.approvers()
            verdict = await _race(ask.approval, approvers, self.settings.timeout)
            if folder and verdict.answer is ApprovalAnswer.ALWAYS:
                try:
                    await trio.to_thread.run_sync(grants.store, folder, grant)
                except OSError as error:
                    logger.warning("The grant for %s cannot be stored: %s", grant.tool, error)
            self.mailbox.post(_Decided(ask, verdict))

    def _write(self) -> None:
        async def write() -> None:
            records, self._unwritten = self._unwritten, []
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(audit.append, self.settings, records)
            self.mailbox.post(_Written())

        if self._unwritten and not self._writing:
            self._writing = True
            self._scheduler.spawn(write)


async def _race(
    approval: ApprovalRequest, approvers: list[Approver], timeout: float
) -> ApprovalResult:
    verdicts: list[ApprovalResult] = []

    async def ask(approver: Approver) -> None:
        try:
            answer = await approver.ask(approval)
        except Exception:
            return logger.exception("The %s failed to answer for %s", approver.name, approval.tool)
        if answer and not race.cancel_called:
            verdicts.append(ApprovalResult(answer, approver.name))
            race.cancel()

    with trio.move_on_after(timeout) as race:
        async with trio.open_nursery() as nursery:
            for approver in approvers:
                nursery.start_soon(ask, approver)
    return verdicts[0] if verdicts else TIMED_OUT if race.cancel_called else NOBODY

"""The approvals actor, which asks everyone who can approve a call, and its handle."""

import logging
from functools import partial
from typing import Final, TypeAlias, assert_never

import attrs
import trio

from actors import errors
from actors.connection import ChannelNotification, Connected, Pool, StateChanged
from actors.kernel import Actor, Handle, Mailbox, Published, Reply, Stopped
from actors.principal import Principal
from transports.quota import Quota, Share

from . import grants
from .channels import Channels
from .requests import NOBODY, TIMED_OUT, ApprovalAnswer, ApprovalRequest, ApprovalResult, Approver
from .settings import ApprovalSettings

logger = logging.getLogger(__name__)

MAX_OPEN: Final = 1000


@attrs.frozen(eq=False)
class Ask:
    approval: ApprovalRequest
    principal: Principal
    caller: Approver | None  # The client that made the call, if it can be asked.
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
class ConfigureApprovals:
    settings: ApprovalSettings


ApprovalsMessage: TypeAlias = (
    Ask
    | Withdraw
    | AddApprover
    | RemoveApprover
    | ConfigureApprovals
    | ChannelNotification
    | StateChanged
)


class ApprovalsActor(Actor[ApprovalsMessage]):
    def __init__(
        self,
        mailbox: Mailbox[ApprovalsMessage],
        pool: Pool,
        settings: Published[ApprovalSettings],
        approvers: Published[tuple[Approver, ...]],
    ) -> None:
        super().__init__(mailbox)
        self._settings = settings
        self._approvers = approvers
        self._channels = Channels(pool)
        self._open: dict[Ask, tuple[trio.CancelScope, Share]] = {}
        self._quota = Quota(MAX_OPEN)

    def handle(self, message: ApprovalsMessage) -> None:
        match message:
            case Ask():
                self._begin(message)
            case Withdraw():
                if self._end(message.ask):
                    message.ask.reply.fail(errors.cancelled())
            case AddApprover():
                self._approvers.publish((*self._approvers.value, message.approver))
            case RemoveApprover():
                others = [each for each in self._approvers.value if each is not message.approver]
                self._approvers.publish(tuple(others))
            case ConfigureApprovals():
                self._settings.publish(message.settings)
            case ChannelNotification():
                self._channels.answered(message)
            case StateChanged():
                if not isinstance(message.state, Connected):
                    self._channels.lost(message.server)
            case _:
                assert_never(message)

    def stopped(self, *, crashed: bool) -> None:
        while self._open:
            self._open.popitem()[0].reply.fail(Stopped())

    def _begin(self, ask: Ask) -> None:
        if not (share := self._quota.share_of(ask.principal)).take():
            return ask.reply.fail(errors.share_used("the calls that await approval"))
        self._open[ask] = (scope := trio.CancelScope()), share
        self._scheduler.spawn(self._decide, ask, scope)

    def _end(self, ask: Ask) -> bool:
        """Return whether it was still open."""
        if opened := self._open.pop(ask, None):
            scope, share = opened
            scope.cancel()
            share.give_back()
        return opened is not None

    async def _decide(self, ask: Ask, scope: trio.CancelScope) -> None:
        report = self._scheduler.via_mailbox(partial(self._decided, ask))
        with scope:
            report(await self._result_of(ask))

    def _decided(self, ask: Ask, result: ApprovalResult) -> None:
        if self._end(ask):
            ask.reply.succeed(result)

    async def _result_of(self, ask: Ask) -> ApprovalResult:
        settings, approval = self._settings.value, ask.approval
        grant = grants.Grant(client=approval.client, tool=approval.tool)
        if approval.grantable and await trio.to_thread.run_sync(
            grants.holds, settings.grants, grant
        ):
            return ApprovalResult(ApprovalAnswer.ONCE, "grant")
        approvers = [*filter(None, [ask.caller]), *self._approvers.value]
        if settings.permission_relay:
            approvers += self._channels.approvers()
        result = await _first_answer(approval, approvers, settings.timeout)
        if approval.grantable and result.answer is ApprovalAnswer.ALWAYS:
            try:
                await trio.to_thread.run_sync(grants.store, settings.grants, grant)
            except OSError as error:
                logger.warning("The grant for %s cannot be stored: %s", grant.tool, error)
        return result


async def _first_answer(
    approval: ApprovalRequest, approvers: list[Approver], timeout: float
) -> ApprovalResult:
    results: list[ApprovalResult] = []

    async def ask(approver: Approver) -> None:
        try:
            answer = await approver.ask(approval)
        except Exception:
            return logger.exception("The %s failed to answer for %s", approver.name, approval.tool)
        if answer and not scope.cancel_called:
            results.append(ApprovalResult(answer, approver.name))
            scope.cancel()

    with trio.move_on_after(timeout) as scope:
        async with trio.open_nursery() as nursery:
            for approver in approvers:
                nursery.start_soon(ask, approver)
    if results:
        return results[0]
    return TIMED_OUT if scope.cancel_called else NOBODY


class Approvals(Handle[ApprovalsMessage]):
    """The handle of the approvals actor. The settings and the approvers outlive a restart."""

    def __init__(self, pool: Pool, settings: ApprovalSettings) -> None:
        super().__init__("approvals")
        self._pool = pool
        self._settings = Published(settings)
        self._approvers = Published[tuple[Approver, ...]](())

    def create_actor(self) -> ApprovalsActor:
        return ApprovalsActor(self.mailbox, self._pool, self._settings, self._approvers)

"""The approvals actor. It asks everyone who can answer, and the first answer wins."""

import logging
from typing import Final, TypeAlias, assert_never

import attrs
import trio

from actors import errors
from actors.connection import ChannelNotification, Connected, Pool, StateChanged
from actors.kernel import Actor, Reply, Stopped

from . import audit, grants
from .audit import Audited
from .channels import Channels
from .requests import NOBODY, TIMED_OUT, Answer, Answerer, Petition, Verdict
from .settings import ApprovalSettings

logger = logging.getLogger(__name__)

MAX_OPEN: Final = 1000
_MAX_UNWRITTEN: Final = 100_000


@attrs.frozen(eq=False)
class Ask:
    petition: Petition
    caller: Answerer | None
    reply: Reply[Verdict]


@attrs.frozen
class Withdraw:
    ask: Ask


@attrs.frozen
class Enlist:
    answerer: Answerer


@attrs.frozen
class Dismiss:
    answerer: Answerer


@attrs.frozen
class Record:
    audited: Audited


@attrs.frozen
class Configure:
    settings: ApprovalSettings


@attrs.frozen
class _Decided:
    ask: Ask
    verdict: Verdict


@attrs.frozen
class _Written:
    pass


ApprovalsMessage: TypeAlias = (
    Ask
    | Withdraw
    | Enlist
    | Dismiss
    | Record
    | Configure
    | ChannelNotification
    | StateChanged
    | _Decided
    | _Written
)


class Approvals(Actor[ApprovalsMessage]):
    def __init__(self, pool: Pool, settings: ApprovalSettings) -> None:
        super().__init__("approvals")
        self.settings = settings
        self._channels = Channels(pool)
        self._answerers: list[Answerer] = []
        self._open: dict[Ask, trio.CancelScope] = {}
        self._unwritten: list[Audited] = []
        self._writing = False

    def stopped(self) -> None:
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
                self.spawn(self._decide, message, scope)
            case Withdraw():
                if message.ask in self._open:
                    self._open.pop(message.ask).cancel()
                    message.ask.reply.fail(errors.cancelled())
            case _Decided():
                if self._open.pop(message.ask, None):
                    message.ask.reply.succeed(message.verdict)
            case Enlist():
                self._answerers.append(message.answerer)
            case Dismiss():
                self._answerers.remove(message.answerer)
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
        folder = self.settings.grants if ask.petition.grantable else None
        grant = grants.Grant(client=ask.petition.client, tool=ask.petition.tool)
        with scope:
            if folder is not None and await trio.to_thread.run_sync(grants.holds, folder, grant):
                return self.mailbox.post(_Decided(ask, Verdict(Answer.ONCE, "grant")))
            answerers = [*filter(None, [ask.caller]), *self._answerers]
            if self.settings.permission_relay:
                answerers += self._channels.answerers()
            verdict = await _race(ask.petition, answerers, self.settings.timeout)
            if folder and verdict.answer is Answer.ALWAYS:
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
            self.spawn(write)


async def _race(petition: Petition, answerers: list[Answerer], timeout: float) -> Verdict:
    verdicts: list[Verdict] = []

    async def ask(answerer: Answerer) -> None:
        try:
            answer = await answerer.ask(petition)
        except Exception:
            return logger.exception("The %s failed to answer for %s", answerer.name, petition.tool)
        if answer and not race.cancel_called:
            verdicts.append(Verdict(answer, answerer.name))
            race.cancel()

    with trio.move_on_after(timeout) as race:
        async with trio.open_nursery() as nursery:
            for answerer in answerers:
                nursery.start_soon(ask, answerer)
    return verdicts[0] if verdicts else TIMED_OUT if race.cancel_called else NOBODY

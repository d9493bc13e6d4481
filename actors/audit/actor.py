"""The audit actor, which appends records in batches from a thread, and its handle."""

import logging
from typing import Final, TypeAlias, assert_never

import attrs
import trio

from actors.kernel import Actor, Handle, Mailbox, Published

from .records import AuditRecord, AuditSettings, append

logger = logging.getLogger(__name__)

MAX_UNWRITTEN: Final = 100_000


@attrs.frozen
class ConfigureAudit:
    settings: AuditSettings | None


AuditMessage: TypeAlias = AuditRecord | ConfigureAudit


class AuditActor(Actor[AuditMessage]):
    def __init__(
        self, mailbox: Mailbox[AuditMessage], settings: Published[AuditSettings | None]
    ) -> None:
        super().__init__(mailbox)
        self._settings = settings
        self._unwritten: list[AuditRecord] = []
        self._writing = False

    def handle(self, message: AuditMessage) -> None:
        match message:
            case AuditRecord() if len(self._unwritten) >= MAX_UNWRITTEN:
                logger.error("The audit log cannot be written fast enough; a record was lost")
            case AuditRecord():
                self._unwritten.append(message)
                if not self._writing:
                    self._writing = True
                    self._scheduler.spawn(self._write)
            case ConfigureAudit():
                self._settings.publish(message.settings)
            case _:
                assert_never(message)

    async def run(self) -> None:
        try:
            await super().run()
        finally:  # Not in `stopped`, which could overtake a batch that is being written.
            append(self._settings.value, self._unwritten)

    async def _write(self) -> None:
        while self._unwritten:
            records, self._unwritten = self._unwritten, []
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(append, self._settings.value, records)
        self._writing = False


class AuditLog(Handle[AuditMessage]):
    """The handle of the audit actor."""

    def __init__(self) -> None:
        super().__init__("audit")
        self._settings = Published[AuditSettings | None](None)

    @property
    def settings(self) -> AuditSettings | None:
        return self._settings.value

    def create_actor(self) -> AuditActor:
        return AuditActor(self.mailbox, self._settings)

    def close(self) -> None:
        queued = [each for each in self.mailbox.close() if isinstance(each, AuditRecord)]
        append(self._settings.value, queued)

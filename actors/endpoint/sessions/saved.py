"""The keeper of a single runtime's sessions, which saves them for its next run."""

import math
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Final

import attrs
import trio

from actors.kernel import Published, Scheduler
from actors.principal import Principal
from transports.jsonrpc import INTERNAL_ERROR, RpcError, read

from ..active_requests import Waiting
from ..client import Client
from ..dispatcher import MethodHandler
from ..http.responder import HttpResponder
from ..parts import EndpointParts
from ..request import ClientRequest
from ..settings import EndpointSettings
from .files import SessionFiles, SessionRecord
from .ids import SessionFacts, credentials_as_bytes
from .own_requests import RESTORE_WAIT, SUBSCRIBE, UNSUBSCRIBE, HeldSubscriptions

# How often the last uses are saved, unless a tenth of the timeout is less.
_SAVE_USES_EVERY: Final = 60.0


class SavedSessions:
    is_shared = False

    def __init__(
        self,
        scheduler: Scheduler,
        parts: EndpointParts,
        settings: Published[EndpointSettings],
        files: SessionFiles,
        let_go: Callable[[str], None],
    ) -> None:
        self._let_go = let_go
        self.home = files.run_id
        self._scheduler = scheduler
        self._parts = parts
        self._settings = settings
        self._files = files
        self._uses_saved_at = self._swept_at = -math.inf

    @property
    def _timeout(self) -> float:
        return self._settings.value.session_timeout

    def start(self) -> None:
        self.tick(())

    def is_live(self, facts: SessionFacts, principal: Principal) -> bool | None:
        if self._files.get(facts.key, self._timeout):
            return True
        return False if facts.home == self.home else None

    async def look_up(self, facts: SessionFacts, principal: Principal) -> bool:
        await self._files.load(facts.key, self._timeout)
        return bool(self.is_live(facts, principal))

    def keep(self, facts: SessionFacts, client: Client, *, is_new: bool) -> "SavedSession":
        parts, record = self._parts, self._files.get(facts.key, math.inf)
        if record is None:
            record = SessionRecord(facts.entry, _credentials(self._settings.value, facts.entry))
            self._files.save(facts.key, record)
        self._files.note_use(facts.key, trio.current_time())
        if not is_new:
            parts.notifier.resume_session(client)
            parts.notifier.announce_all(client)
        held = HeldSubscriptions(self._scheduler, parts.dispatcher, parts.subscriptions, client)
        return SavedSession(self._scheduler, self._files, facts.key, record, client, held)

    def end(self, key: str, principal: Principal) -> None:
        self._files.remove(key)

    async def end_now(self, key: str, principal: Principal) -> None:
        self._let_go(key)
        if not await self._files.remove_now(key):
            text = "The session's file cannot be deleted, so a restart may bring the session back."
            raise RpcError(INTERNAL_ERROR, f"{text} See the runtime's log.")

    def reconfigured(self) -> None:
        # Else credentials that are changed back would revive the sessions that nobody holds.
        self._swept_at = -math.inf

    def tick(self, last_uses: Iterable[tuple[str, float]]) -> None:
        now = trio.current_time()
        must_sweep = now - self._swept_at >= self._timeout
        if must_sweep or now - self._uses_saved_at >= min(_SAVE_USES_EVERY, self._timeout / 10):
            self._uses_saved_at = now
            self._save_uses(last_uses)
        if must_sweep:
            self._swept_at = now
            credentials = cache(partial(_credentials, self._settings.value))
            self._scheduler.spawn(
                self._files.sweep,
                self._timeout,
                lambda record: record.credentials != credentials(record.entry),
            )

    def stop(self, last_uses: Iterable[tuple[str, float]]) -> None:
        self._save_uses(last_uses)

    def _save_uses(self, last_uses: Iterable[tuple[str, float]]) -> None:
        for key, used_at in last_uses:
            self._files.note_use(key, used_at)


class SavedSession:
    def __init__(
        self,
        scheduler: Scheduler,
        files: SessionFiles,
        key: str,
        record: SessionRecord,
        client: Client,
        held: HeldSubscriptions,
    ) -> None:
        self._scheduler = scheduler
        self._files = files
        self._key = key
        self._record = record
        self._client = client
        self._held = held
        self._is_released = False
        if client.context and record.log_level:
            client.context = attrs.evolve(client.context, log_level=record.log_level)
        self._restored = held.restore(set(record.subscriptions))

    def change(self, handler: MethodHandler, request: ClientRequest) -> Waiting | None:
        if request.headers is not None:
            request.when_ended(self._save)
        return handler(request)

    def open_stream(self, stream: HttpResponder, headers: dict[str, str]) -> None:
        if self._restored.is_set():
            stream.start()
            self._client.replace_stream(stream)
        else:
            self._scheduler.spawn(self._open_when_restored, stream)

    def release(self) -> None:
        self._is_released = True
        self._held.close()

    async def _open_when_restored(self, stream: HttpResponder) -> None:
        try:
            with trio.move_on_after(RESTORE_WAIT):
                await self._restored.wait()
        except trio.Cancelled:
            stream.finish(None)
            raise
        if self._is_released:
            stream.finish(None)
        elif stream.open:
            stream.start()
            self._client.replace_stream(stream)

    def _save(self, request: ClientRequest) -> None:
        answer, uri = request.answered_with, read(request.params, "uri", str) or ""
        if self._is_released or answer is None or isinstance(answer, RpcError):
            return
        if request.method == SUBSCRIBE:
            self._held.uris.add(uri)
        elif request.method == UNSUBSCRIBE:
            self._held.remove(uri)
        before, context = self._record, self._client.context
        level = context.log_level if context else None
        self._record = SessionRecord(before.entry, before.credentials, level, (*self._held.uris,))
        if self._record != before:
            self._files.save(self._key, self._record)


def _credentials(settings: EndpointSettings, entry: str) -> bytes:
    return settings.keys.sign("session credentials", credentials_as_bytes(entry, settings))

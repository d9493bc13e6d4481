"""The files by which a single runtime's sessions survive it: a key, and a file for each session.

A session goes on for as long as it has a file, whose time of change is that of its last use. So an
ended session leaves nothing behind, and two runtimes can share the folder without a lock.
"""

import logging
import os
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Final, Literal, TypeAlias

import msgspec
import trio

from actors.kernel import background
from transports import storage
from transports.files import remove
from transports.signing import SigningKeys

logger = logging.getLogger(__name__)

_KEY_SIZE: Final = 32
# Programs may find running instances by reading every .json file in the state folder.
_SUFFIX: Final = ".session"
_PAUSE_BETWEEN_WRITES: Final = 0.05
# Each change writes the whole file. A session whose URIs are longer in all gets none.
MAX_SAVED_URIS: Final = 1 << 20


class _SessionKeyRecord(msgspec.Struct):
    key: bytes
    version: Literal[1] = 1


class SessionRecord(msgspec.Struct, frozen=True):
    entry: str
    credentials: bytes  # A signature of those of the entry.
    log_level: str | None = None
    subscriptions: tuple[str, ...] = ()
    version: Literal[1] = 1


# A new record, the time of its last use by the wall clock, or None for its removal.
_FileChange: TypeAlias = SessionRecord | float | None


class SessionFiles:
    """It outlives the endpoint actor. With no folder, it keeps the records in memory only."""

    def __init__(self, folder: Path | None = None, key: bytes | None = None) -> None:
        self.keys = SigningKeys([key or secrets.token_bytes(_KEY_SIZE)])
        self.run_id = secrets.token_hex(4)
        self._folder = folder
        self._records: dict[str, SessionRecord] = {}  # Those that this process has used.
        self._used_at: dict[str, float] = {}  # By trio's clock.
        self._changes: dict[str, _FileChange] = {}
        self._removing: set[str] = set()
        self._changed = trio.Event()
        self._writing = trio.Lock()
        self._has_warned = False

    def get(self, key: str, timeout: float) -> SessionRecord | None:
        """Return the record of a session that this process has used within the timeout."""
        is_recent = key in self._records and trio.current_time() - self._used_at[key] < timeout
        return self._records[key] if is_recent else None

    async def load(self, key: str, timeout: float) -> None:
        """Have `get` know of a session of another process."""
        if self._folder:
            # With the lock, no removal can end between the reading and the check.
            async with self._writing:
                found = await trio.to_thread.run_sync(
                    _read, self._folder / f"{key}{_SUFFIX}", timeout
                )
                if found and key not in self._removing and key not in self._records:
                    self._records[key], self._used_at[key] = found, trio.current_time()

    def save(self, key: str, record: SessionRecord) -> None:
        self._records[key], self._used_at[key] = record, trio.current_time()
        self._change(key, record)

    def note_use(self, key: str, at: float) -> None:
        if at > self._used_at.get(key, at):
            self._used_at[key] = at
            if not isinstance(self._changes.get(key), SessionRecord):
                self._change(key, time.time() - (trio.current_time() - at))

    def remove(self, key: str) -> None:
        self._records.pop(key, None)
        self._used_at.pop(key, None)
        if self._folder:
            self._removing.add(key)
        self._change(key, None)

    async def remove_now(self, key: str) -> bool:
        """Return whether the file has gone."""
        self.remove(key)
        await self.flush()
        return key not in self._removing

    async def sweep(self, timeout: float, is_revoked: Callable[[SessionRecord], bool]) -> None:
        """Remove the sessions that have been idle for too long, or are revoked."""
        for key, record in list(self._records.items()):
            if not self.get(key, timeout) or is_revoked(record):
                self.remove(key)
        if self._folder:
            known = frozenset(self._records)
            await trio.to_thread.run_sync(_sweep, self._folder, known, timeout, is_revoked)

    async def flush(self) -> None:
        async with self._writing:
            changes, self._changes = self._changes, {}
            if changes and self._folder:
                with trio.CancelScope(shield=True):
                    failed = await trio.to_thread.run_sync(_write, self._folder, changes)
                self._removing -= {key for key in changes if changes[key] is None} - failed.keys()
                if failed and not self._has_warned:
                    self._has_warned = True
                    logger.warning("Sessions are not being saved: %s", failed.popitem()[1])

    async def run(self) -> None:
        try:
            while True:
                await self._changed.wait()
                self._changed = trio.Event()
                await self.flush()
                await trio.sleep(_PAUSE_BETWEEN_WRITES)
        finally:
            with trio.CancelScope(shield=True):
                await self.flush()

    def _change(self, key: str, change: _FileChange) -> None:
        if self._folder:
            self._changes[key] = change
            self._changed.set()


@asynccontextmanager
async def open_session_files(folder: Path | None) -> AsyncIterator[SessionFiles]:
    files = SessionFiles()
    async with background() as nursery:
        if folder:
            try:
                key = await trio.to_thread.run_sync(_load_key, folder)
            except OSError as error:
                logger.warning("Sessions will not survive a restart: %s", error)
            except storage.Damaged as error:
                logger.warning("Sessions will not survive a restart: %s. Delete that file.", error)
            else:
                files = SessionFiles(folder / "open", key)
                nursery.start_soon(files.run)
        yield files


def _load_key(folder: Path) -> bytes:
    """Raises OSError if the folder cannot be written, as no session in it could then be ended."""
    path, draft = folder / "key", folder / "open" / f".key-{secrets.token_hex(8)}"
    storage.save(
        draft, _SessionKeyRecord(secrets.token_bytes(_KEY_SIZE)), durable=not path.exists()
    )
    try:
        with suppress(FileExistsError):  # Of two runtimes that start at once, the first wins.
            os.link(draft, path)
    finally:
        draft.unlink()
    record = storage.load(path, _SessionKeyRecord)
    if record is None or len(record.key) != _KEY_SIZE:
        raise storage.Damaged(f"{path} holds no key")
    return record.key


def _read(path: Path, timeout: float) -> SessionRecord | None:
    with suppress(OSError, storage.Damaged):
        if time.time() - path.stat().st_mtime < timeout:
            return storage.load(path, SessionRecord)
    return None


def _write(folder: Path, changes: dict[str, _FileChange]) -> dict[str, OSError]:
    failed = {}
    for key, change in changes.items():
        path = folder / f"{key}{_SUFFIX}"
        try:
            if isinstance(change, float):
                os.utime(path, (change, change))
            elif change and sum(map(len, change.subscriptions)) <= MAX_SAVED_URIS:
                storage.save(path, change, durable=False)
            else:
                remove(path)  # Else a session that has ended would be back after a restart.
        except FileNotFoundError:
            pass
        except OSError as error:
            failed[key] = error
    return failed


def _sweep(
    folder: Path, known: frozenset[str], timeout: float, is_revoked: Callable[[SessionRecord], bool]
) -> None:
    for path in folder.glob(f"*{_SUFFIX}"):
        if path.stem not in known and not ((kept := _read(path, timeout)) and not is_revoked(kept)):
            with suppress(OSError):
                path.unlink()

"""One server's greeting and lists on disk, so that the next run can list before it connects.

A stored snapshot is only ever a head start: one that is damaged or out of date is made again.
"""

import json
import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Final, Literal

import attrs
import msgspec
import trio

from actors.connection import ServerInfo, ServerSpec
from transports import storage

from . import pins
from .entries import Entry
from .kinds import Kind

logger = logging.getLogger(__name__)

# Writing can wait until the servers have connected.
_WRITE_DELAY: Final = 0.5


@attrs.frozen
class CachedServer:
    server_info: ServerInfo
    entries: Mapping[Kind, tuple[Entry, ...]]


class _File(msgspec.Struct, kw_only=True):
    version: Literal[1] = 1
    key: str
    checksum: str
    offer: str  # JSON, with a mark in place of each secret.


class _Item(msgspec.Struct, array_like=True):
    original: str
    body: msgspec.Raw
    legacy_body: str | None  # None: the same.
    mirrors: dict[str, tuple[str, ...]]
    app: str | None


class _StoredServer(msgspec.Struct):
    server_info: ServerInfo = msgspec.field(name="greeting")
    items: dict[str, list[_Item]]


def _marks(spec: ServerSpec, key: str) -> list[tuple[str, str]]:
    """A setting that is only suspected of being secret may be part of a name, so it must return."""
    spellings = {json.dumps(each, ensure_ascii=False)[1:-1] for each in list(spec.secrets)}
    longest_first = sorted(spellings, key=lambda text: (-len(text), text))
    return [(text, f"\0{storage.digest(key, text)}\0") for text in longest_first]


class DiskCache:
    """Writes in batches, from a thread."""

    def __init__(self) -> None:
        self._unwritten: dict[str, tuple[ServerSpec, CachedServer]] = {}
        self._writing = False

    def note(self, spec: ServerSpec, offer: CachedServer) -> bool:
        """Whether `write_soon` must now be started."""
        self._unwritten[spec.name] = spec, offer
        idle, self._writing = not self._writing, True
        return idle

    async def write_soon(self) -> None:
        try:
            while self._unwritten:
                await trio.sleep(_WRITE_DELAY)
                batch, self._unwritten = self._unwritten, {}
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(_store, batch.values())
        finally:
            self._writing = False

    def flush(self) -> None:
        _store(self._unwritten.values())


def _store(offers: Iterable[tuple[ServerSpec, CachedServer]]) -> None:
    for spec, offer in offers:
        assert spec.cache
        path, key = spec.cache
        items = {kind.member: list(map(_item, each)) for kind, each in offer.entries.items()}
        text = msgspec.json.encode(_StoredServer(offer.server_info, items)).decode()
        checksum = storage.digest(text)
        for secret, mark in _marks(spec, key):
            text = text.replace(secret, mark)
        try:
            storage.save(path, _File(key=key, checksum=checksum, offer=text), durable=False)
        except OSError as error:
            logger.debug("%s: its snapshot cannot be stored: %s", spec.name, error)


def recall(spec: ServerSpec) -> CachedServer | None:
    """Blocks."""
    if not spec.cache or spec.disabled:
        return None
    path, key = spec.cache
    with suppress(storage.Damaged, msgspec.DecodeError):
        if not (file := storage.load(path, _File)) or file.key != key:
            return None
        text = file.offer
        for secret, mark in reversed(_marks(spec, key)):
            text = text.replace(mark, secret)
        if storage.digest(text) != file.checksum:
            return None
        stored = msgspec.json.decode(text, type=_StoredServer)
        entries = {
            kind: tuple(_entry(spec, item) for item in stored.items.get(kind.member, ()))
            for kind in Kind
        }
        if not spec.pins or pins.all_trusted(spec.pins, entries[Kind.TOOLS]):
            return CachedServer(stored.server_info, entries)
    return None


def _item(entry: Entry) -> _Item:
    legacy = None if entry.legacy_body == entry.body else entry.legacy_body.decode()
    return _Item(entry.original, msgspec.Raw(entry.body), legacy, dict(entry.mirrors), entry.app)


def _entry(spec: ServerSpec, item: _Item) -> Entry:
    body = bytes(item.body)
    legacy = item.legacy_body.encode() if item.legacy_body else body
    return Entry(spec.name, item.original, "", body, legacy, item.mirrors, item.app)

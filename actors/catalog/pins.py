"""Pins: a server's tools as first seen, or as last accepted."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Final, Literal

import msgspec
import trio

from actors.connection import ServerSpec
from actors.scrubbing import scrub
from transports import storage
from transports.cluster.interface import StoreUnavailable
from transports.store import decoded, encoded

from .entries import Entry

PREFIX: Final = "pins/"
_MAX_VARIANTS: Final = 8


class _Pin(msgspec.Struct, omit_defaults=True):
    digest: str
    text: str  # To show a difference by. Secrets are scrubbed from it.
    variants: tuple[str, ...] = ()  # The digests of the tool as some clients are listed it.


class _Pins(msgspec.Struct, kw_only=True):
    version: Literal[1] = 1
    tools: dict[str, _Pin]


NO_TOOLS: Final = encoded(_Pins(tools={}))


class Difference(msgspec.Struct):
    tool: str
    digest: str
    before: str | None
    after: str


def key_of(server: str) -> str:
    return PREFIX + storage.digest(server)


def digest(entry: Entry) -> str:
    """It covers the whole description, however much of that is shown."""
    if entry.long_description:
        return storage.digest(entry.original, _definition(entry), entry.long_description)
    return _cut_digest(entry)


def _cut_digest(entry: Entry) -> str:
    """Earlier releases pinned only the start of a long description."""
    return storage.digest(entry.original, _definition(entry))


def _definition(entry: Entry) -> Any:
    entry = entry.base or entry
    return msgspec.json.decode(entry.pinned_body or entry.body)


def _pin(spec: ServerSpec, entry: Entry) -> _Pin:
    definition = _definition(entry)
    if entry.long_description:
        definition["description"] = entry.long_description
    text = json.dumps(definition, indent=2, sort_keys=True, ensure_ascii=False)
    return _Pin(digest(entry), scrub(text, spec.secrets))


def _decode(stored: bytes | None) -> dict[str, _Pin]:
    """Damaged pins trust no tool."""
    return pins.tools if (pins := decoded(stored, _Pins)) else {}


def _is_trusted(pins: dict[str, _Pin], entry: Entry) -> bool:
    if (pin := pins.get(entry.original)) is None:
        return False
    trusted = pin.digest, *pin.variants
    return digest(entry) in trusted or _cut_digest(entry) in trusted


def _extend(spec: ServerSpec, pins: dict[str, _Pin], entries: Iterable[Entry]) -> bool:
    """Have pins of the start of a description cover the rest, as it is now. Say if any did."""
    is_changed = False
    for entry in entries:
        if not (entry.long_description and (pin := pins.get(entry.original))):
            continue
        cut, whole = _cut_digest(entry), _pin(spec, entry)
        is_changed |= cut in (pin.digest, *pin.variants)
        pin.variants = tuple(whole.digest if each == cut else each for each in pin.variants)
        if pin.digest == cut:
            pin.digest, pin.text = whole.digest, whole.text
    return is_changed


def all_trusted(stored: bytes | None, entries: Iterable[Entry]) -> bool:
    pins = _decode(stored)
    return stored is not None and all(_is_trusted(pins, each) for each in entries)


async def screen(
    spec: ServerSpec, entries: Sequence[Entry]
) -> tuple[tuple[Entry, ...], tuple[Entry, ...]]:
    """Return the tools to offer, and those to withhold. The first list ever seen is pinned.

    Raises StoreUnavailable if the pins cannot be read.
    """
    assert spec.pins
    if (stored := await spec.pins.get()) is None:
        first = await trio.to_thread.run_sync(_accepting, spec, None, entries, ())
        with suppress(StoreUnavailable):  # What cannot be pinned is not trusted.
            await spec.pins.replace(None, first)
        stored = await spec.pins.get()
    trusted, extended = await trio.to_thread.run_sync(_screen, spec, stored, entries)
    if extended:
        with suppress(StoreUnavailable):
            await spec.pins.replace(stored, extended)
    return (
        tuple(entry for entry in entries if entry.original in trusted),
        tuple(entry for entry in entries if entry.original not in trusted),
    )


def _screen(
    spec: ServerSpec, stored: bytes | None, entries: Sequence[Entry]
) -> tuple[set[str], bytes | None]:
    """Return the names of the trusted tools, and the pins if they were extended."""
    pins = _decode(stored)
    extended = encoded(_Pins(tools=pins)) if _extend(spec, pins, entries) else None
    return {entry.original for entry in entries if _is_trusted(pins, entry)}, extended


async def differences(spec: ServerSpec, withheld: Iterable[Entry]) -> list[Difference]:
    """Raises StoreUnavailable."""
    assert spec.pins
    return await trio.to_thread.run_sync(_differences, spec, await spec.pins.get(), withheld)


def _differences(
    spec: ServerSpec, stored: bytes | None, withheld: Iterable[Entry]
) -> list[Difference]:
    # Scrubbed again, since a secret may not have been known when the pin was stored.
    before = {name: scrub(pin.text, spec.secrets) for name, pin in _decode(stored).items()}
    now = [(entry.original, _pin(spec, entry)) for entry in withheld]
    return [Difference(name, pin.digest, before.get(name), pin.text) for name, pin in now]


async def accept(
    spec: ServerSpec, entries: Sequence[Entry], variants: Sequence[Entry] = ()
) -> None:
    """Replace the pins of `entries`, and trust `variants` beside theirs.

    Raises StoreUnavailable.
    """
    assert spec.pins
    while True:
        stored = await spec.pins.get()
        accepted = await trio.to_thread.run_sync(_accepting, spec, stored, entries, variants)
        if await spec.pins.replace(stored, accepted):
            return


def _accepting(
    spec: ServerSpec, stored: bytes | None, entries: Iterable[Entry], variants: Iterable[Entry]
) -> bytes:
    pins = _decode(stored) | {entry.original: _pin(spec, entry) for entry in entries}
    for entry in variants:
        pin = pins.setdefault(entry.original, _pin(spec, entry))
        if not _is_trusted(pins, entry):
            pin.variants = (*pin.variants, digest(entry))[-_MAX_VARIANTS:]
    return encoded(_Pins(tools=pins))

"""Pins: a server's tools as first seen, or as last accepted. Every function here blocks."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Final, Literal

import msgspec

from actors.connection import ServerSpec
from actors.scrubbing import scrub
from transports import storage

from .entries import Entry

_MAX_VARIANTS: Final = 8


class _Pin(msgspec.Struct, omit_defaults=True):
    digest: str
    text: str  # To show a difference by. Secrets are scrubbed from it.
    variants: tuple[str, ...] = ()  # The digests of the tool as some clients are listed it.


class _Pins(msgspec.Struct, kw_only=True):
    version: Literal[1] = 1
    tools: dict[str, _Pin]


class Difference(msgspec.Struct):
    tool: str
    digest: str
    before: str | None
    after: str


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


def _load(path: Path) -> dict[str, _Pin] | None:
    """Return None if there are no pins yet. A damaged file trusts no tool."""
    with suppress(storage.Damaged):
        return pins.tools if (pins := storage.load(path, _Pins)) else None
    return {}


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


def all_trusted(path: Path, entries: Iterable[Entry]) -> bool:
    return (pins := _load(path)) is not None and all(_is_trusted(pins, each) for each in entries)


def screen(
    spec: ServerSpec, entries: Sequence[Entry]
) -> tuple[tuple[Entry, ...], tuple[Entry, ...]]:
    """Return the tools to offer, and those to withhold. The first list ever seen is pinned."""
    assert spec.pins
    if _load(spec.pins) is None:
        with suppress(OSError):  # What cannot be pinned is not trusted.
            accept(spec, entries)
    pins = _load(spec.pins) or {}
    if _extend(spec, pins, entries):
        with suppress(OSError):
            storage.save(spec.pins, _Pins(tools=pins))
    trusted = {entry.original for entry in entries if _is_trusted(pins, entry)}
    return (
        tuple(entry for entry in entries if entry.original in trusted),
        tuple(entry for entry in entries if entry.original not in trusted),
    )


def differences(spec: ServerSpec, withheld: Iterable[Entry]) -> list[Difference]:
    assert spec.pins
    # Scrubbed again, since a secret may not have been known when the pin was stored.
    before = {name: scrub(pin.text, spec.secrets) for name, pin in (_load(spec.pins) or {}).items()}
    now = [(entry.original, _pin(spec, entry)) for entry in withheld]
    return [Difference(name, pin.digest, before.get(name), pin.text) for name, pin in now]


def accept(spec: ServerSpec, entries: Iterable[Entry], variants: Iterable[Entry] = ()) -> None:
    """Replace the pins of `entries`, and trust `variants` beside theirs. Raises OSError."""
    assert spec.pins
    pins = (_load(spec.pins) or {}) | {entry.original: _pin(spec, entry) for entry in entries}
    for entry in variants:
        pin = pins.setdefault(entry.original, _pin(spec, entry))
        if not _is_trusted(pins, entry):
            pin.variants = (*pin.variants, digest(entry))[-_MAX_VARIANTS:]
    storage.save(spec.pins, _Pins(tools=pins))

"""The pins of replicas. Each replica remembers them, and writes them back if the store loses them.

So there can be two versions of a server's pins, and the one with the higher rank stands. What a
person has accepted outranks a first sight. A later acceptance outranks an earlier one, but an
earlier first sight outranks a later one. The first sight of a further part, such as the prompts,
outranks only the pins that it adds to.
"""

import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final, Literal

import msgspec
import trio

from transports.cluster.interface import StoreUnavailable
from transports.store import StoredValue, decoded, encoded

from .pins import NOTHING_TRUSTED, adds_a_part

WRITE_BACK_WAIT: Final = 1.0  # A few times the pause between a replica's attempts to connect.
_OF_SINGLE_RUNTIME: Final = 0.0  # Above any first sight, and below any acceptance.


class _RankedPins(msgspec.Struct, kw_only=True):
    version: Literal[1] = 1
    rank: float
    pins: bytes


_NOTHING: Final = _RankedPins(rank=-1e18, pins=NOTHING_TRUSTED)


class SharedPins:
    """The pins of one server. Each method raises StoreUnavailable."""

    def __init__(
        self,
        shared: StoredValue,
        *,
        own_copy: StoredValue,
        of_single_runtime: StoredValue,
        trusts_first_sight: bool,
        ask_others_to_sync: Callable[[], Awaitable[None]],
    ) -> None:
        self._shared, self._own_copy, self._of_single_runtime = shared, own_copy, of_single_runtime
        self._trusts_first_sight = trusts_first_sight
        self._ask_others_to_sync = ask_others_to_sync
        self._known: _RankedPins | None = None
        self._is_in_use = False  # Whether some list has been screened by them.
        self._is_outdated = False  # Whether that must be done again.
        self._lock = trio.Lock()

    async def get(self) -> bytes | None:
        """Pins that are in use come from memory, so they outlast an outage."""
        if not (self._is_in_use and self._known):
            try:
                await self._sync()
            except StoreUnavailable:
                if not self._known:
                    self._is_outdated = True
                    raise
            self._is_in_use = True
        return self._known.pins if self._known else None

    async def replace(self, expected: bytes | None, value: bytes) -> bool:
        if expected is None:  # The others may not have noticed that the store is empty.
            await self._ask_others_to_sync()
            await trio.sleep(WRITE_BACK_WAIT)
        try:
            await self._sync()
            async with self._lock:
                old, new = self._known, self._following(value)
                if (old.pins if old else None) != expected:
                    return False
                if not await self._shared.replace(encoded(old) if old else None, encoded(new)):
                    return False
                await self._remember(new)
        except StoreUnavailable:
            self._is_outdated = True
            raise
        await self._ask_others_to_sync()
        return new.pins == value

    async def have_changed(self) -> bool:
        """Agree with the store. Return whether what the server offers must be screened again."""
        await self._sync()
        was_outdated, self._is_outdated = self._is_outdated, False
        return was_outdated

    def _following(self, pins: bytes) -> _RankedPins:
        if self._known and adds_a_part(self._known.pins, pins):
            return _RankedPins(rank=math.nextafter(self._known.rank, math.inf), pins=pins)
        if self._known:
            return _RankedPins(rank=max(time.time(), self._known.rank + 1), pins=pins)
        return _RankedPins(rank=-time.time(), pins=pins) if self._trusts_first_sight else _NOTHING

    async def _sync(self) -> None:
        async with self._lock:
            self._known = self._known or await self._remembered()
            best, is_written = await _merge(self._shared, self._known)
            if best and best != self._known:
                self._is_outdated |= self._is_in_use
                await self._remember(best)
        if is_written:
            await self._ask_others_to_sync()

    async def _remembered(self) -> _RankedPins | None:
        if copy := await self._own_copy.load(_RankedPins, if_damaged=_NOTHING):
            return copy
        pins = await self._of_single_runtime.get()
        return None if pins is None else _RankedPins(rank=_OF_SINGLE_RUNTIME, pins=pins)

    async def _remember(self, pins: _RankedPins) -> None:
        self._known = pins
        with suppress(StoreUnavailable):  # A replica may have no folder that it can write.
            await self._own_copy.save(pins)


async def copy_in(shared: StoredValue, pins: bytes) -> bool:
    """Offer the replicas a single runtime's pins, and return whether they were taken."""
    return (await _merge(shared, _RankedPins(rank=_OF_SINGLE_RUNTIME, pins=pins)))[1]


async def _merge(shared: StoredValue, ours: _RankedPins | None) -> tuple[_RankedPins | None, bool]:
    """Store `ours` if it outranks what is there. Return what stands, and whether it was stored."""
    while True:
        theirs = decoded(stored := await shared.get(), _RankedPins)
        if stored is not None and not theirs:
            raise StoreUnavailable("a later release has stored these pins; upgrade this replica")
        if not ours or (theirs and theirs.rank >= ours.rank):
            return theirs, False
        if await shared.replace(stored, encoded(ours)):
            return ours, True

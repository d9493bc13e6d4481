"""Arguments: from the names of a portable schema back to those that the server knows."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Final

import attrs
import msgspec
from msgspec import Raw

from transports.members import decode_members

from .keywords import Schema, children
from .names import named_in
from .pacing import wait_for_turn
from .references import ResolvedSchema, applied_with

MAX_VALUES: Final = 50_000
_VALUES_PER_TURN: Final = 100
_MAX_DEPTH: Final = 100
_BYTES_PER_VALUE: Final = 2048  # To skip so many takes about as long as to handle one value.
_NAMES_PER_VALUE: Final = 100  # Likewise, to copy so many.
IN_PLACE: Final = (
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("dependentSchemas", "dependencies"),
)
_FOR_OTHER_MEMBERS: Final = "patternProperties", "additionalProperties", "unevaluatedProperties"
_FOR_OTHER_ITEMS: Final = "items", "additionalItems", "unevaluatedItems", "contains"
_decode_items: Final = msgspec.json.Decoder(list[Raw]).decode


class TooManyValues(ValueError):
    def __init__(self) -> None:
        super().__init__(
            f"The arguments are too big to get their original names back: the limit is about "
            f"{MAX_VALUES:,} values, nested {_MAX_DEPTH} deep. Send them in several calls."
        )


class OriginalNames:
    """Gives arguments the server's names back, only where its schema has those names.

    So a key in free-form data stays as it is, and so does a name that is the original already.
    """

    def __init__(self, original: ResolvedSchema, new_names: Mapping[str, str]) -> None:
        self._root = original.root
        # The original names by the new ones, both case-folded, as rules compare them.
        self.folded: dict[str, list[str]] = {}
        for name, new in new_names.items():
            self.folded.setdefault(new.casefold(), []).append(name.casefold())
        # By the id() of each part that has such names, or that leads to one that has.
        self._within: dict[int, dict[str, str]] = {}
        self._parts = original.parts  # Keeps those ids from being used again.
        holders: defaultdict[int, list[Schema]] = defaultdict(list)
        pending = []
        for part in original.parts:
            for _, child in children(part):
                holders[id(child)].append(part)
            if "$ref" in part:
                holders[id(part["$ref"].target)].append(part)
            if names := {new_names[n]: n for n in named_in(part) if n in new_names}:
                self._within[id(part)] = names
                pending.append(part)
        for part in pending:
            for holder in holders[id(part)]:
                if id(holder) not in self._within:
                    self._within[id(holder)] = {}
                    pending.append(holder)

    async def restore(self, arguments: Raw) -> Raw:
        """Values keep their very bytes. Lets other tasks run. Raises TooManyValues."""
        restoration = _Restoration(self._within)
        try:
            restored = await restoration.of(arguments, await restoration.place_of([self._root]), 0)
        except (TooManyValues, msgspec.DecodeError, RecursionError):
            if restoration.has_renamed:
                raise TooManyValues from None
            return arguments  # A program that sends this much uses the original names.
        return restored if restoration.has_renamed else arguments


@attrs.define
class _Place:
    """The schemas that describe one value. The items of an array mostly share one place."""

    parts: list[Schema] = attrs.Factory(list)
    names: dict[str, str] = attrs.Factory(dict)
    tuple_length: int = 0
    below: dict[str | int, "_Place"] = attrs.Factory(dict)


class _Restoration:
    """One walk through the arguments of a call, beside the schemas that describe each value."""

    def __init__(self, within: Mapping[int, Mapping[str, str]]) -> None:
        self._within = within
        self._places: dict[tuple[int, ...], _Place] = {}
        self._work = 0
        self._turn_ends_at = _VALUES_PER_TURN
        self.has_renamed = False

    async def place_of(self, schemas: list[Any]) -> _Place:
        schemas = [each for each in schemas if id(each) in self._within]
        if (key := tuple(map(id, schemas))) not in self._places:
            place = self._places[key] = _Place()
            for part in applied_with(schemas, *IN_PLACE):
                names = self._within.get(id(part))
                await self._spend(1 + len(names or ()) // _NAMES_PER_VALUE)
                if names is not None:
                    place.parts.append(part)
                    place.names |= names
                    place.tuple_length = max(place.tuple_length, len(_first_items(part)))
        return self._places[key]

    async def of(self, value: Raw, place: _Place, depth: int) -> Raw:
        if not (place.parts and (opening := _opening(value))):
            return value
        if depth > _MAX_DEPTH:
            raise TooManyValues
        await self._spend(len(value) // _BYTES_PER_VALUE)
        restore = self._members if opening == b"{" else self._items
        return Raw(msgspec.json.encode(await restore(value, place, depth + 1)))

    async def _members(self, value: Raw, place: _Place, depth: int) -> dict[str, Raw]:
        members = {}
        for key, member in decode_members(value).items():
            name = place.names.get(key, key)
            self.has_renamed |= name != key
            members[name] = await self._below(place, name, member, depth)
        return members

    async def _items(self, value: Raw, place: _Place, depth: int) -> list[Raw]:
        # Decoded, an item takes many times its size, so they are counted roughly first.
        if bytes(value).count(b",") > 10 * MAX_VALUES:
            raise TooManyValues
        return [
            await self._below(place, min(index, place.tuple_length), item, depth)
            for index, item in enumerate(_decode_items(value))
        ]

    async def _below(self, place: _Place, step: str | int, value: Raw, depth: int) -> Raw:
        await self._spend(1)
        if not _opening(value):
            return value
        if step not in place.below:
            schemas: list[Any] = []
            for part in place.parts:
                schemas += (found := schemas_below(part, step))
                await self._spend(len(found) or 1)
            place.below[step] = await self.place_of(schemas)
        return await self.of(value, place.below[step], depth)

    async def _spend(self, work: int) -> None:
        self._work += work
        if self._work > MAX_VALUES:
            raise TooManyValues
        if self._work >= self._turn_ends_at:
            self._turn_ends_at = self._work + _VALUES_PER_TURN
            await wait_for_turn()


def _opening(value: Raw) -> bytes | None:
    """Return the first byte of an object or an array."""
    return first if (first := bytes(memoryview(value)[:1])) in (b"{", b"[") else None


def schemas_below(part: Schema, step: str | int) -> list[Any]:
    """Return the schemas that may describe the member of this name, or the item at this index."""
    if isinstance(step, int):
        if step < len(first := _first_items(part)):
            return [first[step]]
        return [part[keyword] for keyword in _FOR_OTHER_ITEMS if keyword in part]
    if step in part.get("properties", ()):
        return [part["properties"][step]]
    # A server's pattern is never run, so any of them may apply.
    return [each for _, each in children(part, _FOR_OTHER_MEMBERS)]


def _first_items(part: Schema) -> list[Any]:
    first = part.get("prefixItems", part.get("items"))
    return first if isinstance(first, list) else []

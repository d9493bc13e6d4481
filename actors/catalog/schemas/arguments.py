"""Arguments: from the names of a portable schema back to those that the server knows."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Final

import msgspec
import trio
from msgspec import Raw

from transports.members import decode_members

from .keywords import Schema, children
from .names import named_in
from .references import ResolvedSchema, applied_with

MAX_VALUES: Final = 50_000
_VALUES_PER_TURN: Final = 200
_MAX_DEPTH: Final = 100
_BYTES_PER_VALUE: Final = 2048  # To skip so many takes about as long as to handle one value.
_IN_PLACE: Final = (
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
            restored = await restoration.of(arguments, [self._root], 0)
        except (TooManyValues, msgspec.DecodeError, RecursionError):
            if restoration.has_renamed:
                raise TooManyValues from None
            return arguments  # A program that sends this much uses the original names.
        return restored if restoration.has_renamed else arguments


class _Restoration:
    """One walk through the arguments of a call, beside the schemas that describe each value."""

    def __init__(self, within: Mapping[int, Mapping[str, str]]) -> None:
        self._within = within
        self._work = 0
        self._turn_ends_at = _VALUES_PER_TURN
        self.has_renamed = False

    async def of(self, value: Raw, schemas: list[Any], depth: int) -> Raw:
        schemas = [each for each in schemas if id(each) in self._within]
        if not schemas or (opening := bytes(memoryview(value)[:1])) not in (b"{", b"["):
            return value
        if depth > _MAX_DEPTH:
            raise TooManyValues
        applied = list(applied_with(schemas, *_IN_PLACE))
        await self._spend(len(applied) + len(value) // _BYTES_PER_VALUE)
        parts = [each for each in applied if id(each) in self._within]
        restore = self._members if opening == b"{" else self._items
        return Raw(msgspec.json.encode(await restore(value, parts, depth + 1)))

    async def _members(self, value: Raw, parts: list[Schema], depth: int) -> dict[str, Raw]:
        members, tables = {}, [self._within[id(part)] for part in parts]
        for key, member in decode_members(value).items():
            name = next((names[key] for names in tables if key in names), key)
            self.has_renamed |= name != key
            schemas = [each for part in parts for each in _for_member(part, name)]
            await self._spend(max(len(parts), len(schemas)))
            members[name] = await self.of(member, schemas, depth)
        return members

    async def _items(self, value: Raw, parts: list[Schema], depth: int) -> list[Raw]:
        # Decoded, an item takes many times its size, so they are counted roughly first.
        if bytes(value).count(b",") > 10 * MAX_VALUES:
            raise TooManyValues
        items = []
        for index, item in enumerate(_decode_items(value)):
            await self._spend(len(parts))
            schemas = [each for part in parts for each in _for_item(part, index)]
            items.append(await self.of(item, schemas, depth))
        return items

    async def _spend(self, work: int) -> None:
        self._work += work
        if self._work > MAX_VALUES:
            raise TooManyValues
        if self._work >= self._turn_ends_at:
            self._turn_ends_at = self._work + _VALUES_PER_TURN
            await trio.lowlevel.checkpoint()


def _for_member(part: Schema, name: str) -> list[Any]:
    if name in part.get("properties", ()):
        return [part["properties"][name]]
    # A server's pattern is never run, so any of them may apply.
    return [each for _, each in children(part, _FOR_OTHER_MEMBERS)]


def _for_item(part: Schema, index: int) -> list[Any]:
    first = part.get("prefixItems", part.get("items"))
    if isinstance(first, list) and index < len(first):
        return [first[index]]
    return [part[keyword] for keyword in _FOR_OTHER_ITEMS if keyword in part]

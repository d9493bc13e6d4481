"""A section: one server's entries of one kind, with all that is worked out from them alone.

It lasts until that list changes, so a change at one server costs nothing for the others.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property

import attrs
import msgspec

from transports.jsonrpc import Fields, members, read
from transports.protocol import ALWAYS_LOAD, Era

from .entries import Entry
from .kinds import Kind
from .presentation import Presentation


@attrs.frozen(eq=False)
class Section:
    kind: Kind
    entries: tuple[Entry, ...] = ()
    # None stands for this section itself.
    _presented: dict[Presentation, "Section | None"] = attrs.field(factory=dict, init=False)

    def presented(self, presentation: Presentation) -> "Section":
        if presentation not in self._presented:
            tools = presentation.of(self.entries)
            is_same = tools == self.entries
            self._presented[presentation] = None if is_same else Section(self.kind, tools)
        return self._presented[presentation] or self

    @cached_property
    def routes(self) -> Mapping[str, Entry]:
        return {entry.exposed: entry for entry in self.entries}

    @cached_property
    def renamed(self) -> tuple[Entry, ...]:
        return tuple(entry for entry in self.entries if entry.former)

    @cached_property
    def apps(self) -> frozenset[str]:
        return frozenset(entry.app for entry in self.entries if entry.app)

    @cached_property
    def has_apps(self) -> bool:
        return bool(self.apps) or self.presented(Presentation(tasks=True)) is not self

    @cached_property
    def asking_to_be_loaded(self) -> frozenset[str]:
        return frozenset(tool.exposed for tool in self.entries if _asks_to_be_loaded(tool))

    @cached_property
    def unportable(self) -> tuple[Entry, ...]:
        return tuple(tool for tool in self.entries if tool.unportable)

    def encoded(self, era: Era) -> bytes:
        """Return the entries as the items of a JSON array, without its brackets."""
        return self._for_modern if era is Era.MODERN else self._for_legacy

    @cached_property
    def _for_modern(self) -> bytes:
        return encode_items(self.kind, self.entries, Era.MODERN)

    @cached_property
    def _for_legacy(self) -> bytes:
        if all(entry.legacy_body is entry.body for entry in self.entries):
            return self._for_modern
        return encode_items(self.kind, self.entries, Era.LEGACY)


def encode_items(kind: Kind, entries: Iterable[Entry], era: Era) -> bytes:
    key, items = kind.key.encode(), []
    for entry in entries:
        rest = (entry.body if era is Era.MODERN else entry.legacy_body)[1:]
        comma = b"" if rest == b"}" else b","
        items.append(b'{"%b":%b%b%b' % (key, msgspec.json.encode(entry.exposed), comma, rest))
    return b",".join(items)


def _asks_to_be_loaded(tool: Entry) -> bool:
    if ALWAYS_LOAD.encode() not in tool.body:
        return False
    meta = members(msgspec.json.decode(tool.body, type=Fields), "_meta")
    return bool(read(meta, ALWAYS_LOAD, bool))

"""The catalog at one moment. What is derived from it is worked out once, on first use."""

from collections.abc import Iterable, Mapping
from functools import cached_property

import attrs
import msgspec
from msgspec import Raw

from actors.connection import Greeting
from transports.protocol import Era

from .entries import Entry
from .kinds import Kind
from .sources import Source
from .vetting import truncate


@attrs.frozen
class Shelf:
    """One server's list of one kind."""

    source: Source
    entries: tuple[Entry, ...]
    # False once the link that gave it has closed. Its names stay, so that a call can reconnect.
    fresh: bool = True


class Listing:
    """All the servers' lists of one kind. Where two want one name, config order decides."""

    def __init__(self, kind: Kind, shelves: Mapping[str, Shelf]) -> None:
        self.kind = kind
        self.shelves = shelves
        self._encoded: dict[Era, Raw] = {}

    @cached_property
    def routes(self) -> Mapping[str, Entry]:
        routes: dict[str, Entry] = {}
        for shelf in self.shelves.values():
            for entry in shelf.entries:
                clashes = 0
                while entry.exposed in routes:
                    clashes += 1
                    exposed = shelf.source.expose(self.kind, entry.original, clashes)
                    entry = attrs.evolve(entry, exposed=exposed)
                routes[entry.exposed] = entry
        return routes

    @cached_property
    def by_server(self) -> Mapping[str, tuple[Entry, ...]]:
        grouped: dict[str, list[Entry]] = {}
        for entry in self.routes.values():
            grouped.setdefault(entry.server, []).append(entry)
        return {server: tuple(entries) for server, entries in grouped.items()}

    def encoded(self, era: Era) -> Raw:
        if era not in self._encoded:
            self._encoded[era] = encode_entries(self.kind, self.routes.values(), era)
        return self._encoded[era]


def encode_entries(kind: Kind, entries: Iterable[Entry], era: Era) -> Raw:
    key, items = kind.key.encode(), []
    for entry in entries:
        rest = (entry.body if era is Era.MODERN else entry.legacy_body)[1:]
        comma = b"" if rest == b"}" else b","
        items.append(b'{"%b":%b%b%b' % (key, msgspec.json.encode(entry.exposed), comma, rest))
    return Raw(b"[%b]" % b",".join(items))


@attrs.frozen
class Snapshot:
    listings: Mapping[Kind, Listing]
    greetings: Mapping[str, Greeting]  # The latest of each server that has ever connected.

    @cached_property
    def instructions(self) -> str | None:
        sections = [
            f"## {server}\n\n{truncate(greeting.instructions)}"
            for server, greeting in self.greetings.items()
            if greeting.instructions.strip()
        ]
        return "\n\n".join(sections) or None

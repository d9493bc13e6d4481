"""A listing: all the servers' lists of one kind, merged under distinct names."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

import attrs
import msgspec
from msgspec import Raw

from transports.jsonrpc import Fields, members, read
from transports.protocol import ALWAYS_LOAD, Era

from . import uris
from .entries import Entry
from .kinds import Kind
from .records import ServerRecord
from .servers import CatalogServer


@attrs.frozen(eq=False)
class Listing:
    """Where two servers want one name, the first in the config gets it.

    The merge is done on first use, so that a thousand servers connecting do not cost a thousand
    merges. It depends only on the frozen records, and so is the same whoever does it.
    """

    kind: Kind
    _records: Mapping[str, ServerRecord]
    _keep: Callable[[CatalogServer, Entry], bool] | None = None

    def filtered(self, keep: Callable[[CatalogServer, Entry], bool]) -> "Listing":
        """Leave out some entries. The others keep the names that they have here."""
        return Listing(self.kind, self._records, keep)

    @cached_property
    def routes(self) -> Mapping[str, Entry]:
        """The entries, by the name that clients use."""
        routes: dict[str, Entry] = {}
        apps: dict[str, str] = {}
        for record in self._records.values():
            for entry in record.lists[self.kind].entries:
                if entry.app and apps.setdefault(entry.app, entry.server) != entry.server:
                    entry = _with_app(entry, entry.app, uris.alias(record.server.slug, entry.app))
                clashes = 0
                while entry.exposed in routes:
                    clashes += 1
                    exposed = record.server.expose(self.kind, entry.original, clashes)
                    entry = attrs.evolve(entry, exposed=exposed)
                routes[entry.exposed] = entry
        if keep := self._keep:
            return {name: each for name, each in routes.items() if keep(self._server(each), each)}
        return routes

    @cached_property
    def by_server(self) -> Mapping[str, tuple[Entry, ...]]:
        grouped: dict[str, list[Entry]] = {}
        for entry in self.routes.values():
            grouped.setdefault(entry.server, []).append(entry)
        return {server: tuple(entries) for server, entries in grouped.items()}

    @cached_property
    def always_loaded(self) -> tuple[Entry, ...]:
        """The tools that are listed even in search mode."""
        return tuple(
            tool
            for tool in self.routes.values()
            if _asks_to_be_loaded(tool) or self._server(tool).always_loads(tool.original)
        )

    def encoded(self, era: Era) -> Raw:
        return self._for_modern if era is Era.MODERN else self._for_legacy

    @cached_property
    def _for_modern(self) -> Raw:
        return encode_entries(self.kind, self.routes.values(), Era.MODERN)

    @cached_property
    def _for_legacy(self) -> Raw:
        return encode_entries(self.kind, self.routes.values(), Era.LEGACY)

    def _server(self, entry: Entry) -> CatalogServer:
        return self._records[entry.server].server


def encode_entries(kind: Kind, entries: Iterable[Entry], era: Era) -> Raw:
    key, items = kind.key.encode(), []
    for entry in entries:
        rest = (entry.body if era is Era.MODERN else entry.legacy_body)[1:]
        comma = b"" if rest == b"}" else b","
        items.append(b'{"%b":%b%b%b' % (key, msgspec.json.encode(entry.exposed), comma, rest))
    return Raw(b"[%b]" % b",".join(items))


def _asks_to_be_loaded(tool: Entry) -> bool:
    if ALWAYS_LOAD.encode() not in tool.body:
        return False
    meta = members(msgspec.json.decode(tool.body, type=Fields), "_meta")
    return bool(read(meta, ALWAYS_LOAD, bool))


def _with_app(entry: Entry, old: str, new: str) -> Entry:
    texts = msgspec.json.encode(old), msgspec.json.encode(new)
    return attrs.evolve(
        entry,
        app=new,
        body=entry.body.replace(*texts),
        legacy_body=entry.legacy_body.replace(*texts),
    )

"""The catalog at one moment. What is derived from it is worked out once, on first use."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import attrs
import msgspec
from msgspec import Raw

from actors.connection import ServerInfo
from actors.wildcard import Wildcard
from transports.protocol import Era

from . import uris
from .entries import Entry
from .kinds import Kind
from .servers import CatalogServer
from .validation import truncate

if TYPE_CHECKING:
    from .search import SearchIndex


@attrs.frozen
class ServerList:
    """One server's list of one kind."""

    source: CatalogServer
    entries: tuple[Entry, ...]
    # False once the link that gave it has closed. Its names stay, so that a call can reconnect.
    fresh: bool = True


class Listing:
    """All the servers' lists of one kind. Where two want one name, config order decides."""

    def __init__(
        self,
        kind: Kind,
        lists: Mapping[str, ServerList],
        keep: Callable[[CatalogServer, Entry], bool] | None = None,
    ) -> None:
        self.kind = kind
        self._keep = keep
        self.lists = lists
        self._encoded: dict[Era, Raw] = {}
        self.index: SearchIndex | None = None  # Built by the first search.

    @cached_property
    def routes(self) -> Mapping[str, Entry]:
        routes: dict[str, Entry] = {}
        apps: dict[str, str] = {}
        for server_list in self.lists.values():
            for entry in server_list.entries:
                if entry.app and apps.setdefault(entry.app, entry.server) != entry.server:
                    entry = _with_app(
                        entry, entry.app, uris.alias(server_list.source.slug, entry.app)
                    )
                clashes = 0
                while entry.exposed in routes:
                    clashes += 1
                    exposed = server_list.source.expose(self.kind, entry.original, clashes)
                    entry = attrs.evolve(entry, exposed=exposed)
                routes[entry.exposed] = entry
        if keep := self._keep:
            return {k: e for k, e in routes.items() if keep(self.lists[e.server].source, e)}
        return routes

    @cached_property
    def by_server(self) -> Mapping[str, tuple[Entry, ...]]:
        grouped: dict[str, list[Entry]] = {}
        for entry in self.routes.values():
            grouped.setdefault(entry.server, []).append(entry)
        return {server: tuple(entries) for server, entries in grouped.items()}

    @cached_property
    def always_loaded(self) -> list[Entry]:
        return [e for e in self.routes.values() if self.lists[e.server].source.always_loads(e)]

    def encoded(self, era: Era) -> Raw:
        if era not in self._encoded:
            self._encoded[era] = encode_entries(self.kind, self.routes.values(), era)
        return self._encoded[era]


def _with_app(entry: Entry, old: str, new: str) -> Entry:
    texts = msgspec.json.encode(old), msgspec.json.encode(new)
    return attrs.evolve(
        entry,
        app=new,
        body=entry.body.replace(*texts),
        legacy_body=entry.legacy_body.replace(*texts),
    )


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
    server_infos: Mapping[str, ServerInfo]  # The latest of each server that has ever connected.

    @cached_property
    def instructions(self) -> str | None:
        sections = [
            f"## {server}\n\n{truncate(server_info.instructions)}"
            for server, server_info in self.server_infos.items()
            if server_info.instructions.strip()
        ]
        return "\n\n".join(sections) or None

    def lister(self, uri: str) -> str | None:
        """The server that lists this very URI, as a resource or as a tool's app."""
        if entry := self.listings[Kind.RESOURCES].routes.get(uri):
            return entry.server
        return self._apps.get(uri) if uri.startswith("ui:") else None

    def templater(self, uri: str) -> str | None:
        """The server with the closest template for this URI."""
        return next((server for each, server in self._templates if each.matches(uri)), None)

    def likely_holder(self, uri: str) -> str | None:
        """The only server that has resources at all, or any under this scheme."""
        servers = {name for name, each in self.server_infos.items() if each.offers("resources")}
        if len(servers) > 1:
            servers = self._schemes.get(uri.partition(":")[0], set())
        return next(iter(servers)) if len(servers) == 1 else None

    @cached_property
    def _apps(self) -> Mapping[str, str]:
        tools = self.listings[Kind.TOOLS].routes.values()
        return {tool.app: tool.server for tool in tools if tool.app}

    @cached_property
    def _templates(self) -> list[tuple[Wildcard, str]]:
        routes = self.listings[Kind.TEMPLATES].routes
        parsed = [(uris.template(text), entry.server) for text, entry in routes.items()]
        return sorted(parsed, key=lambda pair: -sum(map(len, pair[0].literals)))

    @cached_property
    def _schemes(self) -> Mapping[str, set[str]]:
        schemes: dict[str, set[str]] = {}
        for kind in Kind.RESOURCES, Kind.TEMPLATES:
            for entry in self.listings[kind].routes.values():
                schemes.setdefault(entry.original.partition(":")[0], set()).add(entry.server)
        return schemes

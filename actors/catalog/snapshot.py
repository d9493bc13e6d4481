"""The snapshot: the whole catalog at one moment, as the catalog actor publishes it."""

from collections.abc import Mapping
from functools import cached_property

import attrs

from actors.connection import ServerInfo
from actors.wildcard import Wildcard

from . import uris
from .kinds import Kind
from .listing import Listing
from .records import ServerRecord
from .validation import truncate


@attrs.frozen(eq=False)
class Snapshot:
    records: Mapping[str, ServerRecord]  # By server's name, in the order of the config.
    listings: Mapping[Kind, Listing]

    # What is still on its way. Servers connect in order, so a search from the end stops soonest.

    def all_introduced(self) -> bool:
        """Whether each server has connected or failed, or is known from an earlier run."""
        return all(each.cached or not each.first_connect for each in self._last_first)

    def is_listable(self, kind: Kind) -> bool:
        """Whether there is something to show for each server, if only from an earlier run."""
        return all(each.cached or not each.lists[kind].awaited for each in self._last_first)

    def is_listed(self, kind: Kind, server: str | None = None) -> bool:
        """Whether no list of this kind is on its way, from that server or from any."""
        if server is None:
            return not any(each.lists[kind].awaited for each in self._last_first)
        return server not in self.records or not self.records[server].lists[kind].awaited

    def has_listed_tool(self, name: str) -> bool:
        """Whether the tool is listed, or waiting longer would not change that."""
        return self.is_listed(Kind.TOOLS) or name in self.listings[Kind.TOOLS].routes

    # Which server a name or a URI belongs to.

    def server_with_prefix_of(self, name: str) -> str | None:
        """Return the one server that a tool or prompt of this name would belong to."""
        prefixes = ((server, record.server.prefix) for server, record in self.records.items())
        found = [server for server, prefix in prefixes if prefix and name.startswith(prefix)]
        return found[0] if len(found) == 1 else None

    def server_with_slug(self, slug: str) -> str | None:
        return self._by_slug.get(slug)

    def server_listing(self, uri: str) -> str | None:
        """Return the server that lists this very URI, as a resource or as a tool's app."""
        if entry := self.listings[Kind.RESOURCES].routes.get(uri):
            return entry.server
        return self._apps.get(uri) if uri.startswith("ui:") else None

    def server_with_template_for(self, uri: str) -> str | None:
        """Return the server whose template fits this URI most closely."""
        return next((server for each, server in self._templates if each.matches(uri)), None)

    def likely_server_for(self, uri: str) -> str | None:
        """Return the only server that has resources at all, or any under this scheme."""
        servers = {name for name, each in self._server_infos.items() if each.offers("resources")}
        if len(servers) > 1:
            servers = self._schemes.get(uri.partition(":")[0], set())
        return next(iter(servers)) if len(servers) == 1 else None

    @cached_property
    def instructions(self) -> str | None:
        sections = [
            f"## {server}\n\n{truncate(info.instructions)}"
            for server, info in self._server_infos.items()
            if info.instructions.strip()
        ]
        return "\n\n".join(sections) or None

    @cached_property
    def via(self) -> list[str]:
        return sorted({each for record in self.records.values() for each in record.via})

    @cached_property
    def _last_first(self) -> list[ServerRecord]:
        return list(self.records.values())[::-1]

    @cached_property
    def _server_infos(self) -> Mapping[str, ServerInfo]:
        return {name: each.server_info for name, each in self.records.items() if each.server_info}

    @cached_property
    def _by_slug(self) -> Mapping[str, str]:
        return {record.server.slug: name for name, record in self.records.items()}

    @cached_property
    def _apps(self) -> Mapping[str, str]:
        sections = self.listings[Kind.TOOLS].sections
        return {app: server for server, section in sections.items() for app in section.apps}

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

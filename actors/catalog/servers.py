"""Each server's place in the catalog: its prefix, and which of its tools are wanted."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TYPE_CHECKING

import attrs
import msgspec

from actors.connection import ServerSpec
from transports.jsonrpc import Fields, members, read
from transports.protocol import ALWAYS_LOAD

from . import names, uris
from .kinds import Kind

if TYPE_CHECKING:
    from .entries import Entry


@attrs.frozen
class CatalogServer:
    """A server, and how its names are made."""

    spec: ServerSpec
    slug: str
    max_name_length: int

    @cached_property
    def prefix(self) -> str:
        return names.prefix(self.slug, self.spec.prefix)

    def expose(self, kind: Kind, original: str, clashes: int = 0) -> str:
        if kind.key == "name":
            return names.expose(
                self.spec.name, self.prefix, original, self.max_name_length, clashes=clashes
            )
        return (
            uris.alias(self.slug, self.expose(kind, original, clashes - 1)) if clashes else original
        )

    def wants(self, tool: str) -> bool:
        included = self.spec.include_tools
        return (included is None or _matches(tool, included)) and not _matches(
            tool, self.spec.exclude_tools
        )

    def always_loads(self, tool: "Entry") -> bool:
        if ALWAYS_LOAD.encode() in tool.body:
            meta = members(msgspec.json.decode(tool.body, type=Fields), "_meta")
            if read(meta, ALWAYS_LOAD, bool):
                return True
        return _matches(tool.original, self.spec.always_load)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def catalog_servers(specs: Sequence[ServerSpec], max_name_length: int) -> dict[str, CatalogServer]:
    slugs = names.slugs([spec.name for spec in specs])
    return {spec.name: CatalogServer(spec, slugs[spec.name], max_name_length) for spec in specs}


def owner_by_prefix(sources: Mapping[str, CatalogServer], name: str) -> str | None:
    """The one server that a tool or prompt of this name would belong to, if that shows."""
    owners = [
        server
        for server, source in sources.items()
        if source.prefix and name.startswith(source.prefix)
    ]
    return owners[0] if len(owners) == 1 else None

"""A server as the catalog sees it: its prefix, and which of its tools are wanted."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property

import attrs

from actors.connection import ServerSpec

from . import names, uris
from .kinds import Kind


@attrs.frozen
class CatalogServer:
    """A server's spec, and how the names of its entries are made."""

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

    def always_loads(self, tool: str) -> bool:
        return _matches(tool, self.spec.always_load)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def catalog_servers(specs: Sequence[ServerSpec], max_name_length: int) -> dict[str, CatalogServer]:
    slugs = names.slugs([spec.name for spec in specs])
    return {spec.name: CatalogServer(spec, slugs[spec.name], max_name_length) for spec in specs}

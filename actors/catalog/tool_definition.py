"""A tool's definition, parsed. Serving needs none of this, so few are kept."""

from collections.abc import Mapping
from typing import Any, Final

import attrs
import msgspec

from .entries import Entry


@attrs.frozen
class ToolDefinition:
    name: str
    server: str
    description: str
    input_schema: Mapping[str, Any]
    extras: Mapping[str, Any]  # Every other member of the definition.

    @property
    def definition(self) -> dict[str, Any]:
        core = {
            "name": self.name,
            "description": self.description,
            "inputSchema": self.input_schema,
        }
        return core | dict(self.extras)


TEMPLATE: Final = ToolDefinition(name="", server="", description="", input_schema={}, extras={})


def parse_tools(entries: tuple[Entry, ...]) -> tuple[ToolDefinition, ...]:
    return tuple(map(_parse, entries))


def _parse(entry: Entry) -> ToolDefinition:
    definition = msgspec.json.decode(entry.body)
    return attrs.evolve(
        TEMPLATE,
        name=entry.exposed,
        server=entry.server,
        description=definition.pop("description", TEMPLATE.description),
        input_schema=definition.pop("inputSchema"),
        extras=definition,
    )

"""The names of servers, of tools and of a tool's arguments, for a shell's completion."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from actors.catalog import disk_cache, names
from actors.catalog.schemas.keywords import children
from actors.catalog.schemas.references import ResolvedSchema, applied_with
from actors.permissions.syntax import BUILTIN_TOOLS
from runtime.config import Config, dialects
from runtime.config.converter import structure
from runtime.config.files import read_table
from runtime.config.model import OverrideConfig

from .servers import snapshot_file


def names_among(
    servers: Iterable[str], bodies: Mapping[str, bytes], kind: str, tool: str
) -> list[str]:
    """`bodies` has the definition of each tool."""
    if kind != "arguments":
        return sorted(servers if kind == "servers" else bodies)
    schema = ResolvedSchema(msgspec.json.decode(bodies.get(tool, b"{}")).get("inputSchema", {}))
    parts = applied_with([schema.root], "allOf", "anyOf", "oneOf")
    return sorted({name for part in parts for (_, name), _ in children(part, ["properties"])})


def stored_names(path: Path, kind: str, tool: str) -> list[str]:
    """Reads the config and the snapshots. Nothing is expanded, since that may need the keyring."""
    config = structure(dialects.translate(read_table(path), path, os.environ).table, Config)
    if isinstance(config, list):
        return []
    if kind == "toolsets":
        return sorted(config.toolsets)
    bodies = dict.fromkeys(BUILTIN_TOOLS if config.builtin else (), b"{}")
    fixed: dict[str, Iterable[str]] = {}
    for server, slug in names.slugs(config.servers).items():
        if kind != "servers" and not (entry := config.servers[server]).disabled:
            prefix, length = names.prefix(slug, entry.prefix), config.endpoint.max_name_length
            for original, body in disk_cache.peek_at_tools(snapshot_file(server, path)).items():
                override = entry.overrides.get(original, OverrideConfig())
                name = names.expose(server, prefix, override.name or original, length)
                bodies.setdefault(name, body)
                fixed.setdefault(name, override.arguments)
    found = names_among(config.servers, bodies, kind, tool)
    return [each for each in found if kind != "arguments" or each not in fixed.get(tool, ())]

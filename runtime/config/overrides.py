"""Validation and expansion of `[servers.NAME.overrides.TOOL]`."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Final, NamedTuple

import attrs
import msgspec

from actors.catalog import names
from actors.overrides import FixedArgument
from actors.permissions import Decision
from actors.permissions.selection import parse_selector
from actors.scrubbing import REDACTED
from actors.wildcard import Wildcard

from .expansion import Expander, has_reference
from .model import Config, OverrideConfig, ServerConfig
from .permissions import rules_of
from .secrets import is_literal_key

_NAME: Final = re.compile(r"[A-Za-z0-9_-]{1,128}")
_encode: Final = msgspec.json.Encoder(decimal_format="number").encode


class _Renamed(NamedTuple):
    name: str  # The original, in full.
    selected_by: list[str]


def mistakes_in(server: ServerConfig) -> Iterator[str]:
    for tool, override in server.overrides.items():
        if override.name is not None and not _NAME.fullmatch(override.name):
            yield (
                f"the new name of `{tool}` is not valid; write up to 128 letters, digits, "
                "`_` and `-`, without the server's prefix"
            )


def warnings_about(config: Config) -> Iterator[str]:
    """Yields what can be known of names before any server has listed."""
    length, given = config.endpoint.max_name_length, dict[str, str]()
    renamed: dict[str, _Renamed] = {}  # By each spelling of the new name, in lower case.
    for name, slug in names.slugs(config.servers).items():
        server = config.servers[name]
        prefix = names.prefix(slug, server.prefix)
        for tool, override in server.overrides.items():
            where, wanted = f"servers.{name}.overrides.{tool}", f"{prefix}{override.name}"
            if not server.disabled and server.prefix is None:
                yield from _needless_prefixes(where, tool, override, prefix)
            if server.disabled or override.name in (None, tool):
                continue
            if wanted in names.OWN_TOOLS:
                yield f"{where}: {wanted} is a tool of the runtime's own; choose another name"
            elif given.setdefault(wanted, where) != where:
                yield f"{where}: its name clashes with that of {given[wanted]}; choose another"
            if len(wanted) > length:
                yield f"{where}: {wanted} is over `endpoint.max_name_length`, and is shortened"
            if override.name not in server.overrides:
                starts = prefix, f"mcp__{name}__", f"mcp__{slug}__"
                old = [f"mcp__{name}", f"mcp__{slug}", *(start + tool for start in starts)]
                new = [f"{start}{override.name}".lower() for start in starts]
                if tool.lower() != str(override.name).lower():
                    renamed |= dict.fromkeys(new, _Renamed(f"mcp__{slug}__{tool}", old))
    if renamed:
        yield from _new_names_in_lists(config, renamed)


def _needless_prefixes(
    where: str, tool: str, override: OverrideConfig, prefix: str
) -> Iterator[str]:
    """People copy names as they are listed. A shorter `prefix` may well start a tool's own name."""
    if (bare := tool.removeprefix(prefix)) != tool:
        yield f"{where}: the key is the server's own name for the tool; write `{bare}`"
    if override.name and (bare := override.name.removeprefix(prefix)) != override.name:
        yield f"{where}.name: the prefix is added to it; write `{bare}`"


def _new_names_in_lists(config: Config, renamed: Mapping[str, _Renamed]) -> Iterator[str]:
    """`allow` and a toolset's `tools` go by original names alone."""
    for rule in rules_of(config.permissions):
        if rule.decision is Decision.ALLOW and (tool := renamed.get(rule.tool.lower())):
            yield f"permissions.allow: `{rule.tool}` is a new name; write `{tool.name}` there"
    for name, toolset in config.toolsets.items():
        where = f"toolsets.{name}.tools"
        items = {text: Wildcard.of(parse_selector(text)) for text in toolset.tools or ()}
        for text, pattern in items.items():
            if "*" not in text:
                if tool := renamed.get(parse_selector(text)):
                    yield f"{where}: `{text}` is a new name; write `{tool.name}` there"
                continue
            for full, old in dict(renamed[new] for new in filter(pattern.matches, renamed)).items():
                if not any(item.matches(each.lower()) for item in items.values() for each in old):
                    yield f"{where}: `{text}` matches only the new name of `{full}`; add that"


def expanded(override: OverrideConfig, expand: Expander) -> OverrideConfig:
    """Returns the override with `fixed` filled in. Raises Unresolved."""

    def filled(name: str, value: Any, *, is_shown: bool) -> Any:
        if isinstance(value, Mapping):
            return {key: filled(key, each, is_shown=is_shown) for key, each in value.items()}
        if isinstance(value, list):
            return [filled(name, each, is_shown=is_shown) for each in value]
        if not isinstance(value, str):
            return value
        if is_shown and (has_reference(value) or is_literal_key(name, value)):
            return REDACTED
        return expand.text(value)

    fixed = {
        name: FixedArgument(
            value=_encode(filled(name, value, is_shown=False)),
            shown=_encode(filled(name, value, is_shown=True)),
        )
        for name, value in override.arguments.items()
    }
    return attrs.evolve(override, fixed=fixed)

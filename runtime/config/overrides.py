"""Validation and expansion of `[servers.NAME.overrides.TOOL]`."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Final

import attrs
import msgspec

from actors.catalog import names
from actors.overrides import FixedArgument
from actors.permissions import Decision
from actors.scrubbing import REDACTED

from .expansion import Expander, has_reference
from .model import Config, OverrideConfig, ServerConfig
from .permissions import rules_of
from .secrets import is_literal_key

_NAME: Final = re.compile(r"[A-Za-z0-9_-]{1,128}")
_encode: Final = msgspec.json.Encoder(decimal_format="number").encode


def mistakes_in(server: ServerConfig) -> Iterator[str]:
    for tool, override in server.overrides.items():
        if override.name is not None and not _NAME.fullmatch(override.name):
            yield (
                f"the new name of `{tool}` is not valid; write up to 128 letters, digits, "
                "`_` and `-`, without the server's prefix"
            )


def warnings_about(config: Config) -> Iterator[str]:
    """Yields what can be known of new names before any server has listed."""
    rules = rules_of(config.permissions)
    lists = {rule.tool: "permissions.allow" for rule in rules if rule.decision is Decision.ALLOW}
    for name, toolset in config.toolsets.items():
        lists |= dict.fromkeys(toolset.tools or (), f"toolsets.{name}.tools")
    length, given = config.endpoint.max_name_length, dict[str, str]()
    for name, slug in names.slugs(config.servers).items():
        server = config.servers[name]
        prefix = names.prefix(slug, server.prefix)
        for tool, override in server.overrides.items():
            if server.disabled or override.name in (None, tool):
                continue
            where, wanted = f"servers.{name}.overrides.{tool}", f"{prefix}{override.name}"
            if wanted in names.OWN_TOOLS:
                yield f"{where}: {wanted} is a tool of the runtime's own; choose another name"
            elif given.setdefault(wanted, where) != where:
                yield f"{where}: its name clashes with that of {given[wanted]}; choose another"
            if len(wanted) > length:
                yield f"{where}: {wanted} is over `endpoint.max_name_length`, and is shortened"
            if wanted in lists and override.name not in server.overrides:
                yield f"{lists[wanted]}: `{wanted}` is a new name; write `{prefix}{tool}` there"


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

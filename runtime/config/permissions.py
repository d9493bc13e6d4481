"""Validation of the permission sections: `[permissions]`, `[builtin]` and `[channels]`."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TypeAlias, get_args

from actors.approvals.settings import ApproverKind
from actors.catalog.names import safe, slugs
from actors.permissions import BUILTIN, Decision, Rule, parse_rule
from actors.permissions.paths import PathPattern
from actors.permissions.syntax import BUILTIN_TOOLS
from actors.permissions.system import rule_pattern

from .files import base_folder
from .mistakes import closest
from .model import ClientConfig, Config, PermissionsConfig, ToolsetConfig

_RuleSection: TypeAlias = PermissionsConfig | ClientConfig | ToolsetConfig

_ANY_SERVER = re.compile(r"(?:mcp__)?(?:(?!__).)*\*")


def rules_of(section: _RuleSection) -> tuple[Rule, ...]:
    return tuple(parse_rule(text, decision) for _, text, decision in _rule_texts(section))


def _rule_texts(section: _RuleSection) -> Iterator[tuple[str, str, Decision]]:
    for decision in Decision:
        for index, text in enumerate(getattr(section, key := decision.name.lower(), ())):
            yield f"{key}[{index}]", text, decision


def _sections(config: Config) -> dict[str, _RuleSection]:
    clients = {f"clients.{name}": each for name, each in config.clients.items()}
    toolsets = {f"toolsets.{name}": each for name, each in config.toolsets.items()}
    return {"permissions": config.permissions, **clients, **toolsets}


def mistakes_in(config: Config) -> Iterator[str]:
    for name, section in _sections(config).items():
        for key, text, decision in _rule_texts(section):
            try:
                parse_rule(text, decision)
            except ValueError as error:
                yield f"{name}.{key}: `{text[:200]}` is not a rule: {error}"
    if not config.builtin:
        return
    if BUILTIN in config.servers:
        yield f"servers.{BUILTIN}: [builtin] has this name; choose another"
    for key in "include_tools", "exclude_tools":
        for tool in getattr(config.builtin, key) or ():
            if tool not in BUILTIN_TOOLS and "*" not in tool:
                yield f"builtin.{key}: `{tool}` is none of {', '.join(BUILTIN_TOOLS)}"


def mistakes_in_tools(tools: Iterable[str], why_no_scope: str) -> Iterator[str]:
    """Checks the `tools` of a rate limit or a hook, which are rules with no parentheses."""
    for index, text in enumerate(tools):
        unusable = f"tools[{index}]: `{text[:200]}` cannot be used"
        try:
            if parse_rule(text, Decision.DENY).scope:
                yield f"{unusable}: {why_no_scope}; remove the parentheses"
        except ValueError as error:
            yield f"{unusable}: {error}"


def names_server(tool: str, name: str, slug: str, prefix: str | None) -> bool:
    """Tells whether the tool in a rule is this server, or one of its tools."""
    starts = [f"mcp__{name}__", f"mcp__{slug}__"]
    return f"{tool}__".lower().startswith(tuple(map(str.lower, starts))) or (
        prefix is not None and tool.lower().startswith(safe(prefix).lower())
    )


def unknown_tools(rules: Iterable[Rule], config: Config) -> Iterator[str]:
    """Yields a warning for each rule that can match no tool of any configured server."""
    names = {f"mcp__{each}".lower() for pair in slugs(config.servers).items() for each in pair}
    prefixes = tuple(
        safe(s.prefix).lower() for s in config.servers.values() if s.prefix is not None
    )
    for rule in rules:
        tool = rule.tool.lower()
        owners = {tool, *(tool[: found.start()] for found in re.finditer("(?=__)", tool))}
        is_known = rule.tool in BUILTIN_TOOLS or owners & names or tool.startswith(prefixes)
        if not (is_known or _ANY_SERVER.match(tool)):
            guess = closest(rule.tool, [*names, *BUILTIN_TOOLS])
            hint = f"did you mean `{guess}`?" if guess else "write it as mcp__server__tool"
            yield f"`{rule.text}` names no configured server; {hint}"


def warnings_about(config: Config) -> Iterator[str]:
    """Yields warnings about valid settings that do nothing, such as a deny rule with a typo."""
    for name, section in _sections(config).items():
        if rules := rules_of(section):
            yield from (f"{name}: {each}" for each in unknown_tools(rules, config))
        for rule in rules:
            if rule.tool in BUILTIN_TOOLS and _is_meant_as_absolute(rule, config):
                yield f"{name}: `{rule.text}` starts at the config's folder; // is absolute"
    for name, server in config.servers.items():
        if server.plugin in config.channels.allow and server.protocol == "modern":
            yield f'servers.{name}: a channel needs the legacy era; remove `protocol = "modern"`'
    yield from _warnings_about_approvers(config)


def _warnings_about_approvers(config: Config) -> Iterator[str]:
    approvers, channels = config.permissions.approvers, config.channels
    if set(approvers) == set(get_args(ApproverKind)):  # As by default.
        return
    if config.cluster and set(approvers) == {"console"}:
        yield (
            "permissions.approvers: a console is asked only about its own replica's calls; "
            "open one at every replica, or add `client`"
        )
    if not approvers:
        yield (
            "permissions.approvers: it is empty, so every call that asks is refused; "
            f"list any of {', '.join(get_args(ApproverKind))}"
        )
    elif "channel" not in approvers:
        if channels.permission_relay:
            yield "permissions.approvers: add `channel`, or channels.permission_relay does nothing"
    elif not channels.permission_relay:
        yield "permissions.approvers: no channel is asked; set `channels.permission_relay = true`"
    elif not any(each.plugin in channels.allow for each in config.servers.values()):
        yield "permissions.approvers: no server is a channel; list its `plugin` in channels.allow"


def _is_meant_as_absolute(rule: Rule, config: Config) -> bool:
    if not (isinstance(pattern := rule.scope, PathPattern) and pattern.anchor == "/"):
        return False
    first = pattern.folder.partition("/")[0]
    places = [f"/{first}"]
    with suppress(ValueError):  # On Windows, `/c/a` is likely meant as a path on drive C.
        places.append(rule_pattern(f"//{first}"))
    return any(map(os.path.exists, places)) and not os.path.exists(base_folder(config.path) / first)

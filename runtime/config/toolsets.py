"""`[toolsets]`: its validation, the servers that each has, and the choice of one by name."""

from collections.abc import Iterable, Iterator, Mapping

import attrs

from actors.catalog import Entry, Listing, names
from actors.endpoint.http.paths import TOOLSET_NAME
from actors.permissions import BUILTIN
from actors.permissions.selection import ToolSelection, may_select_from, parse_selector
from actors.permissions.syntax import BUILTIN_TOOLS

from .call_hooks import hook_tools
from .mistakes import closest
from .model import Config, ToolsetConfig


def selection_of(toolset: ToolsetConfig) -> ToolSelection | None:
    if toolset.tools is None:
        return None
    return ToolSelection(frozenset(map(parse_selector, toolset.tools)))


def servers_of(toolset: ToolsetConfig, config: Config) -> frozenset[str] | None:
    """Returns those that `servers` lists, or else those that `tools` names. None means all."""
    if toolset.servers is not None:
        return frozenset(toolset.servers)
    if toolset.tools is None:
        return None
    return frozenset().union(*_servers_named(toolset, config).values())


def unknown_toolset(name: str, config: Config) -> str | None:
    """Says what is wrong with a toolset's name, if anything is."""
    if name in config.toolsets:
        return None
    if guess := closest(name, config.toolsets):
        hint = f"did you mean `{guess}`?"
    elif config.toolsets:
        hint = f"there are {', '.join(config.toolsets)}"
    else:
        hint = "the config has no [toolsets.NAME]"
    return f"no toolset is named `{name[:100]}`; {hint}"


def with_only_servers_of(name: str, config: Config) -> Config:
    """Disables the servers outside a toolset, for a process that serves nothing else."""
    wanted = servers_of(config.toolsets.get(name, ToolsetConfig(servers=())), config)
    return config if wanted is None else with_only_servers(wanted, config)


def with_only_servers(needed: Iterable[str], config: Config) -> Config:
    """Disables the others, except those of hooks, which every call may need."""
    wanted = {*needed, *(each.server for each in hook_tools(config))}
    servers = {
        key: server if key in wanted else attrs.evolve(server, disabled=True)
        for key, server in config.servers.items()
    }
    return attrs.evolve(config, servers=servers)


def mistakes_in(config: Config) -> Iterator[str]:
    for name, toolset in config.toolsets.items():
        where = f"toolsets.{name}"
        if not TOOLSET_NAME.fullmatch(name):
            yield (
                f"{where}: the name is part of a URL, so it starts with a letter or a digit, and "
                "has up to 64 of those, `_`, `.` and `-`"
            )
        for server in toolset.servers or ():
            if server not in config.server_names:
                guess = closest(server, config.server_names)
                hint = f"; did you mean `{guess}`?" if guess else ""
                yield f"{where}.servers: no server is named `{server}`{hint}"
        for index, text in enumerate(toolset.tools or ()):
            try:
                parse_selector(text)
            except ValueError as error:
                yield f"{where}.tools[{index}]: `{text[:200]}` cannot be used: {error}"
    for name, client in config.clients.items():
        if client.toolset is not None and (mistake := unknown_toolset(client.toolset, config)):
            yield f"clients.{name}.toolset: {mistake}"


def warnings_about(config: Config) -> Iterator[str]:
    for name, toolset in config.toolsets.items():
        where, listed = f"toolsets.{name}", toolset.servers
        named = _servers_named(toolset, config)
        for text, servers in named.items():
            if not servers:
                yield f"{where}.tools: `{text}` names no configured server; {_hint(text, config)}"
            elif listed is not None and servers.isdisjoint(listed):
                yield f"{where}.tools: `{text}` selects nothing, unless `servers` lists its server"
        for server in (listed or ()) if named else ():
            if not any(server in each for each in named.values()):
                yield f"{where}: `tools` selects nothing of `{server}`; {_how_to_select(server)}"
        if listed is None and (unmeant := _servers_not_spelled_out(named)):
            yield (
                f"{where}: `tools` may mean any of several servers, so the toolset has the "
                f"prompts, resources and instructions of {', '.join(sorted(unmeant))}; "
                "list those that it should have in `servers`"
            )


def unmatched_tools(toolset: ToolsetConfig, listing: Listing) -> Iterator[str]:
    """Yields the items of `tools` that select nothing in a listing."""

    def selects(selection: ToolSelection, tool: Entry) -> bool:
        if tool.server == BUILTIN and selection.has_builtin(tool.original):
            return True
        return selection.has_tool(listing.records[tool.server].server, tool.original)

    for text in toolset.tools or ():
        selection = ToolSelection(frozenset([parse_selector(text)]))
        if not any(selects(selection, tool) for tool in listing.routes.values()):
            yield text


def _servers_named(toolset: ToolsetConfig, config: Config) -> dict[str, set[str]]:
    """Returns, for each item of `tools`, the servers whose tools it could select."""
    servers = [
        (name, slug, names.prefix(slug, config.servers[name].prefix))
        for name, slug in names.slugs(config.servers).items()
    ]
    named = {}
    for text in toolset.tools or ():
        selector = parse_selector(text)
        named[text] = {each[0] for each in servers if may_select_from(selector, *each)}
        selection = ToolSelection(frozenset([selector]))
        if config.builtin and any(map(selection.has_builtin, BUILTIN_TOOLS)):
            named[text].add(BUILTIN)
    return named


def _servers_not_spelled_out(named: Mapping[str, set[str]]) -> set[str]:
    """Returns those that are in a toolset only since `*_issue`, or a bare name, may be theirs."""
    meant = (
        servers
        for text, servers in named.items()
        if len(servers) == 1 or (item := parse_selector(text)) == "*" or item.startswith("mcp__")
    )
    return set().union(*named.values()).difference(*meant)


def _hint(text: str, config: Config) -> str:
    if text.strip() in config.servers:
        return _how_to_select(text.strip())
    return "write it as mcp__server__tool"


def _how_to_select(server: str) -> str:
    if server == BUILTIN:
        return "add its tools by name, such as `Read`"
    return f"`mcp__{server}` selects all of its tools"

"""`[[call_hooks]]`: its validation, and the hooks that it gives."""

from collections.abc import Iterator
from typing import Final

from actors.catalog.names import slugs
from actors.catalog.servers import is_wanted
from actors.endpoint.settings import CallHook
from actors.permissions import Decision, NamedTool, Rule, parse_rule

from .mistakes import closest
from .model import CallHookConfig, Config, ServerConfig
from .permissions import mistakes_in_tools, unknown_tools

_MIN_TIMEOUT, _MAX_TIMEOUT = 0.001, 3600
_HOW_TO_NAME: Final = "name one tool of a server, as in mcp__server__tool"
_WHY_NO_SCOPE: Final = "a hook sees every call of a tool, and judges its arguments"


def hooks_of(config: Config) -> tuple[CallHook, ...]:
    return tuple(
        CallHook(
            name=entry.tool,
            phase=entry.when,
            target=_named_tool(entry.tool, config),
            tools=_rules(entry),
            timeout=entry.timeout,
            allows_on_error=entry.on_error == "allow",
        )
        for entry in config.call_hooks
    )


def hook_tools(config: Config) -> tuple[NamedTool, ...]:
    return tuple(dict.fromkeys(_named_tool(each.tool, config) for each in config.call_hooks))


def _rules(entry: CallHookConfig) -> tuple[Rule, ...] | None:
    return tuple(parse_rule(text, Decision.DENY) for text in entry.tools or ()) or None


def _named_tool(text: str, config: Config) -> NamedTool:
    """Its server need not be configured, since the library can remove one."""
    rest = text.removeprefix("mcp__")
    spellings = {
        each: name for name, slug in slugs(config.servers).items() for each in (slug, name)
    }
    fitting = (each for each in spellings if rest.startswith(f"{each}__"))
    server = max(fitting, key=len, default=rest.partition("__")[0])
    return NamedTool(text, spellings.get(server, server), rest[len(server) + 2 :])


def mistakes_in(config: Config) -> Iterator[str]:
    for number, entry in enumerate(config.call_hooks):
        where = f"call_hooks[{number}]"
        if problem := _problem_with_tool(entry.tool, config):
            yield f"{where}.tool: `{entry.tool[:200]}` cannot be used: {problem}"
        if not _MIN_TIMEOUT <= entry.timeout <= _MAX_TIMEOUT:
            yield f"{where}.timeout: expected from {_MIN_TIMEOUT} to {_MAX_TIMEOUT:,} seconds"
        if entry.tools == ():
            yield f"{where}.tools: this is empty; name some tools, or remove it to match all"
        for mistake in mistakes_in_tools(entry.tools or (), _WHY_NO_SCOPE):
            yield f"{where}.{mistake}"


def warnings_about(config: Config) -> Iterator[str]:
    for number, entry in enumerate(config.call_hooks):
        where = f"call_hooks[{number}]"
        for warning in unknown_tools(_rules(entry) or (), config):
            yield f"{where}.tools: {warning}"
        server = config.servers[_named_tool(entry.tool, config).server]
        if server.disabled or server.problem:
            state = "is disabled" if server.disabled else "will not start"
            effect = "passes unchecked" if entry.on_error == "allow" else "is denied"
            yield f"{where}: its server `{server.name}` {state}, so each call it matches {effect}"


def _problem_with_tool(text: str, config: Config) -> str | None:
    named = _named_tool(text, config)
    if not (text.startswith("mcp__") and named.name.strip()) or set(named.name) & set("*()"):
        return _HOW_TO_NAME
    if (server := config.servers.get(named.server)) is None:
        guess = closest(named.server, config.servers)
        hint = f"did you mean `{guess}`?" if guess else "add it under [servers], or remove the hook"
        return f"no server is named `{named.server[:100]}`; {hint}"
    # A client could choose the code that checks it, or stop that by disconnecting.
    if server.credentials == "user":
        return f'a hook serves all people alike; remove `credentials = "user"` from `{server.name}`'
    if server.isolation == "project":
        return (
            f'a hook serves all projects alike; remove `isolation = "project"` from `{server.name}`'
        )
    if _leaves_out(server, named.name):
        return (
            f"`include_tools` or `exclude_tools` of `{server.name}` leaves it out; let it in, "
            "as a hook's tool is hidden from clients anyway"
        )
    return None


def _leaves_out(server: ServerConfig, name: str) -> bool:
    original = next((tool for tool, each in server.overrides.items() if each.name == name), name)
    return not is_wanted(original, server.include_tools, server.exclude_tools)

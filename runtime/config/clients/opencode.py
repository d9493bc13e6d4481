"""opencode, versions 1 and 2, after its config's schemas and its page on permissions."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final

from actors.catalog.names import safe

from ..expansion import escaped
from ..files import Table, merged_groups
from ..mistakes import fold
from ..restrictions import ToolRule, tools_matching
from .client_file import ClientFile, Folders, Scope
from .server import ForeignServer
from .values import list_at, table_at, value_at

_NAMES: Final = "opencode.json", "opencode.jsonc"
_CALLBACK_PORT: Final = 19876
_REFERENCE = re.compile(r"\{(env|file):([^{}]+)\}")


class Opencode(ClientFile):
    client = "opencode"
    project_files = (*_NAMES, *(f".opencode/{name}" for name in _NAMES))
    overlays_entries = searches_upward = True

    @classmethod
    def user_files(cls, folders: Folders) -> Iterator[Path]:
        yield from (folders.config / "opencode" / name for name in ("config.json", *_NAMES))
        if custom := folders.environ.get("OPENCODE_CONFIG"):
            yield Path(custom)

    def is_recognizable(self) -> bool:
        if value_at(self.table, "mcpServers"):
            return False
        entries = self.entries(self.table) or {}
        return any(value_at(each, "type") in ("local", "remote") for each in entries.values())

    def has_other_settings(self) -> bool:
        return True

    def entries(self, table: Table) -> Table | None:
        if not isinstance(section := value_at(table, "mcp"), dict):
            return None
        # In version 2 these two keys are not the names of servers.
        first = {
            name: entry
            for name, entry in section.items()
            if name not in ("servers", "timeout") or isinstance(value_at(entry, "type"), str)
        }
        return merged_groups([first, {} if "servers" in first else section.get("servers", {})])

    def owns(self, key: str) -> bool:
        is_its_list = isinstance(self.table[key], list)  # `permissions`, in version 2.
        return is_its_list or fold(key) in ("server", "permission") or super().owns(key)

    def translate(self, server: ForeignServer) -> None:
        if isinstance(command := server.get("command"), list) and command:
            server.drop("command")
            server.entry = {"command": command[0], "args": command[1:]} | server.entry
        server.rename("environment", "env")
        server.rewrite(escaped, "command", "args")
        server.rewrite(self._with_our_references)
        timeout = server.take("timeout")
        if not isinstance(timeout, dict):
            timeout = {"startup": timeout, "execution": timeout}
        server.allow_slow_start(timeout.get("startup"))
        server.set_timeout("call_timeout", timeout.get("execution") or timeout.get("request"))
        if isinstance(server.get("oauth"), dict):
            server.set_oauth(scopes=server.take_oauth("scope"))
            port = server.take_oauth("callback_port") or _CALLBACK_PORT
            if server.get("oauth", "client_id"):  # It is registered with opencode's URI.
                server.set_oauth(redirect_uri=f"http://127.0.0.1:{port}/mcp/oauth/callback")

    def restrict(self, server: ForeignServer) -> None:
        user = self.layers(Scope.USER)
        both = [*user, *self.layers(Scope.PROJECT)]
        # A project may restrict one of the user's servers, but lifts no restriction of it.
        for layers in [both] if self.scope is Scope.PROJECT else [user, both]:
            server.restrictions.add_rules(_rules(layers, server), "opencode's `permission`")

    def _with_our_references(self, text: str) -> str:
        def ours(found: re.Match[str]) -> str:
            if found[1] == "env":
                return f"${{{found[2]}:-}}"
            return f"${{file:{self.path.absolute().parent / os.path.expanduser(found[2])}}}"

        # An escaped `${env:NAME}` is not one of these.
        return _REFERENCE.sub(lambda m: m[0] if text.endswith("$", 0, m.start()) else ours(m), text)


def _rules(layers: list[Table], server: ForeignServer) -> Iterator[ToolRule]:
    """Yields the rules that hold for the default agent. The last that matches decides."""
    agent = next((str(e["default_agent"]) for e in layers[::-1] if "default_agent" in e), "build")
    of_agent = [table_at(layer, key, agent) for layer in layers for key in ("agent", "agents")]
    for section in *layers, *of_agent:
        for pattern, effect in _effects(section):
            # As a wildcard `?` would widen an exception, so there it stays a letter.
            widened = pattern if effect == "allow" else pattern.replace("?", "*")
            for tool in tools_matching(widened, f"{safe(server.name)}_"):
                yield tool, effect if effect in ("allow", "ask") else "deny"


def _effects(section: Table) -> Iterator[tuple[str, Any]]:
    for pattern, enabled in table_at(section, "tools").items():
        yield pattern, "allow" if enabled is True else "deny"
    permission = value_at(section, "permission")
    given = {"*": permission} if isinstance(permission, str) else table_at(section, "permission")
    for pattern, effect in given.items():
        # A table is by the tool's input, which for a server's tool is always `*`.
        if (effect := effect.get("*") if isinstance(effect, dict) else effect) is not None:
            yield pattern, effect
    if not isinstance(value_at(section, "permissions"), dict):  # That would be our section.
        for rule in list_at(section, "permissions"):
            if value_at(rule, "resource") in (None, "*"):
                yield str(value_at(rule, "action")), value_at(rule, "effect")

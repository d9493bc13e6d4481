"""Codex, after `codex-rs/config/src/mcp_types.rs` in its source."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..files import Table
from ..restrictions import ToolRule
from .client_file import ClientFile, Scope
from .folders import Folders, from_repository, sections_for
from .hooks import apply_hooks
from .server import ForeignServer
from .values import list_at, table_at, value_at


class Codex(ClientFile):
    client = "Codex"
    setup_name = "codex"
    project_files = (".codex/config.toml",)
    overlays_entries = searches_upward = True

    @classmethod
    def user_files(cls, folders: Folders) -> Iterator[Path]:
        yield folders.named_by("CODEX_HOME", folders.home / ".codex") / "config.toml"

    def setup_keys(self) -> tuple[str, ...]:
        return ("mcp_servers",)

    def setup_defaults(self) -> Table:
        # It waits only a second for a server that is not required.
        return {"required": True, "startup_timeout_sec": 60}

    def is_recognizable(self) -> bool:
        return "mcp_servers" in map(str.lower, self.table)

    def has_other_settings(self) -> bool:
        return True

    def translate(self, server: ForeignServer) -> None:
        if self.in_place:
            server.keep_literal()
        _translate_approvals(server)
        _translate_sign_in(server, value_at(self.table, "mcp_oauth_callback_port"))
        server.rename("http_headers_helper", "headers_helper")
        if variables := list_at(server.entry, "env_vars"):
            server.drop("env_vars")
            local = [each for each in variables if value_at(each, "source") != "remote"]
            server.entry["inherit_env"] = [value_at(each, "name") or each for each in local]
        for key in "environment_id", "experimental_environment":
            if server.take(key) not in (None, "local"):
                server.restrictions.disable(f"its `{key}` says to run it on another machine")
        if server.get("startup_timeout_sec"):
            server.drop("startup_timeout_ms")
        server.drop("name", "supports_parallel_tool_calls", "startup_readiness")

    def restrict(self, server: ForeignServer) -> None:
        for user in self.layers(Scope.USER) if self.scope is Scope.PROJECT else ():
            projects = sections_for(
                table_at(user, "projects"), from_repository(self.folder)
            ).values()
            levels = [level for each in projects if (level := value_at(each, "trust_level"))]
            if levels[-1:] == ["untrusted"]:
                server.restrictions.disable("Codex is told not to trust this project")
        for path in *self.user_files(self.folders), *self.project_paths(self.folder):
            for settings in self.read(path), self.read(path.with_name("hooks.json")):
                for name in server.name, re.sub(r"\W", "_", server.name):
                    apply_hooks(server, settings, "PreToolUse", f"mcp__{name}__")
        system = self.folders.system("codex", None, ("ProgramData", "OpenAI/Codex"))
        managed = table_at(self.read(system / "managed_config.toml"), "mcp_servers")
        if server.name in managed:
            server.restrictions.add(
                self._translated(server.name, managed[server.name]).restrictions
            )
        required = self.read(path := system / "requirements.toml")
        if value_at(required, "mcp_servers") is not None:
            identity = table_at(table_at(required, "mcp_servers").get(server.name), "identity")
            if not _has_identity(server, identity):
                server.restrictions.disable(f"`mcp_servers` in {path} does not admit it")


def _has_identity(server: ForeignServer, identity: Table) -> bool:
    if url := server.get("url"):
        return _matches(identity.get("url"), url)
    if not isinstance(command := identity.get("command"), dict):
        return _matches(command, server.get("command"))
    wanted = [command.get("executable"), *list_at(command, "args")]
    given = [server.get("command"), *list_at(server.entry, "args")]
    return len(wanted) == len(given) and all(map(_matches, wanted, given))


def _matches(matcher: Any, value: Any) -> bool:
    text = str(value).replace("$${", "${")  # As it was in the file.
    match matcher:
        case str(exact) | {"match": "exact", "value": str(exact)}:
            return text == exact
        case {"match": "prefix", "value": str(prefix)}:
            return text.startswith(prefix)
        case {"match": "regex", "expression": str(expression)}:
            with suppress(re.error):
                return bool(re.fullmatch(expression, text))
    return False


def _translate_approvals(server: ForeignServer) -> None:
    modes = {"*": server.take("default_tools_approval_mode")}
    if isinstance(server.get("tools"), dict):
        tools = server.take("tools")
        modes |= {name: value_at(table_at(tools, name), "approval_mode") for name in tools}
    rules = [_rule(tool, mode) for tool, mode in modes.items() if mode is not None]
    server.restrictions.add_rules(rules, "its approval mode")


def _rule(tool: str, mode: Any) -> ToolRule:
    # `writes` asks unless a tool says that it only reads. No rule of ours can depend on that.
    return tool, "allow" if mode in ("auto", "approve") else "ask"


def _translate_sign_in(server: ForeignServer, callback_port: Any) -> None:
    redirect_uri = server.take_oauth("callback_url")
    server.set_oauth(
        scopes=server.take("scopes"),
        resource=server.take("oauth_resource"),
        redirect_uri=redirect_uri,
        callback_port=None if redirect_uri else callback_port,
    )
    if (auth := server.take("auth")) == "ema_auth":
        server.restrictions.disable("its `auth` forbids an ordinary sign-in; set up `oauth.xaa`")
    elif auth not in (None, "oauth"):
        server.notes.append("`auth` is ignored, as the runtime signs in with OAuth")

"""VS Code, after its "MCP configuration reference"."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from ..expansion import Expander
from ..files import Table, merged_groups
from .client_file import ClientFile, Scope
from .folders import Folders
from .server import ForeignServer
from .values import rewritten, table_at, value_at

# Such as those of its other editions, and of profiles.
_OTHER_PLACES = ".vscode/*", "User/mcp.json", "User/profiles/*/mcp.json"
_AUTO_APPROVAL = "chat.tools.eligibleForAutoApproval"
_INPUT = re.compile(r"\$\{input:([^{}]+)\}")
_WORKSPACE = re.compile(r"\$\{(?:workspaceRoot|cwd)\}")


class VsCode(ClientFile):
    client = "VS Code"
    setup_name = "vscode"
    project_files = ".vscode/mcp.json", ".vscode/settings.json"

    @classmethod
    def user_files(cls, folders: Folders) -> Iterator[Path]:
        yield folders.apps / "Code/User/mcp.json"
        yield folders.apps / "Code/User/settings.json"

    def setup_keys(self) -> tuple[str, ...]:
        return ("servers",)

    def setup_defaults(self) -> Table:
        return {"type": "stdio"}

    def is_recognizable(self) -> bool:
        entries = value_at(self.table, "servers")
        if not isinstance(entries, dict):
            nested = value_at(self.table, "mcp", "servers")
            # The next version of opencode has `mcp.servers` too.
            return isinstance(nested, dict) and not any(
                value_at(each, "type") in ("local", "remote") for each in nested.values()
            )
        return (
            "inputs" in self.table
            or any(map(self.path.absolute().match, _OTHER_PLACES))
            or any(value_at(each, "sandboxEnabled") is not None for each in entries.values())
        )

    def has_other_settings(self) -> bool:
        return self.path.name == "settings.json"

    def entries(self, table: Table) -> Table | None:
        groups = super().entries(table), value_at(table, "mcp", "servers")
        found = [each for each in groups if each is not None]
        return merged_groups(found) if found else None

    def translate(self, server: ForeignServer) -> None:
        is_enabled, section = server.take("sandboxEnabled"), server.take("sandbox")
        server.rewrite(self._with_our_variables)
        # VS Code's keys apply only with `sandboxEnabled`, and only to a local server.
        if not is_enabled or server.get("type") in ("http", "sse") or not server.get("command"):
            if ours := _without_vscodes_keys(section):
                server.entry["sandbox"] = rewritten(ours, self._with_our_variables)
            elif section and is_enabled is None:
                server.notes.append(
                    'its `sandbox` has no effect; add `"sandboxEnabled": true` to confine it'
                )
        else:
            server.entry["sandbox"] = self._sandbox_of(server, section)

    def restrict(self, server: ForeignServer) -> None:
        for settings in *self.layers(Scope.USER), *self.layers(Scope.PROJECT):
            if settings.get("chat.mcp.enabled") is False:
                server.restrictions.disable("`chat.mcp.enabled` is false")
            access = settings.get("chat.mcp.access")
            if access == "none" or (access == "registry" and not self._is_from_gallery(server)):
                server.restrictions.disable(f"`chat.mcp.access` is {access}")
            for name, is_eligible in table_at(settings, _AUTO_APPROVAL).items():
                owner, _, tool = name.rpartition("/")  # A bare name is any server's.
                if is_eligible is False and owner in ("", server.name):
                    server.restrictions.ask.append(tool)

    def _sandbox_of(self, server: ForeignServer, section: object) -> Table:
        from .vscode_sandbox import SandboxTranslation

        if not isinstance(section, dict | bool | None):
            raise ValueError("`sandbox` should be a table")
        return SandboxTranslation(
            server,
            own=section if isinstance(section, dict) else {},
            common=table_at(self.table, "sandbox") or table_at(self.table, "mcp", "sandbox"),
            rewrite=self._with_our_variables,
            expand=Expander(self.folders.environ, self.folder, refuses_empty=True),
            is_for_one_project=self.scope is Scope.PROJECT,
        ).as_table()

    def _with_our_variables(self, text: str) -> str:
        return _INPUT.sub(self._with_default, _WORKSPACE.sub("${workspaceFolder}", text))

    def _is_from_gallery(self, server: ForeignServer) -> bool:
        return bool(value_at(self._own_entries, server.name, "gallery"))

    @cached_property
    def _defaults(self) -> dict[str, object]:
        inputs = value_at(self.table, "inputs") or value_at(self.table, "mcp", "inputs")
        listed = inputs if isinstance(inputs, list) else []
        return {str(value_at(each, "id")): value_at(each, "default") for each in listed}

    def _with_default(self, found: re.Match[str]) -> str:
        default = self._defaults.get(found[1])
        return f"${{input:{found[1]}:-{default}}}" if isinstance(default, str) else found[0]


def _without_vscodes_keys(section: object) -> object:
    if not isinstance(section, dict):
        return section
    ours = {key: each for key, each in section.items() if key not in ("filesystem", "network")}
    return ours if section else True

"""Claude Code's plugins, after its "Plugins reference"."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Final, Self

from transports.paths import comparable

from ..expansion import escaped
from ..files import Table
from .claude_code import ClaudeCode, user_folder
from .client_file import ClientFile, Scope
from .folders import Folders, is_same_file
from .server import ForeignServer
from .values import rewritten, table_at, value_at

_MANIFEST: Final = ".claude-plugin/plugin.json"
_SERVERS: Final = ".mcp.json"
_REFERENCE = re.compile(r"\$\{(?:(CLAUDE_PLUGIN_(?:ROOT|DATA))(?::-[^{}]*)?|user_config\.(\w+))\}")


class ClaudePlugin(ClaudeCode):
    """A plugin's manifest or its `.mcp.json`. Its servers run in the project, not in the plugin."""

    client = "Claude Code plugin"
    setup_name = None
    project_files = ()

    @classmethod
    def user_files(cls, folders: Folders) -> Iterator[Path]:
        """Yields a file for each plugin that is installed for this folder. Raises ValueError."""
        for _, root in cls({}, Path(), folders, Scope.USER)._installed:
            yield root / (_MANIFEST if os.path.exists(root / _MANIFEST) else _SERVERS)

    @classmethod
    def locate(cls, table: Table, path: Path, folders: Folders) -> Self | None:
        if path.absolute().match(_MANIFEST):
            return cls(table, path, folders, Scope.USER)
        if path.name != _SERVERS:
            return None
        file = cls(table, path, folders, Scope.USER)
        with suppress(ValueError):  # A project's file does not depend on the list of plugins.
            if "@" in file._id:
                return file
        return file if _has_references(table) else None

    def is_recognizable(self) -> bool:
        # Where the variable is set, a plugin has started the runtime with a config of its own.
        return "CLAUDE_PLUGIN_ROOT" not in self.folders.environ and _has_references(self.table)

    def has_other_settings(self) -> bool:
        return self._is_manifest

    @property
    def reads_secrets(self) -> bool:
        return False

    def entries(self, table: Table) -> Table | None:
        if not self._is_manifest:
            return ClientFile.entries(self, table)
        given = value_at(table, "mcpServers") or []
        found: Table = {}
        for source in _SERVERS, *(given if isinstance(given, list) else [given]):
            try:
                found |= self._entries_of(source)
            except ValueError as error:
                self.notes.append(f"some servers are left out: {error}")
        return found

    def translate(self, server: ForeignServer) -> None:
        server.rewrite(lambda text: _REFERENCE.sub(self._value, text))
        super().translate(server)
        if server.get("command"):
            paths = {name: escaped(str(path)) for name, path in self._paths.items()}
            env = paths | table_at(server.entry, "env")
            server.drop("env")
            server.entry["env"] = env
        if "@" in self._id:
            server.entry.setdefault("plugin", self._id)

    def restrict(self, server: ForeignServer) -> None:
        self.restrict_as(f"plugin:{self._id.partition('@')[0]}:{server.name}", server)
        if not self.is_enabled():
            server.restrictions.disable(f"the plugin {self._id} is not enabled")
        if self.in_place:  # A plugin that is being written is a project too.
            project = ClaudeCode(self.table, self.path, self.folders, Scope.PROJECT, self._root)
            project.side_files = self.side_files
            project.restrict(server)

    def is_enabled(self) -> bool:
        choices = (table_at(e, "enabledPlugins").get(self._id) for e in self.settings.values())
        default = "@" not in self._id or value_at(self._manifest, "defaultEnabled") is not False
        return bool([default, *(each for each in choices if each is not None)][-1])

    @property
    def _is_manifest(self) -> bool:
        return self.path.name == "plugin.json"

    @cached_property
    def _root(self) -> Path:
        folder = Path(os.path.abspath(self.path)).parent
        return folder.parent if folder.name == ".claude-plugin" else folder

    @property
    def _manifest(self) -> Table:
        return self.read(self._root / _MANIFEST)

    @property
    def _plugins_folder(self) -> Path:
        usual = user_folder(self.folders) / "plugins"
        return self.folders.named_by("CLAUDE_CODE_PLUGIN_CACHE_DIR", usual)

    @cached_property
    def _installed(self) -> list[tuple[str, Path]]:
        """Each plugin as `name@marketplace`, with its folder. A project's own copy wins."""
        found = []
        listing = self.read(self._plugins_folder / "installed_plugins.json")
        for name, given in table_at(listing, "plugins").items():
            copies = {
                comparable(str(value_at(each, "projectPath") or "")): value_at(each, "installPath")
                for each in (given if isinstance(given, list) else [given])
            }
            if isinstance(root := copies.get(comparable(self.folder)) or copies.get(""), str):
                found.append((name, Path(root)))
        return found

    @cached_property
    def _id(self) -> str:
        installed = (name for name, root in self._installed if is_same_file(root, self._root))
        return next(installed, None) or str(value_at(self._manifest, "name") or self._root.name)

    @property
    def _paths(self) -> dict[str, Path]:
        data = self._plugins_folder / "data" / re.sub(r"[^A-Za-z0-9_-]", "-", self._id)
        return {"CLAUDE_PLUGIN_ROOT": self._root, "CLAUDE_PLUGIN_DATA": data}

    def _entries_of(self, source: object) -> Table:
        if isinstance(source, dict):
            return source
        path = self._root / str(source).replace("${CLAUDE_PLUGIN_ROOT}", ".")
        if source != _SERVERS and not (path.suffix == ".json" and os.path.exists(path)):
            raise ValueError(f"{path} is not a JSON file")
        table = self.read(path)
        return table_at(table, "mcpServers") if "mcpServers" in table else table

    def _value(self, found: re.Match[str]) -> str:
        if found[1]:
            return escaped(str(self._paths[found[1]]))
        user = self.read(user_folder(self.folders) / "settings.json")
        value = value_at(user, "pluginConfigs", self._id, "options", found[2])
        if value is None:
            value = value_at(self._manifest, "userConfig", found[2], "default")
        if value is None:  # A sensitive one is in Claude Code's keychain.
            return f"${{CLAUDE_PLUGIN_OPTION_{found[2].upper()}}}"
        return escaped(str(value).lower() if isinstance(value, bool) else str(value))


def _has_references(table: Table) -> bool:
    # The path from the top to an argument is `mcpServers`, the name, `args` and its index.
    return bool(rewritten(table, lambda text: _REFERENCE.sub("", text), depth=4) != table)

"""Collects the servers from other clients' files, without running or expanding anything."""

import os
import sys
from collections.abc import Iterator
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any

import attrs

from transports.credentials import OAuthSettings

from . import dialects, server_entries
from .converter import keys_of, structure
from .dialects import Table
from .files import read_table
from .mistakes import ConfigError, fold
from .model import ServerConfig

_APPROVAL_KEYS = "trust", "alwaysallow", "autoapprove"


@attrs.frozen
class ClientFile:
    client: str
    path: Path
    of_project: bool


@attrs.define
class Importer:
    known: dict[str, Table]
    target: Path  # The config that is being added to.
    own_urls: tuple[str, ...]
    added: dict[str, tuple[Table, ClientFile]] = attrs.field(factory=dict)
    notes: list[str] = attrs.field(factory=list)

    def import_from(self, file: ClientFile) -> None:
        def note(text: str) -> None:
            self.notes.append(f"{file.path}: {text}")

        try:
            table = read_table(file.path)
            # Marked as another client's, so that its other settings are passed over.
            servers = dialects.translate(table | {"inputs": []}, file.path, note)["servers"]
        except (ConfigError, ValueError) as error:
            return note(f"not imported: {str(error).removeprefix(f'{file.path}: ')}")
        for text in _not_imported_notes(table):
            note(text)
        for name, entry in servers.items():
            if (
                file.client == "Claude Code"
                and name in _disabled_in_claude_code()
                and isinstance(entry, dict)
            ):
                entry["disabled"] = True
            server = structure(entry, ServerConfig)
            mistakes = server if isinstance(server, list) else [*server_entries.mistakes_in(server)]
            if mistakes:
                note(f"{name}: not imported: {'; '.join(mistakes)}")
            elif remark := self._add(name, self._relocated(normalized(entry), file), file):
                note(f"{name}: {remark}")

    def _add(self, name: str, entry: Table, file: ClientFile) -> str | None:
        """Adds a server unless it is unusable or a duplicate. Returns any note for the user."""
        if not entry.keys() & {"command", "url", "factory"}:
            return "not imported: it has no command or url"
        if self._is_this_runtime(entry):
            return "not imported: it is this runtime"
        for other, known in self.known.items():
            if self._identity(known) == self._identity(entry):
                return f"a duplicate of {other}"
        free_name = name
        while free_name in self.known:
            free_name += f"-{file.client.lower().replace(' ', '-')}"
        self.known[free_name], self.added[free_name] = entry, (entry, file)
        remarks = (
            [f"another server has this name, so it is now {free_name}"] if free_name != name else []
        )
        if "${input:" in repr(entry):
            remarks.append("nothing prompts for ${input:some-id}; set the variable SOME_ID")
        return "; ".join(remarks)

    def _is_this_runtime(self, entry: Table) -> bool:
        args, folder = list(map(str, entry.get("args", ()))), Path(entry.get("cwd", "."))
        paths = {os.path.realpath(folder / os.path.expanduser(each)) for each in args}
        runs_it = "run" in args and os.path.realpath(self.target) in paths
        return runs_it or entry.get("url", "").replace("localhost", "127.0.0.1") in self.own_urls

    def _identity(self, entry: Table) -> list[object]:
        keys = "command", "args", "env", "env_file", "url", "headers", "factory"
        # A server runs in one of these folders by default, so they count as the same.
        usual = None, str(Path.cwd()), str(dialects.base_folder(self.target))
        folder = None if entry.get("cwd") in usual else entry["cwd"]
        return [folder, *(_replaced(entry.get(key), "${env:", "${") for key in keys)]

    def _relocated(self, entry: Table, file: ClientFile) -> Table:
        """Rewrites paths that were relative to the old file, so that they keep their meaning."""
        home = dialects.base_folder(file.path) if file.of_project else Path.cwd()
        if home == dialects.base_folder(self.target):
            return entry
        entry = dict(_replaced(entry, "${workspaceFolder}", str(home)))
        if file.of_project and "command" in entry:
            entry.setdefault("cwd", str(home))
        for key in "cwd", "env_file":
            if key in entry and not entry[key].startswith(("~", "$")):
                entry[key] = str(home / entry[key])
        return entry


def client_files() -> Iterator[ClientFile]:
    """Yields the other clients' files that exist. As in the clients, the project's come first."""
    home, here = Path.home(), Path.cwd()
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    apps = home / "Library/Application Support" if sys.platform == "darwin" else usual
    project_files = [
        ("Claude Code", here / ".mcp.json"),
        ("Cursor", here / ".cursor/mcp.json"),
        ("VS Code", here / ".vscode/mcp.json"),
        ("Codex", here / ".codex/config.toml"),
        ("Gemini CLI", here / ".gemini/settings.json"),
    ]
    user_files = [
        ("Claude Code", _claude_file()),
        ("Claude Desktop", apps / "Claude/claude_desktop_config.json"),
        ("Cursor", home / ".cursor/mcp.json"),
        ("VS Code", apps / "Code/User/mcp.json"),
        ("VS Code", apps / "Code/User/settings.json"),
        ("VS Code", home / ".copilot/mcp-config.json"),
        ("Codex", Path(os.environ.get("CODEX_HOME") or home / ".codex") / "config.toml"),
        ("Gemini CLI", home / ".gemini/settings.json"),
    ]
    for client, path in dict.fromkeys(project_files + user_files):
        if os.path.isfile(path):
            yield ClientFile(client, path, of_project=(client, path) not in user_files)


def _claude_file() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home()) / ".claude.json"


@cache
def _disabled_in_claude_code() -> list[object]:
    """Returns the names of the servers that Claude Code has disabled for the current folder."""
    try:
        project = read_table(_claude_file())["projects"][str(Path.cwd())]
        return [*project.get("disabledMcpServers", ()), *project.get("disabledMcpjsonServers", ())]
    except (ConfigError, LookupError, TypeError, AttributeError):
        return []


def normalized(entry: Table, kind: type = ServerConfig) -> Table:
    """Returns an entry with our spelling of each key, and with values that TOML can hold."""
    spellings = {fold(key): key for key in keys_of(kind)}
    respelled = {spellings.get(fold(key), key): _plain(value) for key, value in entry.items()}
    if isinstance(respelled.get("oauth"), dict):
        respelled["oauth"] = normalized(respelled["oauth"], OAuthSettings)
    return {k: v for k, v in respelled.items() if v not in ({}, []) or k == "include_tools"}


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_text(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_as_text, value))
    return float(value) if isinstance(value, Decimal) else value


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, Decimal) else value  # 1.10 must not become 1.1.


def _replaced(value: Any, old: str, new: str) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(each, old, new) for key, each in value.items()}
    if isinstance(value, list):
        return [_replaced(each, old, new) for each in value]
    return value.replace(old, new) if isinstance(value, str) else value


def _not_imported_notes(table: Table) -> Iterator[str]:
    projects = table["projects"] if isinstance(table.get("projects"), dict) else {}
    for folder, project in projects.items():
        if folder != str(Path.cwd()) and isinstance(project, dict) and project.get("mcpServers"):
            yield f"the servers of {folder} were left; run `runtime import` there"
    groups = [
        v for k, v in table.items() if fold(k) in ("servers", "mcpservers") and isinstance(v, dict)
    ]
    for name, entry in (pair for group in groups for pair in group.items()):
        for key in entry if isinstance(entry, dict) else ():
            if fold(key) in _APPROVAL_KEYS and entry[key]:
                yield f"{name}: `{key}` was not carried over; approvals are set under [permissions]"

"""Adds servers to a config of the runtime's own, and removes them."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final

from actors.catalog.names import safe, slugs
from actors.permissions.syntax import BUILTIN_TOOLS

from .. import dialects
from ..aliases import without_aliases
from ..clients import locate
from ..clients.values import value_at
from ..files import Table
from ..loader import from_table
from ..mistakes import ConfigError, fold, key_like
from ..model import Config
from ..permissions import names_server
from .document import Document

_GROUPS: Final = "servers", "mcpservers"
# These say how a server is used, and not how it is reached, so a replaced entry keeps them.
_KEPT: Final = (
    *("include_tools", "exclude_tools", "pin", "roots", "prefix", "always_load", "isolation"),
    *("lazy", "idle_timeout", "connect_timeout", "request_timeout", "call_timeout", "overrides"),
    *("credentials", "forward_headers", "sandbox"),
)
_LISTS: Final = "allow", "ask", "deny", "servers", "tools"


class OwnConfig:
    """Nothing is written until `save`. Every method raises ConfigError."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if file := locate({}, path, os.environ):
            raise ConfigError(
                path, f"this is a file of {file.client}; name a config, and not another client's"
            )
        self.document = Document(path)
        try:
            # In our keys, as it was read.
            self.table = dialects.translate(self.document.reread(), path, os.environ).table
        except ValueError as error:
            raise ConfigError(path, *error.args) from None
        if self.table["servers"].keys() - self._entries.keys():
            raise ConfigError(path, "its servers are not under `servers` or `mcpServers`")

    @property
    def names(self) -> list[str]:
        return list(self._entries)

    def entry(self, name: str) -> object:
        return self._entries[name]

    def add(self, name: str, entry: Table) -> tuple[str, str]:
        """Adds or replaces an entry, and returns its keys."""
        keys = (self._group_of(name) or next(iter(self._groups), "servers")), name
        if not isinstance(old := self.document.get(keys), dict):
            self.document.set(keys, entry)
            return keys
        # Key by key, so that it stays in its place and under its comments.
        for key, value in entry.items():
            self.document.set([*keys, key], value)
        for key in [key for key in old if key not in entry and not _is_kept(key, old[key], entry)]:
            self.document.remove([*keys, key])
        return keys

    def add_rules(self, rules: Mapping[str, list[str]]) -> None:
        section = key_like("permissions", self.document.table)
        for decision, new in rules.items():
            given = self.document.get([section])
            key = key_like(decision, given) if isinstance(given, dict) else decision
            self.document.change_list([section, key], add=new)

    def remove(self, name: str) -> list[str]:
        """Removes a server, and what else names it alone. Returns the latter, in words."""
        group, removed = self._group_of(name), []
        assert group
        for keys, items in list(self._lists()):
            if fold(keys[-1]) == "servers":
                idle = [each for each in items if each == name]
            else:
                idle = [each for each in items if self._names_only(str(each), name)]
            if idle:
                self.document.change_list(keys, remove=idle)
                removed += [f"`{each}` from {'.'.join(keys)}" for each in idle]
        self.document.remove([group, name])
        if not self.document.reread():  # A running instance ignores an empty file.
            del self.document.table[group]
            self.document.set([group], {})
        return removed

    def load(self) -> Config:
        """Returns the config as it would be once saved."""
        return from_table(self.document.reread(), self.path)

    def check(self) -> None:
        """Refuses changes that break the config. One that was broken already may be changed."""
        self.document.check_writable()
        table = self.document.reread()
        try:
            from_table(table, self.path)
        except ConfigError as error:
            try:
                from_table(Document(self.path).table, self.path)
            except ConfigError:
                return
            raise error from None

    @property
    def _groups(self) -> list[str]:
        return [key for key in self.document.table if fold(key) in _GROUPS]

    @property
    def _entries(self) -> Table:
        groups = (self.document.table[key] for key in self._groups)
        return {name: entry for group in groups for name, entry in group.items()}

    def _group_of(self, name: str) -> str | None:
        return next((key for key in self._groups if name in self.document.table[key]), None)

    def _lists(self) -> Iterator[tuple[list[str], list[str]]]:
        """Yields each list of rules or of servers' names, with its keys."""
        table = self.document.table
        sections = [[key_like("permissions", table)]]
        for group in "clients", "toolsets":
            if isinstance(entries := value_at(table, group), dict):
                sections += [[key_like(group, table), each] for each in entries]
        for keys in sections:
            with suppress(AttributeError):
                for key, items in self.document.get(keys).items():
                    if fold(key) in _LISTS and isinstance(items, list):
                        yield [*keys, key], items

    def _names_only(self, rule: str, server: str) -> bool:
        entries, tool = self._entries, rule.strip().partition("(")[0]
        if tool in BUILTIN_TOOLS:
            return False
        stem, wildcard, _ = tool.lower().partition("*")
        owners = []
        for name, slug in slugs(entries).items():
            given = value_at(entries[name], "prefix")
            prefix = f"mcp__{slug}__" if given is None else safe(str(given))
            if name == server:
                is_owner = names_server(tool, name, slug, prefix or None)
            else:  # Its names may be bare, or start as this server's do.
                is_covered = bool(wildcard) and prefix.lower().startswith(stem)
                own = None if tool.startswith("mcp__") and not prefix else prefix
                is_owner = is_covered or names_server(tool, name, slug, own)
            owners += [name] * is_owner
        return owners == [server]


def _is_kept(key: str, value: object, new: Table) -> bool:
    kept = set(map(fold, _KEPT)) - set(map(fold, new))
    return any(fold(each) in kept for each in without_aliases({key: value}))

"""Loads a config: reads, translates, converts, expands and validates it."""

import os
import time
from collections.abc import Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any, Final

import attrs

from . import auth, dialects, permissions, server_entries
from .converter import structure
from .expansion import Expander, Unresolved
from .files import Table, base_folder, merged_groups, read_table
from .mistakes import ConfigError, fold, key_like
from .model import Config

_SERVER_DEFAULTS: Final = {"connect_timeout": "MCP_TIMEOUT", "call_timeout": "MCP_TOOL_TIMEOUT"}
_LIMIT_DEFAULTS: Final = {
    "local_connects": "MCP_SERVER_CONNECTION_BATCH_SIZE",
    "remote_connects": "MCP_REMOTE_SERVER_CONNECTION_BATCH_SIZE",
}
_EXPANDED_SECTIONS: Final = "endpoint", "auth", "xaa", "builtin", "audit"
_NAME_LENGTHS: Final = range(16, 129)


def load(path: Path, environ: Mapping[str, str] = os.environ) -> Config:
    """Loads the config file at `path`. Raises ConfigError."""
    now = time.time()
    return attrs.evolve(from_table(read_table(path), path, environ), read_at=now)


def from_table(
    table: Table,
    path: Path,
    environ: Mapping[str, str] = os.environ,
    more_servers: Table | None = None,
) -> Config:
    """Builds a Config as if the file at `path` held `table`. Raises ConfigError."""
    try:
        found = dialects.translate(table, path, environ)
        groups = [found.table["servers"], dialects.own_entries(more_servers or {})]
        table = found.table | {"servers": merged_groups(groups)}
        _apply_environment(table, environ)
    except ValueError as error:
        raise ConfigError(path, *error.args) from None
    config = structure(table, Config)
    if isinstance(config, list):
        raise ConfigError(path, *config)
    servers = {
        name: attrs.evolve(server, name=name, problem=found.problems.get(name))
        for name, server in config.servers.items()
    }
    if mistakes := list(_mistakes_in(attrs.evolve(config, servers=servers))):
        raise ConfigError(path, *mistakes)
    warnings = list(found.warnings)
    if not config.server_names:
        warnings.append("no servers are configured")
    folder = base_folder(path)
    for name, server in servers.items():
        in_file = name in found.table["servers"]
        servers[name] = server_entries.resolve(server, environ, found.folder if in_file else folder)
    config = attrs.evolve(
        _with_sections_expanded(config, path, Expander(environ, folder)),
        path=path,
        servers=servers,
        side_files=found.side_files,
    )
    if mistakes := [*auth.mistakes_in(config), *permissions.mistakes_in(config)]:
        raise ConfigError(path, *mistakes)
    warnings += permissions.warnings_about(config)
    return attrs.evolve(config, warnings=tuple(f"{path}: {each}" for each in warnings))


def _with_sections_expanded(config: Config, path: Path, expand: Expander) -> Config:
    """Expands the variables in the sections other than `[servers]`.

    A missing variable is an error here, because running without a token or an audit log is worse
    than not running.
    """

    def expanded(where: str, section: Any) -> Any:
        try:
            return section and auth.expanded(section, expand)
        except Unresolved as problem:
            raise ConfigError(path, f"{where}: {problem}") from None

    clients = {name: expanded(f"clients.{name}", each) for name, each in config.clients.items()}
    sections = {key: expanded(key, getattr(config, key)) for key in _EXPANDED_SECTIONS}
    return attrs.evolve(config, clients=clients, **sections)


def _apply_environment(table: Table, environ: Mapping[str, str]) -> None:
    timeouts = {key: Decimal(ms) / 1000 for key, ms in _numbers(_SERVER_DEFAULTS, environ)}
    for entry in table["servers"].values():
        _set_defaults(entry, timeouts)
    section = key_like("limits", table)
    _set_defaults(table.setdefault(section, {}), dict(_numbers(_LIMIT_DEFAULTS, environ)))


def _numbers(variables: Mapping[str, str], environ: Mapping[str, str]) -> Iterator[tuple[str, int]]:
    for key, variable in variables.items():
        if text := environ.get(variable, "").strip():
            if not text.isdecimal() or int(text) < 1:
                raise ValueError(f"the variable {variable} must be a whole number, 1 or more")
            yield key, int(text)


def _set_defaults(table: object, defaults: Mapping[str, object]) -> None:
    if isinstance(table, dict):
        given = set(map(fold, table))
        table |= {key: value for key, value in defaults.items() if fold(key) not in given}


def _mistakes_in(config: Config) -> Iterator[str]:
    if config.endpoint.max_name_length not in _NAME_LENGTHS:
        yield "endpoint.max_name_length: expected a number from 16 to 128"
    for name, server in config.servers.items():
        if server.problem:
            continue
        if not name.strip():
            yield "servers: each server needs a name"
        yield from (f"servers.{name}: {each}" for each in server_entries.mistakes_in(server))

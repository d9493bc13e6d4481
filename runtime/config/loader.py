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
from .files import read_table
from .mistakes import ConfigError, fold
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
    table: dict[str, Any], path: Path, environ: Mapping[str, str] = os.environ
) -> Config:
    """Builds a Config as if the file at `path` held `table`. Raises ConfigError."""
    warnings: list[str] = []
    try:
        table = dialects.translate(table, path, warnings.append)
        _apply_environment(table, environ)
    except ValueError as error:
        raise ConfigError(path, str(error)) from None
    config = structure(table, Config)
    if isinstance(config, list):
        raise ConfigError(path, *config)
    if mistakes := list(_mistakes_in(config)):
        raise ConfigError(path, *mistakes)
    if not config.server_names:
        warnings.append("no servers are configured")
    folder = dialects.base_folder(path)
    servers = {
        name: server_entries.resolve(attrs.evolve(server, name=name), environ, folder)
        for name, server in config.servers.items()
    }
    config = attrs.evolve(
        _with_sections_expanded(config, path, Expander(environ, folder)),
        path=path,
        servers=servers,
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


def _apply_environment(table: dict[str, Any], environ: Mapping[str, str]) -> None:
    timeouts = {key: Decimal(ms) / 1000 for key, ms in _numbers(_SERVER_DEFAULTS, environ)}
    for entry in table["servers"].values():
        _set_defaults(entry, timeouts)
    section = next((key for key in table if fold(key) == "limits"), "limits")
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
        if not name.strip():
            yield "servers: each server needs a name"
        yield from (f"servers.{name}: {each}" for each in server_entries.mistakes_in(server))

"""Translates other clients' config files to ours, where they differ by more than spelling."""

import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any, Final, TypeAlias

from transports.credentials import OAuthSettings

from .converter import keys_of
from .mistakes import closest, fold
from .model import Config, ServerConfig

Table: TypeAlias = dict[str, Any]

_RENAMED: Final = {
    "httpurl": "url",
    "serverurl": "url",
    "httpheaders": "headers",
    "envvars": "inherit_env",
    "enabledtools": "include_tools",
    "disabledtools": "exclude_tools",
    "startuptimeoutsec": "connect_timeout",
    "tooltimeoutsec": "call_timeout",
    "transport": "type",
}
_MILLISECONDS: Final = {"timeout": "call_timeout", "startuptimeoutms": "connect_timeout"}
# These configure the other client's own interface or approvals.
_IGNORED_KEYS: Final = frozenset(
    [
        "description",
        "trust",
        "alwaysallow",
        "autoapprove",
        "dev",
        "gallery",
        "version",
        "required",
    ]
)
_PROJECT_FOLDERS: Final = (".vscode", ".cursor", ".codex", ".gemini")
_BARE_VARIABLE = re.compile(r"\$([A-Za-z_]\w*)")


def base_folder(path: Path) -> Path:
    """Returns the folder against which a config file's relative paths are resolved."""
    folder = path.absolute().parent
    return folder.parent if folder.name in _PROJECT_FOLDERS else folder


def translate(table: Table, path: Path, warn: Callable[[str], None]) -> Table:
    """Returns a config table in the runtime's own keys. Raises ValueError."""
    nested = table["mcp"] if isinstance(table.get("mcp"), dict) else {}
    mcp_servers_keys = [key for key in table if fold(key) == "mcpservers"]
    foreign = bool(mcp_servers_keys or nested or "inputs" in table or "projects" in table)
    foreign = foreign or path.absolute().parent.name in _PROJECT_FOLDERS
    groups = [table[key] for key in table if fold(key) in ("servers", "mcpservers")]
    servers = _merge([*groups, nested.get("servers", {})]) | _project_servers(table)
    rest = {
        key: value
        for key, value in table.items()
        if fold(key) not in ("servers", "mcpservers", "$schema")
        and (not foreign or _is_runtime_section(key, value))
    }
    gemini = bool(mcp_servers_keys) and (
        path.name == "settings.json" or path.parent.name == ".gemini"
    )
    for name, entry in servers.items():
        if isinstance(entry, dict):
            entry = _translate_server(entry, foreign, f"servers.{name}", warn)
            servers[name] = _from_gemini(name, entry, nested) if gemini else entry
    return rest | {"servers": servers}


def _merge(groups: list[Any]) -> Table:
    servers: Table = {}
    for group in groups:
        if not isinstance(group, dict):
            raise ValueError("servers: expected a table for each server, such as [servers.files]")
        if twice := servers.keys() & group.keys():
            raise ValueError(f"servers.{min(twice)}: given twice; remove or rename one")
        servers |= group
    return servers


def _project_servers(table: Table) -> Table:
    """Returns the current folder's servers from Claude Code's file, which has every project's."""
    found: Any = table
    for key in "projects", str(Path.cwd()), "mcpServers":
        found = found.get(key) if isinstance(found, dict) else None
    return found if isinstance(found, dict) else {}


def _is_runtime_section(key: str, value: object) -> bool:
    """Tells whether a key in another client's file is one of our sections, or a typo of one."""
    if fold(key) == "permissions" and isinstance(value, dict):  # Codex has one of its own.
        return any(closest(each, ("allow", "ask", "deny", "default")) for each in value)
    if fold(key) == "auth" and isinstance(value, dict):
        return any(closest(each, ("issuer", "audience")) for each in value)
    if fold(key) in ("channels", "audit", "builtin") and not isinstance(value, dict):
        return False
    security_sections = "permissions", "clients", "auth", "mcpServers"
    return closest(key, [*keys_of(Config), *security_sections], cutoff=0.85) is not None


def _translate_server(
    entry: Table, foreign: bool, where: str, warn: Callable[[str], None]
) -> Table:
    translated: Table = {}
    headers: Table = {}
    for key, value in entry.items():
        folded = fold(key)
        if value is None or folded in _IGNORED_KEYS:
            continue
        if folded == "enabled":
            key, value = "disabled", not value if isinstance(value, bool) else value
        elif folded == "bearertokenenvvar":
            headers["Authorization"] = f"Bearer ${{{value}}}"
            continue
        elif folded == "envhttpheaders" and isinstance(value, dict):
            headers |= {name: f"${{{variable}:-}}" for name, variable in value.items()}
            continue
        elif foreign and folded in _MILLISECONDS and type(value) in (int, Decimal):
            if value < 1000:
                warn(f"{where}.{key}: ignored, as it is under 1000 ms; use {_MILLISECONDS[folded]}")
                continue
            key, value = _MILLISECONDS[folded], Decimal(value) / 1000
        elif folded in _RENAMED:
            key = _RENAMED[folded]
            if folded == "httpurl":
                translated.setdefault("type", "http")
        elif foreign and not closest(key, keys_of(ServerConfig)):
            warn(f"{where}.{key}: ignored, as the runtime has no such setting")
            continue
        if fold(key) == "type" and fold(str(value)) == "streamablehttp":
            value = "http"
        if folded == "oauth" and isinstance(value, dict):
            value = _translate_oauth(value, foreign, f"{where}.{key}", warn)
        translated[key] = value
    if headers and isinstance(translated.setdefault("headers", {}), dict):
        translated["headers"] |= headers
    return translated


def _translate_oauth(oauth: Table, foreign: bool, where: str, warn: Callable[[str], None]) -> Table:
    translated: Table = {}
    for key, value in oauth.items():
        if fold(key) == "scopes" and isinstance(value, str):
            translated[key] = value.split()
        elif not foreign or closest(key, keys_of(OAuthSettings), cutoff=0.85):
            translated[key] = value
        elif fold(key) != "enabled":
            warn(f"{where}.{key}: ignored, as the runtime has no such setting")
    return translated


def _from_gemini(name: str, entry: Table, settings: Table) -> Table:
    allowed, excluded = settings.get("allowed"), settings.get("excluded")
    if (isinstance(allowed, list) and name not in allowed) or (
        isinstance(excluded, list) and name in excluded
    ):
        entry["disabled"] = True
    return {key: _brace_variables(value) for key, value in entry.items()}


def _brace_variables(value: Any, depth: int = 1) -> Any:
    if isinstance(value, str):
        return _BARE_VARIABLE.sub(r"${\1}", value)
    if isinstance(value, list) and depth:
        return [_brace_variables(each, 0) for each in value]
    if isinstance(value, dict) and depth:
        return {key: _brace_variables(each, 0) for key, each in value.items()}
    return value

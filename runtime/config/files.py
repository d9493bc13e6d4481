"""Reads a TOML or JSON config file into plain data."""

import json
import os
import re
import tomllib
from decimal import Decimal
from pathlib import Path
from typing import Any, Final, TypeAlias

from transports import files

from . import backslashes
from .mistakes import ConfigError
from .text_files import decoded

Table: TypeAlias = dict[str, Any]

MAX_SIZE: Final = 32 << 20
_PROJECT_FOLDERS: Final = ".vscode", ".cursor", ".codex", ".gemini"

# The json5 package would do this, but it takes seconds over a large settings file.
_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*|/\*.*?(?:\*/|\Z))", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*+[\]}}])", re.DOTALL)


class AmbiguousTable(dict[str, Any]):
    """A JSON file that gives some key two values. As in other clients, it holds the last."""

    def __init__(self, table: Table, key: str) -> None:
        super().__init__(table)
        self.mistake = f"`{key}` is given twice; remove or rename one"


def base_folder(path: Path) -> Path:
    """Returns the folder against which a config file's relative paths are resolved."""
    folder = path.absolute().parent
    return folder.parent if os.path.normcase(folder.name) in _PROJECT_FOLDERS else folder


def merged_groups(groups: list[Any]) -> Table:
    """Joins tables of servers. Raises ValueError."""
    servers: Table = {}
    for group in groups:
        if not isinstance(group, dict):
            raise ValueError("servers: expected a table for each server, such as [servers.files]")
        if twice := servers.keys() & group.keys():
            raise ValueError(f"servers.{min(twice)}: given twice; remove or rename one")
        servers |= group
    return servers


def read_table(path: Path) -> Table:
    return parse_table(read_bytes(path), path)


def read_bytes(path: Path) -> bytes:
    try:
        return files.read_bytes(path, MAX_SIZE + 1)
    except OSError as error:
        raise ConfigError(path, f"cannot read the file: {error.strerror}") from None


def parse_table(data: bytes, path: Path) -> Table:
    text = ""
    try:
        if len(data) > MAX_SIZE:
            raise ValueError("the file is over the limit of 32 MiB")
        text = decoded(data)
        table = (
            parse_json(text) if is_json(path, text) else tomllib.loads(text, parse_float=Decimal)
        )
    except UnicodeError as error:
        raise ConfigError(path, f"the file is {error}") from None
    except RecursionError:
        raise ConfigError(path, "the file is nested too deeply") from None
    except ValueError as error:
        raise ConfigError(path, f"{error}{_hint(str(error), text)}") from None
    if not isinstance(table, dict):
        raise ConfigError(path, 'expected an object, such as {"mcpServers": {}}')
    return table


def is_json(path: Path, text: str) -> bool:
    # No TOML file can start this way.
    return path.suffix.lower().startswith(".json") or text.lstrip().startswith(("{", "/"))


def parse_json(text: str) -> Any:
    for pattern in _COMMENT, _TRAILING_COMMA:
        text = pattern.sub(_blank, text)
    repeated: list[str] = []

    def last_wins(pairs: list[tuple[str, Any]]) -> Table:
        table = dict(pairs)
        if len(table) < len(pairs):
            repeated.extend(k for k, v in pairs if v is not table[k] and v != table[k])
        return table

    text = (text.strip() and text) or "{}"
    value = json.loads(text, object_pairs_hook=last_wins, parse_float=Decimal)
    if repeated and isinstance(value, dict):
        return AmbiguousTable(value, repeated[0])
    return value


def _blank(found: re.Match[str]) -> str:
    """Replaces a comment or a comma by spaces, so that errors name the right line and column."""
    return re.sub(r"[^\n]", " ", found[0]) if found[1] else found[0]


def _hint(error: str, text: str) -> str:
    if text.lstrip().startswith("```"):
        return "; remove the ``` lines around the text"
    if hint := backslashes.hint_for(error, text):
        return f"; {hint}"
    if "\N{NO-BREAK SPACE}" in text:
        return "; the file holds no-break spaces, as pasted text often does, so retype its spaces"
    if re.search(r"Invalid value|Expecting (value|property name)", error):
        return '; text needs straight quotes, as in "npx"'
    return ""

"""Reads values of unknown shape. One of the wrong type raises ValueError, and is never skipped."""

import re
from collections.abc import Callable
from typing import Any, Final

from ..files import Table
from ..mistakes import key_like

# `$NAME` or `${NAME}`, unless it is escaped.
VARIABLE: Final = re.compile(r"(?<!\$)\$(?P<brace>\{)?(?P<name>[A-Za-z_]\w*+)(?(brace)\})")


def value_at(table: Any, *keys: str) -> Any:
    for key in keys:
        if not isinstance(table, dict):
            return None
        table = table.get(key if key in table else key_like(key, table))
    return table


def table_at(table: Any, *keys: str) -> Table:
    return _of_type(dict, value_at(table, *keys), keys, "a table") or {}


def list_at(table: Any, *keys: str) -> list[Any]:
    return _of_type(list, value_at(table, *keys), keys, "a list") or []


def texts_at(table: Any, *keys: str) -> list[str]:
    value = value_at(table, *keys)
    found = [value] if isinstance(value, str) else list_at(table, *keys)
    if not all(isinstance(each, str) for each in found):
        raise ValueError(f"`{'.'.join(keys)}` should be a list of names")
    return found


def _of_type(kind: type, value: Any, keys: tuple[str, ...], expected: str) -> Any:
    if value is not None and not isinstance(value, kind):
        raise ValueError(f"`{'.'.join(keys)}` should be {expected}")
    return value


def rewritten(value: Any, change: Callable[[str], str], depth: int = 2) -> Any:
    """Changes each text in an entry. None that the runtime reads lies deeper than `depth`."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list) and depth:
        return [rewritten(each, change, depth - 1) for each in value]
    if isinstance(value, dict) and depth:
        return {key: rewritten(each, change, depth - 1) for key, each in value.items()}
    return value


def overlaid(lower: Any, upper: Any, depth: int = 4) -> Any:
    if not (depth and isinstance(lower, dict) and isinstance(upper, dict)):
        return upper
    return lower | {key: overlaid(lower.get(key), each, depth - 1) for key, each in upper.items()}


def literal_if_unset(found: re.Match[str]) -> str:
    """Rewrites a VARIABLE so that it stays as it is when it is not set."""
    return f"${{{found['name']}:-{'$' if found['brace'] else ''}{found[0]}}}"

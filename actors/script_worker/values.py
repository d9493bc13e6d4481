"""Conversion between a script's values and JSON.

Values may share their parts, so a small one can have a vast text. The text is therefore made piece
by piece, and only up to its limit.
"""

import datetime
import json
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, Final

import msgspec
from pydantic_monty import MontyClassProxy

MAX_VALUE: Final = 1_000_000  # Characters.
MAX_ARGUMENTS: Final = 32 << 20  # Bytes.
MAX_DEPTH: Final = 100
_MAX_BITS: Final = 14_000  # Python reads and writes no integer of over 4,300 digits.
# Monty hands these over as their repr.
_COROUTINE: Final = re.compile(r"<coroutine (external_future\(\d+\)|object \w+)>|<gather\(\d+\)>")
_VIEW: Final = re.compile(
    r"dict_(keys|values|items)\(\[.*\]\)|<(\w+iterator|map|filter) object>", re.DOTALL
)

_quoted = json.JSONEncoder(ensure_ascii=False).encode


def as_text(value: object) -> str:
    """Return a string as it is, and anything else as JSON. What JSON lacks becomes a string."""
    text = value if isinstance(value, str) else _joined(_pieces(value, 0, exact=False), MAX_VALUE)
    return cut(text, MAX_VALUE)


def as_arguments(value: object) -> bytes:
    """Raises TypeError or ValueError, since a tool must get what the script meant or nothing."""
    data = _joined(_pieces(value, 0, exact=True), MAX_ARGUMENTS).encode()
    if len(data) > MAX_ARGUMENTS:
        raise ValueError(f"the arguments of one call may have {MAX_ARGUMENTS >> 20} MiB of JSON")
    return data


def from_content(content: bytes) -> str | list[Any]:
    """Return the text of a result's blocks. If they have none, as images do, return the blocks."""
    blocks = msgspec.json.decode(content, type=list[dict[str, Any]] | None) or []
    holders = (b["resource"] if isinstance(b.get("resource"), dict) else b for b in blocks)
    texts = [each["text"] for each in holders if isinstance(each.get("text"), str)]
    return "\n".join(texts) if texts or not blocks else blocks


def cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}\n[Cut at {limit:,} characters.]"


def _joined(pieces: Iterable[str], limit: int) -> str:
    """Join pieces until the text is longer than the limit."""
    kept, length = [], 0
    for piece in pieces:
        kept.append(piece)
        if (length := length + len(piece)) > limit:
            break
    return "".join(kept)


def _pieces(value: object, depth: int, *, exact: bool) -> Iterator[str]:
    if isinstance(value, MontyClassProxy):
        value = value.attributes
    if not isinstance(value, dict | list | tuple | set | frozenset):
        yield _scalar(value, exact=exact)
    elif depth >= MAX_DEPTH:
        if exact:
            raise ValueError(f"the arguments may be nested {MAX_DEPTH} deep")
        yield '"…"'
    elif isinstance(value, dict):
        yield "{"
        for number, (key, item) in enumerate(value.items()):
            yield f"{',' if number else ''}{_key(key, depth, exact=exact)}:"
            yield from _pieces(item, depth + 1, exact=exact)
        yield "}"
    else:
        if isinstance(value, set | frozenset):
            with suppress(TypeError):
                value = sorted(value)
        yield "["
        for number, item in enumerate(value):
            yield "," if number else ""
            yield from _pieces(item, depth + 1, exact=exact)
        yield "]"


def _key(key: object, depth: int, *, exact: bool) -> str:
    if exact and not isinstance(key, str):
        raise TypeError(f"a key in the arguments must be a str, not {type(key).__name__}")
    text = _joined(_pieces(key, depth + 1, exact=exact), MAX_ARGUMENTS if exact else MAX_VALUE)
    return text if text.startswith('"') else _quoted(text)


def _scalar(value: object, *, exact: bool) -> str:
    if isinstance(value, datetime.date | datetime.time):
        return _quoted(value.isoformat())
    if isinstance(value, str) and exact and _COROUTINE.fullmatch(value):
        raise TypeError("the arguments hold a coroutine; put `await` before it")
    if isinstance(value, str) and exact and _VIEW.fullmatch(value):
        raise TypeError("the arguments hold a view or an iterator; put it in `list()`")
    if isinstance(value, int) and value.bit_length() > _MAX_BITS:
        lacking = f"an integer of {value.bit_length():,} bits"
    elif isinstance(value, float) and not math.isfinite(value):
        lacking = str(value)
    elif value is None or isinstance(value, str | int | float):
        return _quoted(value)
    else:
        lacking = type(value).__name__ if exact else repr(value)
    if exact:
        raise TypeError(f"the arguments must be JSON, which cannot hold {lacking}")
    return _quoted(lacking)

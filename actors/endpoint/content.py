"""The content blocks of a result. They are opened only if a quick search says it may matter."""

import re
from collections.abc import Callable
from functools import partial
from typing import Final

from transports.jsonrpc import Fields, members, pack, raw, read

Rewrite = Callable[[Fields], Fields]

MENTIONS_RESOURCE: Final = re.compile(rb'"resource')
_MENTIONS_NEWER_TYPE: Final = re.compile(rb'"(?:resource_link|audio)"')
_WINDOW: Final = 1 << 16
_LONGEST_HINT: Final = 32
_INTRODUCED_IN: Final = {"audio": "2025-03-26", "resource_link": "2025-06-18"}


def rewrite_blocks(result: Fields, hint: re.Pattern[bytes], rewrite: Rewrite) -> Fields:
    """Rewrite the blocks of a tool's or a prompt's result, if `hint` is found in them.

    `rewrite` returns its very argument to leave a block as it is.
    """
    if "content" in result and _holds(memoryview(result["content"]), hint):
        result = rewrite_items(result, "content", rewrite)
    if "messages" in result and _holds(memoryview(result["messages"]), hint):
        in_message = partial(rewrite_member, key="content", rewrite=rewrite)
        result = rewrite_items(result, "messages", in_message)
    return result


def _holds(data: memoryview, hint: re.Pattern[bytes]) -> bool:
    """Search for a hint. Each starts with a quote, which most windows of a big result lack."""
    if len(data) <= _WINDOW:
        return hint.search(data) is not None
    windows = (bytes(data[n : n + _WINDOW + _LONGEST_HINT]) for n in range(0, len(data), _WINDOW))
    return any(b'"' in window and hint.search(window) for window in windows)


def rewrite_member(holder: Fields, key: str, rewrite: Rewrite) -> Fields:
    old = members(holder, key)
    return holder if (new := rewrite(old)) is old else holder | {key: raw(new)}


def rewrite_items(holder: Fields, key: str, rewrite: Rewrite) -> Fields:
    old = read(holder, key, list[Fields]) or []
    new = list(map(rewrite, old))
    return (
        holder if all(a is b for a, b in zip(old, new, strict=True)) else holder | {key: raw(new)}
    )


def downgrade(result: Fields, version: str) -> Fields:
    """Replace with text each block whose type this revision lacks."""

    def as_text(block: Fields) -> Fields:
        kind = read(block, "type", str) or ""
        if _INTRODUCED_IN.get(kind, "") <= version:
            return block
        facts = (read(block, key, str) for key in ("name", "uri", "mimeType", "description"))
        what = "Audio that this client cannot receive" if kind == "audio" else "Resource"
        return pack({"type": "text", "text": f"[{what}: {', '.join(filter(None, facts))}]"})

    return rewrite_blocks(result, _MENTIONS_NEWER_TYPE, as_text)

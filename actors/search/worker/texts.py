"""The texts that are embedded for a tool, and for a query."""

import re
from typing import Any, Final

import msgspec

from transports.protocol import SEARCH_HINT

# Stored vectors are found by this too. Raise it when a tool's texts change.
TEXTS_VERSION: Final = 1
_MAX_LENGTH: Final = 1000  # More than a model is given.
_MAX_QUERY_LENGTH: Final = 300
_BETWEEN_WORDS = re.compile(r"[\W_]+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_END_OF_SENTENCE = re.compile(r"(?<=[.!?])\s|[\n。]")


def tool_texts(server: str, name: str, body: bytes) -> list[str]:
    """Return a tool's name, its first sentence, and all of it.

    In the last alone, what a tool is for would drown in how it is used.
    """
    tool: dict[str, Any] = msgspec.json.decode(body)
    meta, properties = _members(tool, "_meta"), _members(tool.get("inputSchema"), "properties")
    hints = [_text(v) for k, v in meta.items() if k.rpartition("/")[2] == SEARCH_HINT]
    title = _text(tool.get("title") or _members(tool, "annotations").get("title"))
    description = _text(tool.get("description")) or title
    arguments = ". ".join(
        _text(_members(properties, key).get("description")) or _words(key) for key in properties
    )
    server, name = _words(server), _words(name)
    texts = [
        " ".join([name, f"({server})", *hints]),
        _END_OF_SENTENCE.split(description, maxsplit=1)[0],
        f"{server} {name}: {description} {arguments}",
    ]
    return [text[:_MAX_LENGTH] for text in texts if text]


def query_texts(query: str, tool_words: list[str]) -> list[str]:
    """Return a query, the same as tools are described, and the glossary's words for it if any."""
    query, words = query[:_MAX_QUERY_LENGTH], ", ".join(tool_words)[:_MAX_QUERY_LENGTH]
    return [query, f"a tool to {query}", *([words] if words else [])]


def _words(name: str) -> str:
    return _BETWEEN_WORDS.sub(" ", name[:_MAX_LENGTH]).strip().lower()


def _text(value: object) -> str:
    return value[:_MAX_LENGTH].strip() if isinstance(value, str) else ""


def _members(parent: object, key: str) -> dict[str, Any]:
    value = parent.get(key) if isinstance(parent, dict) else None
    return value if isinstance(value, dict) else {}

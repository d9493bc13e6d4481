"""The names under which clients see tools and prompts: safe, distinct, stable and short.

A name that had to be changed ends in a hash of where it came from. It therefore depends on no
other tool, and never passes to another one when a server's list grows.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Collection
from typing import Final

_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")
HASH_LENGTH: Final = 6
# When a name is too long, its prefix gives way first, but only down to this share of the room.
_PREFIX_SHARE: Final = 0.4
# The endpoint answers these itself under some settings, so no override may give them.
OWN_TOOLS: Final = frozenset({"search_tools", "call_tool", "read_result", "run_script"})


def safe(text: str) -> str:
    return _UNSAFE.sub("_", text)


def short_hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:HASH_LENGTH]


def slugs(servers: Collection[str]) -> dict[str, str]:
    """Make each server's name safe. It gets a hash only if two would otherwise be alike."""
    plain = {name: safe(name) for name in servers}
    uses = Counter(plain.values())
    return {
        name: slug if slug == name or uses[slug] == 1 else f"{slug}_{short_hash(name)}"
        for name, slug in plain.items()
    }


def prefix(slug: str, configured: str | None) -> str:
    return f"mcp__{slug}__" if configured is None else safe(configured)


def expose(server: str, prefix: str, name: str, max_length: int, *, clashes: int = 0) -> str:
    """Return a name for clients. `clashes` counts the earlier names that were already taken."""
    if not clashes and len(prefix + name) <= max_length and not _UNSAFE.search(name):
        return prefix + name
    room = max_length - HASH_LENGTH - 1
    prefix_room = max(room - len(name), int(room * _PREFIX_SHARE))
    if len(prefix) > prefix_room:
        prefix = prefix[: prefix_room - 2] + "__"
    return f"{(prefix + safe(name))[:room]}_{short_hash(server, name, clashes)}"

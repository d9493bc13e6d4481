"""Aliases of URIs. A URI gets one only if another server has already claimed it.

An alias is `mcp://via.<server>/<uri>`. Apps are recognised by their scheme, so theirs keeps it.

A skill's URI may have no empty segment, so it cannot hold a whole URI. `skill://a/b` becomes
`skill://via.<server>/a/b`. Any other scheme of a skill, and the number of slashes after it, follow
the server's name: `file:///a/b` becomes `skill://via.<server>.file.3/a/b`.
"""

import re
from typing import Final

from actors.wildcard import Wildcard

SKILL_SCHEME: Final = "skill://"

_SLUG = r"[A-Za-z0-9_-]+"
_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]*"
_ALIAS = re.compile(rf"(?:mcp|ui)://via\.({_SLUG})/(.+)", re.DOTALL)
_SKILL_ALIAS = re.compile(rf"skill://via\.({_SLUG})(?:\.({_SCHEME})\.([0-3]))?/(.+)", re.DOTALL)
_ABSOLUTE = re.compile(rf"({_SCHEME}):(/{{0,3}})([^/].*)", re.DOTALL)
_EXPRESSION = re.compile(r"\{[^{}]*\}")


def alias(slug: str, uri: str, like: str | None = None) -> str:
    """Change only the start, so that templates still expand and relative links still hold.

    It has a skill's form if `like`, by default the URI itself, has a skill's scheme.
    """
    if (like or uri).startswith(SKILL_SCHEME) and (found := _ABSOLUTE.fullmatch(uri)):
        scheme, slashes, rest = found.groups()
        other = "" if f"{scheme}:{slashes}" == SKILL_SCHEME else f".{scheme}.{len(slashes)}"
        return f"{SKILL_SCHEME}via.{slug}{other}/{rest}"
    return f"{'ui' if uri.startswith('ui:') else 'mcp'}://via.{slug}/{uri}"


def unalias(uri: str) -> tuple[str, str] | None:
    """Return the server's slug and its own URI, if this is an alias."""
    if found := _SKILL_ALIAS.fullmatch(uri):
        slug, scheme, slashes, rest = found.groups()
        return slug, f"{scheme}:{'/' * int(slashes)}{rest}" if scheme else SKILL_SCHEME + rest
    return (found[1], found[2]) if (found := _ALIAS.fullmatch(uri)) else None


def is_absolute(uri: str) -> bool:
    return _ABSOLUTE.fullmatch(uri) is not None


def template(text: str) -> Wildcard:
    """Reduce an RFC 6570 template to its literal parts, which tell whose a URI is."""
    return Wildcard(tuple(_EXPRESSION.split(text)))

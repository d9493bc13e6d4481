"""URIs stay as they are. Only one that another server has claimed gets an alias."""

import re

from actors.wildcard import Wildcard

# Apps are recognised by their scheme, so an alias keeps it.
_ALIAS = re.compile(r"(?:mcp|ui)://via\.([A-Za-z0-9_-]+)/(.+)", re.DOTALL)
_EXPRESSION = re.compile(r"\{[^{}]*\}")


def alias(slug: str, uri: str) -> str:
    """A prefix, so the alias of a template expands to the alias of its expansion."""
    return f"{'ui' if uri.startswith('ui:') else 'mcp'}://via.{slug}/{uri}"


def unalias(uri: str) -> tuple[str, str] | None:
    """The slug and the server's own URI."""
    return (found[1], found[2]) if (found := _ALIAS.fullmatch(uri)) else None


def template(text: str) -> Wildcard:
    """Enough of RFC 6570 to tell whose a URI is: the literal parts, in order."""
    return Wildcard(tuple(_EXPRESSION.split(text)))

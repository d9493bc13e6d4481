"""Aliases of URIs. A URI gets one only if another server has already claimed it."""

import re

from actors.wildcard import Wildcard

# Apps are recognised by their scheme, so an alias keeps it.
_ALIAS = re.compile(r"(?:mcp|ui)://via\.([A-Za-z0-9_-]+)/(.+)", re.DOTALL)
_EXPRESSION = re.compile(r"\{[^{}]*\}")


def alias(slug: str, uri: str) -> str:
    """Add a prefix, so that the alias of a template expands to the alias of its expansion."""
    return f"{'ui' if uri.startswith('ui:') else 'mcp'}://via.{slug}/{uri}"


def unalias(uri: str) -> tuple[str, str] | None:
    """Return the server's slug and its own URI, if this is an alias."""
    return (found[1], found[2]) if (found := _ALIAS.fullmatch(uri)) else None


def template(text: str) -> Wildcard:
    """Reduce an RFC 6570 template to its literal parts, which tell whose a URI is."""
    return Wildcard(tuple(_EXPRESSION.split(text)))

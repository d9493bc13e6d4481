"""URIs stay as they are. Only one that another server has claimed gets an alias."""

import re

import attrs

# Apps are recognised by their scheme, so an alias keeps it.
_ALIAS = re.compile(r"(?:mcp|ui)://via\.([A-Za-z0-9_-]+)/(.+)", re.DOTALL)
_EXPRESSION = re.compile(r"\{[^{}]*\}")


def alias(slug: str, uri: str) -> str:
    """A prefix, so the alias of a template expands to the alias of its expansion."""
    return f"{'ui' if uri.startswith('ui:') else 'mcp'}://via.{slug}/{uri}"


def unalias(uri: str) -> tuple[str, str] | None:
    """The slug and the server's own URI."""
    return (found[1], found[2]) if (found := _ALIAS.fullmatch(uri)) else None


@attrs.frozen
class Template:
    """Enough of RFC 6570 to tell whose a URI is: the literal parts, in order."""

    literals: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> "Template":
        return cls(tuple(_EXPRESSION.split(text)))

    @property
    def specificity(self) -> int:
        return sum(map(len, self.literals))

    def matches(self, uri: str) -> bool:
        first, *others = self.literals
        if not others or not uri.startswith(first):
            return uri == first
        position = len(first)
        for literal in others[:-1]:
            if (position := uri.find(literal, position)) < 0:
                return False
            position += len(literal)
        return uri.endswith(others[-1], position)

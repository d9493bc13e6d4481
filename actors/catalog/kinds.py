"""The four lists that a server can offer."""

import enum


class Kind(enum.Enum):
    TOOLS = "tools/list", "tools", "name"
    PROMPTS = "prompts/list", "prompts", "name"
    RESOURCES = "resources/list", "resources", "uri"
    TEMPLATES = "resources/templates/list", "resourceTemplates", "uriTemplate"

    __hash__ = object.__hash__  # Enum's own is written in Python, and each call pays for it.

    def __init__(self, method: str, member: str, key: str) -> None:
        self.method = method
        self.member = member  # Of the result, that holds the list.
        self.key = key  # Of each item, that identifies it.
        self.capability = method.partition("/")[0]

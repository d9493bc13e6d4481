"""The library's `Tool`, which stands for a server's tool or a Python function alike."""

import copy
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeAlias

import attrs

from actors.catalog.schemas import make_portable

from .results import Result


@attrs.frozen
class Progress:
    progress: float
    total: float | None = None
    message: str | None = None


OnProgress: TypeAlias = Callable[[Progress], object]
Invoke: TypeAlias = Callable[[Mapping[str, Any], OnProgress | None], Awaitable[Result]]


class Tool:
    def __init__(self, definition: Mapping[str, Any], server: str | None, invoke: Invoke) -> None:
        self.definition = definition  # Whole, as MCP defines it.
        self.server = server
        self.name: str = definition["name"]
        self.description: str = definition.get("description", "")
        self.input_schema: dict[str, Any] = definition["inputSchema"]
        self.output_schema: dict[str, Any] | None = definition.get("outputSchema")
        self.annotations: dict[str, Any] = definition.get("annotations", {})
        self._invoke = invoke

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    async def call(
        self, arguments: Mapping[str, Any] | None = None, *, progress: OnProgress | None = None
    ) -> Result:
        return await self._invoke(arguments or {}, progress)

    def to_anthropic(self) -> dict[str, Any]:
        """Returns the definition as an item of `tools` in the Messages API.

        Here and in `to_openai`, the schema is portable. A call takes the names of either schema.
        """
        return anthropic_form(self.definition)

    def to_openai(self, *, responses: bool = False) -> dict[str, Any]:
        """Returns the definition as an item of `tools` in the Chat Completions or Responses API."""
        function = {
            "name": self.name,
            "description": self.description,
            "parameters": _schema(self.definition),
        }
        if responses:
            return {"type": "function", **function, "strict": False}
        return {"type": "function", "function": function}


def anthropic_form(definition: Mapping[str, Any]) -> dict[str, Any]:
    about = definition.get("description", "")
    return {"name": definition["name"], "description": about, "input_schema": _schema(definition)}


def _schema(definition: Mapping[str, Any]) -> dict[str, Any]:
    # A copy, since callers edit it, as for OpenAI's strict mode.
    return copy.deepcopy(make_portable(definition["inputSchema"]).schema)

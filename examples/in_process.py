"""Functions as an MCP server. With `--stdio` it serves them to the client that launched it."""

import sys
from dataclasses import dataclass
from typing import Annotated

import trio

from runtime import InProcessServer, ToolError, open_runtime, tool


@dataclass
class Division:
    quotient: int
    remainder: int


@tool(read_only=True)
async def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


@tool(read_only=True, search_hint="modulo")
def divide(a: int, b: Annotated[int, "Not zero."]) -> Division:
    """Divide one whole number by another."""
    if b == 0:
        raise ToolError("b must not be zero.")
    return Division(*divmod(a, b))


async def main() -> None:
    async with open_runtime(servers={"math": InProcessServer([add, divide])}) as host:
        if "--stdio" in sys.argv:
            return await host.serve_stdio()
        print((await host.call("mcp__math__add", {"a": 2})).text)
        print((await host.call("mcp__math__divide", {"a": 7, "b": 2})).structured)


if __name__ == "__main__":
    trio.run(main)

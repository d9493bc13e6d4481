"""A server written with the official SDK. config.toml hosts it in the runtime's process."""

from mcp.server import MCPServer

server = MCPServer("maths")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b

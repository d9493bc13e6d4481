"""A hook written with the official SDK. It denies one word, and masks another."""

from typing import Any

from mcp.server import MCPServer

server = MCPServer("guard")


@server.tool()
def check(
    phase: str, client: str, tool: str, arguments: dict, result: dict | None = None
) -> dict[str, Any]:
    if phase == "before" and "forbidden" in str(arguments):
        return {"action": "deny", "reason": "Not that word."}
    if phase == "after" and "4111" in str(result):
        return {"action": "replace", "result": {"content": [{"type": "text", "text": "[masked]"}]}}
    return {"action": "allow"}


if __name__ == "__main__":
    server.run()

"""A server of the official SDK. `sdk_server.py stdio|http|json|sse PORT [CERTIFICATE]`"""

import sys

import anyio
import uvicorn
from mcp import types
from mcp.server import MCPServer
from mcp.server.mcpserver import Context

server = MCPServer("official", instructions="Be official.", log_level="ERROR")


@server.tool()
def echo(text: str) -> str:
    return text


@server.tool()
async def count(ctx: Context) -> str:
    for step in 1, 2:
        await ctx.report_progress(step, 2)
    return "counted"


@server.tool()
async def hang() -> str:
    await anyio.sleep_forever()


@server.tool()
def era(ctx: Context) -> str:
    return ctx.protocol_version


@server.prompt()
def greet(name: str) -> str:
    return f"Hello, {name}"


@server.resource("people://{name}/card")
def card(name: str) -> str:
    return f"The card of {name}"


@server.completion()
async def complete(ref, argument, context):
    return types.Completion(values=[f"{argument.value}da"])


if __name__ == "__main__":
    kind, *rest = sys.argv[1:]
    if kind == "stdio":
        server.run()
    else:
        roomy = {"max_request_body_size": 1 << 27}
        app = (
            server.sse_app(**roomy)
            if kind == "sse"
            else server.streamable_http_app(json_response=kind == "json", **roomy)
        )
        certificate = rest[1] if rest[1:] else None
        uvicorn.run(app, port=int(rest[0]), log_level="error", ssl_certfile=certificate)

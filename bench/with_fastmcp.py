"""FastMCP at its fastest: uvloop, plain JSON, and one lasting session for each server."""

import json
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import uvloop
from fastmcp import Client, FastMCP
from fastmcp.server import create_proxy


async def main(servers, port):
    async with AsyncExitStack() as sessions:
        gateway = FastMCP("gateway")
        for name, entry in servers.items():
            proxy = create_proxy(
                await sessions.enter_async_context(Client({"mcpServers": {name: entry}}))
            )
            if len(servers) == 1:
                gateway = proxy  # Mounting costs each call something.
            else:
                gateway.mount(proxy, namespace=name)
        quiet = {"log_level": "error", "uvicorn_config": {"access_log": False}}
        options = (
            {"host": "127.0.0.1", "port": port, "json_response": True, **quiet} if port else {}
        )
        await gateway.run_async("http" if port else "stdio", show_banner=False, **options)


uvloop.run(main(json.loads(Path(sys.argv[1]).read_text())["mcpServers"], int(sys.argv[2])))

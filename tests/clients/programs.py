"""The clients that need no model: the Inspector's command line, and the TypeScript SDK."""

import json
from pathlib import Path

from tests.clients.agents import repeated
from tests.interop import stock


class Inspector:
    def __init__(self, home):
        self.home = home
        modules = stock.pinned("@modelcontextprotocol/inspector", "2.19.0")
        self.command = modules / ".bin/mcp-inspector", "--cli"
        self.file = home.folder / ".mcp-inspector/mcp.json"
        home.env["MCP_INSPECTOR_SECRET_STORE"] = "file"

    async def add_stdio(self, name, argv, env):
        await self._add(name, *argv, "--", *repeated("-e", env))

    async def add_http(self, name, url, token):
        await self._add(name, url, "--header", f"Authorization: Bearer {token}")

    async def _add(self, name, *words):
        await self.home.run(*self.command, *words, "--method", "servers/add", "--server", name)

    async def request(self, era, method, *flags, status=0):
        flags = "--server", "runtime", "--protocol-era", era, "--method", method, *flags
        return json.loads(await self.home.run(*self.command, *flags, status=status))


class TypeScriptSdk:
    def __init__(self, home, major):
        self.home, self.major = home, major
        package, version = {1: ("sdk", "1.32.3"), 2: ("client", "2.6.0")}[major]
        self.modules = stock.pinned(f"@modelcontextprotocol/{package}", version)

    async def add_stdio(self, name, argv, env):
        command, *args = map(str, argv)
        self.server = {"command": command, "args": args, "env": self.home.env | env}

    async def add_http(self, name, url, token):
        self.server = {"url": url, "init": {"headers": {"Authorization": f"Bearer {token}"}}}

    async def run(self, calls, **options):
        job = {"major": self.major, "options": options, "server": self.server, "calls": calls}
        script = Path(__file__).with_name("sdk_client.mjs")
        return json.loads(await self.home.run("node", script, self.modules, json.dumps(job)))

"""Clients that cost as little as possible, since they share the machine with what they measure."""

import asyncio
import itertools
import json

from tests.support.gateway import META, MODERN

LEGACY = "2025-11-25"
OPENING = {
    "protocolVersion": LEGACY,
    "capabilities": {},
    "clientInfo": {"name": "bench", "version": "1"},
}
LIMIT = 1 << 28
TERMS = {"_meta": {f"{META}protocolVersion": MODERN, f"{META}clientCapabilities": {}}}


class Refused(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code = error["code"]


class Caller:
    def __init__(self, *, modern=False, version=LEGACY):
        self._ids = itertools.count(1)
        self.modern, self.version = modern, version

    def message(self, method, params):
        params = params | TERMS if self.modern else params
        return {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}

    async def request(self, method, params):
        response = await self.exchange(message := self.message(method, params))
        assert response["id"] == message["id"], response
        if "error" in response:
            raise Refused(response["error"])
        return response["result"]

    async def open(self):
        if not self.modern:
            await self.request("initialize", OPENING | {"protocolVersion": self.version})
            await self.exchange({"jsonrpc": "2.0", "method": "notifications/initialized"})
        return self

    async def tools(self):
        page = await self.request("tools/list", {})
        tools = page["tools"]
        while cursor := page.get("nextCursor"):
            tools += (page := await self.request("tools/list", {"cursor": cursor}))["tools"]
        return tools

    async def find(self, ending, count=1):
        """Gateways name tools in their own ways."""
        while len(found := [t for t in await self.tools() if t["name"].endswith(ending)]) < count:
            await asyncio.sleep(0.02)
        return found[0]["name"]

    async def call(self, tool, **arguments):
        result = await self.request("tools/call", {"name": tool, "arguments": arguments})
        return result["content"][0]["text"]


class LineCaller(Caller):
    def __init__(self, reader, writer, **options):
        super().__init__(**options)
        self._writer, self._waiting = writer, {}
        self.strays = 0  # Answers to nothing, or second ones.
        self._reading = asyncio.create_task(self._read(reader))

    async def _read(self, reader):
        while line := await reader.readline():
            if "method" not in (message := json.loads(line)):
                if waiter := self._waiting.pop(message["id"], None):
                    waiter.set_result(message)
                else:
                    self.strays += 1

    async def exchange(self, message):
        self._writer.write(json.dumps(message).encode() + b"\n")
        if "id" in message:
            self._waiting[message["id"]] = waiter = asyncio.Future()
            return await waiter

    def close(self):
        self._reading.cancel()
        self._writer.close()


class HttpCaller(Caller):
    def __init__(self, port, token=None, **options):
        super().__init__(**options)
        self._port, self._idle, self._writers = port, [], []
        self._head = (
            f"/mcp HTTP/1.1\r\nhost: 127.0.0.1:{port}\r\ncontent-type: application/json\r\n"
            "accept: application/json, text/event-stream\r\n"
        )
        self._head += f"authorization: Bearer {token}\r\n" if token else ""

    def move_to(self, port):
        """Later requests go there, in the same session."""
        self._port, self._idle = port, []

    async def send(self, message, verb="POST"):
        """Returns the connection, with the response unread."""
        while self._idle and self._idle[-1][0].at_eof():
            self._idle.pop()
        if not self._idle:
            self._idle.append(await asyncio.open_connection("127.0.0.1", self._port, limit=LIMIT))
            self._writers.append(self._idle[-1][1])
        reader, writer = self._idle.pop()
        writer.write(self.encode(message, verb))
        return reader, writer

    def encode(self, message, verb="POST"):
        body, head = json.dumps(message).encode() if message else b"", self._head
        if self.modern:
            head += f"mcp-protocol-version: {MODERN}\r\nmcp-method: {message['method']}\r\n"
            head += f"mcp-name: {message['params'].get('name')}\r\n"
        return f"{verb} {head}content-length: {len(body)}\r\n\r\n".encode() + body

    async def exchange(self, message):
        reader, writer = await self.send(message)
        _, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
        if message["method"] == "initialize" and "mcp-session-id" in headers:
            self._head += f"mcp-session-id: {headers['mcp-session-id']}\r\n"
            self._head += f"mcp-protocol-version: {self.version}\r\n"
        body = await _body(reader, headers)
        self._idle.append((reader, writer))
        if headers.get("content-type", "").startswith("text/event-stream"):
            body = body[body.rindex(b"data: {") + 6 :].partition(b"\n")[0]
        return json.loads(body) if "id" in message else None

    def close(self):
        for writer in self._writers:
            writer.close()


async def _body(reader, headers):
    if "transfer-encoding" not in headers:
        return await reader.readexactly(int(headers.get("content-length", 0)))
    pieces = []
    while size := int(await reader.readline(), 16):
        pieces.append(await reader.readexactly(size))
        await reader.readline()
    await reader.readline()
    return b"".join(pieces)

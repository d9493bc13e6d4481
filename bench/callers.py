"""Clients that cost as little as possible, since they share the machine with what they measure."""

import asyncio
import itertools
import json

OPENING = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench"}}
LIMIT = 1 << 28


class Caller:
    def __init__(self):
        self._ids = itertools.count()

    async def request(self, method, params):
        id = next(self._ids)
        body = json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
        response = await self.exchange(id, body.encode())
        assert "result" in response, response
        return response["result"]

    async def open(self):
        await self.request("initialize", OPENING)
        return self

    async def tools(self):
        return (await self.request("tools/list", {}))["tools"]

    async def call(self, tool, **arguments):
        result = await self.request("tools/call", {"name": tool, "arguments": arguments})
        return result["content"][0]["text"]


class StdioCaller(Caller):
    def __init__(self, process):
        super().__init__()
        self._process, self._waiting = process, {}
        self._reader = asyncio.create_task(self._read())

    async def _read(self):
        while line := await self._process.stdout.readline():
            if "method" not in (message := json.loads(line)):
                self._waiting.pop(message["id"]).set_result(message)

    async def exchange(self, id, body):
        self._waiting[id] = waiter = asyncio.Future()
        self._process.stdin.write(body + b"\n")
        return await waiter

    def close(self):
        self._reader.cancel()


class HttpCaller(Caller):
    def __init__(self, port):
        super().__init__()
        self._port, self._idle, self._session = port, [], b""

    async def exchange(self, id, body):
        if not self._idle:
            self._idle.append(await asyncio.open_connection("127.0.0.1", self._port, limit=LIMIT))
        reader, writer = self._idle.pop()
        writer.write(
            b"POST /mcp HTTP/1.1\r\nhost: 127.0.0.1\r\naccept: application/json\r\n"
            b"content-type: application/json\r\n%bcontent-length: %d\r\n\r\n%b"
            % (self._session, len(body), body)
        )
        _, *lines = (await reader.readuntil(b"\r\n\r\n")).strip().split(b"\r\n")
        headers = dict(line.split(b": ", 1) for line in lines)
        if session := headers.get(b"mcp-session-id"):
            self._session = b"mcp-session-id: %b\r\n" % session
        response = await reader.readexactly(int(headers[b"content-length"]))
        self._idle.append((reader, writer))
        return json.loads(response)

    def close(self):
        for _, writer in self._idle:
            writer.close()

"""Remote servers on loopback: real ones, and one that does whatever a test's function says."""

import json
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import httpx
import trio
import trio_websocket

from tests.support.gateway import PUPPET, free_port, listening, until
from transports.http.connection import HttpHandler
from transports.http.listener import serve_http
from transports.lines import LineSplitter

SDK_SERVER = str(Path(__file__).with_name("sdk_server.py"))
SKILLS_SERVER = str(Path(__file__).with_name("skills_server.py"))


async def start_sdk(gateway, kind, *certificate):
    port = free_port()
    await gateway.launch([sys.executable, SDK_SERVER, kind, port, *certificate])
    await until(lambda: listening(port))
    scheme = "https" if certificate else "http"
    return f"{scheme}://127.0.0.1:{port}/{'sse' if kind == 'sse' else 'mcp'}"


async def start_puppet(gateway, *flags, name="p", port=None):
    port = port or free_port()
    entry = gateway.puppet(*flags, "--http", port, name=name)
    process = await gateway.launch([entry["command"], *entry["args"]], stderr=subprocess.DEVNULL)
    await until(lambda: listening(port))
    process.port = port
    return process, {"type": "http", "url": f"http://127.0.0.1:{port}/mcp"}


async def start_websocket(nursery, argv=(sys.executable, PUPPET), *, tls=None, admit=None):
    """The SDK has no WebSocket server, so this carries frames to a stdio one. Returns the port."""

    async def serve(request):
        if admit and not admit({k.decode(): v.decode() for k, v in request.headers}):
            return await request.reject(401)
        assert "mcp" in request.proposed_subprotocols
        socket = await request.accept(subprotocol="mcp")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        async with trio.open_nursery() as inner:
            process = await inner.start(partial(trio.run_process, argv, check=False, **pipes))

            async def downward():
                splitter = LineSplitter()
                with suppress(trio_websocket.ConnectionClosed):
                    async for chunk in process.stdout:
                        for line in splitter.feed(chunk):
                            await socket.send_message(line.decode())
                inner.cancel_scope.cancel()

            inner.start_soon(downward)
            with suppress(trio_websocket.ConnectionClosed):
                while True:
                    await process.stdin.send_all((await socket.get_message()).encode() + b"\n")
            inner.cancel_scope.cancel()

    serving = partial(trio_websocket.serve_websocket, max_message_size=1 << 27)
    return (await nursery.start(serving, serve, "127.0.0.1", 0, tls)).port


class Authority:
    def __init__(self, origin):
        self.origin = origin
        self.http = httpx.AsyncClient(base_url=origin, trust_env=False)

    async def turn(self, **knobs):
        return (await self.http.post("/knobs", json=knobs)).json()


async def start_authority(gateway):
    port, script = free_port(), Path(__file__).with_name("authority.py")
    await gateway.launch([sys.executable, script, port], stdout=subprocess.DEVNULL)
    await until(lambda: listening(port))
    gateway.clients.append(authority := Authority(f"http://127.0.0.1:{port}"))
    return authority


class Scripted(HttpHandler):
    """A legacy HTTP server with one tool. `on[what]` takes over a method, a verb or a path."""

    def __init__(self, **on):
        self.on = on
        self.seen = []

    async def start(self, nursery):
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        nursery.start_soon(serve_http, listeners, self)
        self.origin = f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}"
        self.url = f"{self.origin}/mcp"
        return {"type": "http", "url": self.url}

    def count(self, what):
        return sum(name == what for name, _ in self.seen)

    def requested(self, request, response):
        is_json = "json" in request.headers.get("content-type", "")
        message = json.loads(request.body) if is_json else {}
        what = message.get("method", request.method)
        self.seen.append((what, request))
        if handler := self.on.get(what):
            return handler(message, request, response)
        self.behave(message, request, response)

    def behave(self, message, request, response):
        results = {
            "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
            "tools/list": {"tools": [{"name": "t", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": "ran"}]},
        }
        if result := results.get(message.get("method")):
            response.headers["mcp-session-id"] = f"s{self.count('initialize')}"
            response.send(200, reply(message, result))
        else:
            response.send(202 if message and "id" not in message else 405)


def reply(message, result):
    return json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}).encode()


def sse_opener(streams):
    """A handler for the GET of HTTP+SSE, which adds each stream that it opens to `streams`."""

    def open_stream(message, request, response):
        streams.append(response)
        response.start("text/event-stream")
        response.write(b"event: endpoint\ndata: /post\n\n")

    return open_stream

"""An HTTP client for the rig, over streams in memory."""

import json

import attrs
import trio
import trio.testing

from transports.protocol import MODERN_VERSION

from .rig import MODERN_META, OPENING


@attrs.frozen
class Answer:
    status: int
    headers: dict
    body: str  # As much as came with the head.
    stream: trio.abc.Stream  # For the rest.

    @property
    def json(self):
        return json.loads(self.body)


def head(verb="POST", path="/mcp", **headers):
    headers = {"host": "localhost", "content_type": "application/json"} | headers
    lines = [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    return "\r\n".join([f"{verb} {path} HTTP/1.1", *lines, "", ""]).encode()


async def answer_on(stream):
    lines, _, body = (await stream.receive_some()).decode().partition("\r\n\r\n")
    status, *lines = lines.splitlines()
    return Answer(int(status.split()[1]), dict(line.split(": ", 1) for line in lines), body, stream)


class HttpClient(trio.abc.Listener):
    """Also the listener through which it reaches the endpoint, with a connection each request."""

    def __init__(self, rig, make_streams=trio.testing.memory_stream_pair):
        self._make_streams = make_streams
        self._connects, self._arrivals = trio.open_memory_channel(0)
        rig.nursery.start_soon(rig.endpoint.serve_http, [self])

    async def accept(self):
        return await self._arrivals.receive()

    async def aclose(self):
        await self._arrivals.aclose()

    async def connect(self):
        ours, theirs = self._make_streams()
        await self._connects.send(theirs)
        return ours

    async def send(self, verb, body="", path="/mcp", on=None, **headers):
        """`on` is the stream of an earlier answer, to use its connection again."""
        ours = on or await self.connect()
        await ours.send_all(head(verb, path, content_length=len(body), **headers) + body.encode())
        return await answer_on(ours)

    async def post(self, method, params, **headers):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return await self.send("POST", json.dumps(message), **headers)

    async def post_modern(self, method, params, meta=(), **headers):
        mirrors = {"mcp_protocol_version": MODERN_VERSION, "mcp_method": method}
        mirrors |= {"mcp_name": params["name"]} if "name" in params else {}
        return await self.post(
            method, params | {"_meta": MODERN_META | dict(meta)}, **mirrors | headers
        )

    async def join(self, capabilities=(), **headers):
        opening = OPENING | {"capabilities": dict(capabilities)}
        return (await self.post("initialize", opening, **headers)).headers["mcp-session-id"]

    async def ping(self, session, **headers):
        return (await self.post("ping", {}, mcp_session_id=session, **headers)).status

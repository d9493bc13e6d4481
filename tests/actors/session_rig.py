"""A legacy HTTP session that a test takes from one endpoint to another."""

import json
import re

import trio

from .http_rig import HttpClient
from .rig import OPENING

NOTE = "note://a"
LISTS = [f"notifications/{each}/list_changed" for each in ("prompts", "resources", "tools")]
UPDATED = "notifications/resources/updated"


class Stream:
    """The response to a GET, or to a call that has begun to stream."""

    def __init__(self, answer):
        assert answer.status == 200, answer.body
        self.connection, self.unread = answer.stream, answer.body

    async def next(self):
        """Returns the next message, or None at the end."""
        with trio.fail_after(60):
            while not (found := re.search(r"data: (.*)\n\n", self.unread)):
                if self.unread.endswith("0\r\n\r\n"):
                    return None
                self.unread += (await self.connection.receive_some()).decode()
        self.unread = self.unread[found.end() :]
        return json.loads(found[1])

    async def methods(self, count):
        return sorted([(await self.next())["method"] for _ in range(count)])


class Session:
    def __init__(self, id, headers):
        self.id, self.headers = id, headers | {"mcp_session_id": id}

    @classmethod
    async def open(cls, rig, opening=(), **headers):
        answer = await http_of(rig).post("initialize", OPENING | dict(opening), **headers)
        await answer.stream.aclose()
        return cls(answer.headers["mcp-session-id"], headers)

    async def send(self, rig, verb, body="", **headers):
        return await http_of(rig).send(verb, body, **self.headers | headers)

    async def post(self, rig, message, **headers):
        answer = await self.send(rig, "POST", json.dumps({"jsonrpc": "2.0", **message}), **headers)
        await answer.stream.aclose()
        return answer

    async def ask(self, rig, method, id=1, **params):
        return (await self.post(rig, {"id": id, "method": method, "params": params})).json

    async def notify(self, rig, what, **params):
        answer = await self.post(rig, {"method": f"notifications/{what}", "params": params})
        assert answer.status == 202

    async def ping(self, rig, **headers):
        return (await self.post(rig, {"id": 0, "method": "ping"}, **headers)).status

    async def delete(self, rig):
        return await self.send(rig, "DELETE")

    async def stream(self, rig):
        return Stream(await self.send(rig, "GET"))


def http_of(rig):
    if not hasattr(rig, "http"):
        rig.http = HttpClient(rig)
    return rig.http

"""Sessions and origins, over streams in memory."""

import json

import attrs
import pytest
import trio
import trio.testing

from actors.endpoint.http.origins import Origins

from .rig import OPENING, FakeServer, open_rig, settle


@attrs.frozen
class Answer:
    status: int
    headers: dict
    stream: trio.abc.Stream  # For what follows the head.


class Door(trio.abc.Listener):
    """A listener without a socket, and the client that comes in by it."""

    def __init__(self, rig):
        self._knocks, self._arrivals = trio.open_memory_channel(0)
        rig.nursery.start_soon(rig.endpoint.serve_http, [self])

    async def accept(self):
        return await self._arrivals.receive()

    async def aclose(self):
        await self._arrivals.aclose()

    async def send(self, verb, body="", **headers):
        ours, theirs = trio.testing.memory_stream_pair()
        await self._knocks.send(theirs)
        usual = {"host": "localhost", "content_type": "application/json"}
        headers = usual | headers | {"content_length": len(body)}
        lines = [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
        await ours.send_all("\r\n".join([f"{verb} /mcp HTTP/1.1", *lines, "", body]).encode())
        status, *head = (await ours.receive_some()).decode().partition("\r\n\r\n")[0].splitlines()
        return Answer(int(status.split()[1]), dict(line.split(": ", 1) for line in head), ours)

    async def post(self, method, params, **headers):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return await self.send("POST", json.dumps(message), **headers)

    async def join(self):
        return (await self.post("initialize", OPENING)).headers["mcp-session-id"]

    async def ping(self, session):
        return (await self.post("ping", {}, mcp_session_id=session)).status


async def test_at_the_cap_only_a_session_idle_for_a_minute_makes_room(autojump_clock):
    async with open_rig(limits={"sessions": 2}) as rig:
        door = Door(rig)
        active, idle = await door.join(), await door.join()
        await trio.sleep(59)
        refusal = await door.post("initialize", OPENING)
        assert (refusal.status, refusal.headers["retry-after"]) == (503, "1")
        await door.ping(active)
        await trio.sleep(1)
        new = await door.join()
        assert [await door.ping(each) for each in (active, idle, new)] == [200, 404, 200]


async def test_a_session_expires_unless_it_is_used_or_has_a_stream_open(autojump_clock):
    async with open_rig(limits={"session_timeout": 100}) as rig:
        door = Door(rig)
        idle, used, streaming = [await door.join() for _ in range(3)]
        side = await door.send("GET", mcp_session_id=streaming)
        await trio.sleep(99)
        await door.ping(used)
        await trio.sleep(2)
        assert [await door.ping(each) for each in (idle, used, streaming)] == [404, 200, 200]
        await side.stream.aclose()
        await trio.sleep(106)
        assert await door.ping(streaming) == 404


async def test_a_long_call_has_a_heartbeat_and_ends_with_its_session(autojump_clock):
    async with open_rig(server := FakeServer()) as rig:
        door = Door(rig)
        session = await door.join()
        call = await door.post("tools/call", {"name": "mcp__s__hold"}, mcp_session_id=session)
        assert (call.headers["content-type"], trio.current_time()) == ("text/event-stream", 10)
        assert await call.stream.receive_some()
        assert trio.current_time() == 20
        await door.send("DELETE", mcp_session_id=session)
        await settle()
        assert server.peer.cancelled == [server.held[0].id]
        assert await door.ping(session) == 404


async def test_only_a_listed_origin_is_given_cors_headers(autojump_clock):
    async with open_rig(endpoint={"allowed_origins": ["https://app.test"]}) as rig:
        door = Door(rig)
        answers = [
            await door.post("initialize", OPENING, origin=origin)
            for origin in ("https://app.test", "http://localhost:3000", "https://other.test")
        ]
    seen = [(each.status, each.headers.get("access-control-allow-origin")) for each in answers]
    assert seen == [(200, "https://app.test"), (200, None), (403, None)]


@pytest.mark.parametrize(
    ("host", "origin", "objection"),
    [
        ("LOCALHOST:8000", None, None),
        ("127.0.0.1:8000", "http://[::1]:3000", None),
        ("box.test:8000", "https://APP.test", None),
        (None, None, "Host"),
        ("other.test", None, "Host"),
        ("localhost.other.test", None, "Host"),
        ("other.test@localhost", None, "Host"),
        ("localhost:port", None, "Host"),
        ("[::1", None, "Host"),
        ("localhost", "null", "Origin"),
        ("localhost", "", "Origin"),
        ("localhost", "http://app.test", "Origin"),
        ("localhost", "http://localhost.other.test", "Origin"),
        ("localhost", "http://localhost@other.test", "Origin"),
    ],
)
def test_hosts_and_origins_must_be_loopback_or_listed(host, origin, reason_to_refuse):
    said = Origins(["Box.test"], ["https://app.test/"]).reason_to_refuse(host, origin)
    assert said.startswith(f"This {reason_to_refuse} ") if reason_to_refuse else said is None

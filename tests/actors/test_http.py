"""Sessions and origins, over streams in memory."""

import sys

import pytest
import trio
import trio.testing

from actors.approvals import ApprovalAnswer
from actors.endpoint.http.origins import Origins

from .http_rig import HttpClient
from .rig import OPENING, FakeServer, open_rig, settle


async def test_at_the_cap_the_longest_idle_session_gives_way(autojump_clock):
    async with open_rig(limits={"sessions": 2}) as rig:
        http = HttpClient(rig)
        active, idle = await http.join(), await http.join()
        await http.ping(active)
        new = await http.join()
        assert [await http.ping(each) for each in (active, idle, new)] == [200, 404, 200]
        for session in active, new:
            await http.send("GET", mcp_session_id=session)
        refusal = await http.post("initialize", OPENING)
        assert (refusal.status, refusal.headers["retry-after"]) == (503, "1")


async def test_a_session_expires_unless_it_is_used_or_has_a_stream_open(autojump_clock):
    async with open_rig(limits={"session_timeout": 100}) as rig:
        http = HttpClient(rig)
        idle, used, streaming = [await http.join() for _ in range(3)]
        side = await http.send("GET", mcp_session_id=streaming)
        await trio.sleep(99)
        await http.ping(used)
        await trio.sleep(2)
        assert [await http.ping(each) for each in (idle, used, streaming)] == [404, 200, 200]
        await side.stream.aclose()
        await trio.sleep(106)
        assert await http.ping(streaming) == 404


async def test_a_long_call_has_a_heartbeat_and_ends_with_its_session(autojump_clock):
    async with open_rig(server := FakeServer()) as rig:
        http = HttpClient(rig)
        session = await http.join()
        call = await http.post("tools/call", {"name": "mcp__s__hold"}, mcp_session_id=session)
        assert (call.headers["content-type"], trio.current_time()) == ("text/event-stream", 10)
        assert await call.stream.receive_some()
        assert trio.current_time() == 20
        await http.send("DELETE", mcp_session_id=session)
        await settle()
        assert server.peer.cancelled == [server.held[0].id]
        assert await http.ping(session) == 404


async def test_only_a_listed_origin_is_given_cors_headers(autojump_clock):
    async with open_rig(endpoint={"allowed_origins": ["https://app.test"]}) as rig:
        http = HttpClient(rig)
        answers = [
            await http.post("initialize", OPENING, origin=origin)
            for origin in ("https://app.test", "http://localhost:3000", "https://other.test")
        ]
    seen = [(each.status, each.headers.get("access-control-allow-origin")) for each in answers]
    assert seen == [(200, "https://app.test"), (200, None), (403, None)]


@pytest.mark.parametrize(
    ("host", "origin", "reason_to_refuse"),
    [
        ("LOCALHOST:8000", None, None),
        ("127.0.0.1:8000", "http://[::1]:3000", None),
        ("box.test:8000", "https://APP.test", None),
        ("", None, "Host"),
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


async def test_a_reload_that_revokes_a_token_ends_what_it_holds_open(autojump_clock):
    clients = {name: {"token": name * 16} for name in "ab"}
    a, b = ({"authorization": f"Bearer {name * 16}"} for name in "ab")
    async with open_rig(server := FakeServer(), clients=clients) as rig:
        http, hold = HttpClient(rig), {"name": "mcp__s__hold"}
        revoked, kept = await http.join(**a), await http.join(**b)
        await http.post("tools/call", hold, mcp_session_id=revoked, **a)
        await http.post_modern("tools/call", hold, **a)
        await http.post("tools/call", hold, mcp_session_id=kept, **b)
        await rig.reload(clients=clients | {"a": {"token": "c" * 16}})
        await settle()
        assert server.peer.cancelled == [asked.id for asked in server.held[:2]]
        assert await http.ping(revoked, authorization=f"Bearer {'c' * 16}") == 404
        assert await http.ping(kept, **b) == 200


async def test_a_client_that_does_not_read_loses_progress_but_not_its_result(autojump_clock):
    async with open_rig(server := FakeServer()) as rig:
        http = HttpClient(rig, trio.testing.lockstep_stream_pair)
        call = await http.post_modern("tools/call", {"name": "mcp__s__hold"}, {"progressToken": 1})
        token = server.held[0].params["_meta"]["progressToken"]
        for step in range(20):
            server.peer.notify("progress", progressToken=token, progress=step, message="x" * 2**20)
        server.held[0].answer(content=[], done=True)
        await settle()
        received = b""
        while b'"done":true' not in received[-200:]:
            received += await call.stream.receive_some(2**20)
        assert received.count(b"notifications/progress") == 4


async def test_an_internal_error_in_one_request_is_its_500_alone(autojump_clock, monkeypatch):
    async with open_rig(expected_error="An HTTP request failed") as rig:
        session = await (http := HttpClient(rig)).join()
        monkeypatch.setitem(sys.modules, "prometheus_client", None)  # As without descriptors.
        assert (await http.send("GET", path="/metrics")).status == 500
        assert await http.ping(session) == 200


async def test_hanging_up_cancels_a_legacy_call_only_while_it_awaits_approval(autojump_clock):
    async with open_rig(server := FakeServer(), permissions={"ask": ["mcp__s__echo"]}) as rig:
        withdrawn = rig.add_approver(ApprovalAnswer.ONCE, after=60)
        session = await (http := HttpClient(rig)).join()
        for name in "mcp__s__echo", "mcp__s__hold":
            call = await http.post("tools/call", {"name": name}, mcp_session_id=session)
            await call.stream.aclose()
        await trio.sleep(100)
        assert len(withdrawn) == 1 and server.asked("tools/call") == server.held
        assert not server.peer.cancelled

"""What the HTTP endpoint refuses, and its probes and metrics."""

import json

import pytest
import trio

from actors.endpoint import client
from transports.jsonrpc import INVALID_PARAMS, INVALID_REQUEST
from transports.protocol import HEADER_MISMATCH, PROTOCOL_VERSION, UNSUPPORTED_VERSION

from .http_rig import HttpClient, answer_on
from .rig import OPENING, FakeServer, open_rig, settle, tool
from .test_relay import librarian

ECHO = {"name": "mcp__s__echo"}
CLIENTS = {"wide": {"token": "w" * 16}, "narrow": {"token": "n" * 16, "servers": ["a"]}}
WIDE, NARROW = ({"authorization": f"Bearer {letter * 16}"} for letter in "wn")
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
NOTICE = {"jsonrpc": "2.0", "method": "notifications/initialized"}


async def batch(http, *items, version="2025-03-26"):
    opened = await http.post("initialize", OPENING | {"protocolVersion": version})
    return await http.send(
        "POST", json.dumps(items), mcp_session_id=opened.headers["mcp-session-id"]
    )


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"content_type": "text/plain"}, 415),
        ({"content_encoding": "gzip"}, 415),
        ({"mcp_protocol_version": "1999-01-01"}, 400),
        ({"host": "other.test"}, 403),
    ],
)
async def test_a_request_in_a_session_needs_the_right_headers(autojump_clock, headers, status):
    async with open_rig() as rig:
        http = HttpClient(rig)
        assert await http.ping(await http.join(), **headers) == status


async def test_what_is_not_a_request_in_a_session_gets_its_own_status(autojump_clock):
    async with open_rig() as rig:
        session = await (http := HttpClient(rig)).join()
        answers = [
            await http.send("POST", "{", mcp_session_id=session),
            await http.post("ping", {}),
            await http.post("initialize", {}),
            await http.send("GET", mcp_session_id=session, accept="application/json"),
            await http.send("GET", path="/.well-known/oauth-protected-resource"),
        ]
        assert [each.status for each in answers] == [400, 400, 400, 406, 404]


async def test_a_preflight_needs_no_token_but_a_listed_origin(autojump_clock):
    async with open_rig(
        endpoint={"allowed_origins": ["https://app.test"]}, clients={"wide": CLIENTS["wide"]}
    ) as rig:
        http = HttpClient(rig)
        for origin, status in ("https://app.test", 204), ("https://other.test", 403):
            assert (await http.send("OPTIONS", origin=origin)).status == status


@pytest.mark.parametrize("given", ["", "Bearer", f"Basic {'w' * 16}", "Bearer a.b.c"])
async def test_anything_but_a_known_bearer_token_gets_a_challenge(autojump_clock, given):
    async with open_rig(FakeServer("a"), clients=CLIENTS) as rig:
        answer = await HttpClient(rig).post("initialize", OPENING, authorization=given)
        assert answer.status == 401 and answer.headers["www-authenticate"].startswith("Bearer ")


async def test_only_its_owner_can_listen_to_a_session_or_end_it(autojump_clock):
    async with open_rig(FakeServer("a"), clients=CLIENTS) as rig:
        session = await (http := HttpClient(rig)).join(**WIDE)
        for verb in "GET", "DELETE":
            assert (await http.send(verb, mcp_session_id=session, **NARROW)).status == 404
        assert await http.ping(session, **WIDE) == 200


async def test_each_request_on_one_connection_has_the_rights_of_its_own_token(autojump_clock):
    async with open_rig(FakeServer("a"), FakeServer(), clients=CLIENTS) as rig:
        first = await (http := HttpClient(rig)).post_modern("tools/call", ECHO, **WIDE)
        second = await http.post_modern("tools/call", ECHO, on=first.stream, **NARROW)
        assert "result" in first.json and "Unknown tool" in second.json["error"]["message"]


@pytest.mark.parametrize(
    "header", ["mcp_protocol_version", "mcp_method", "mcp_name", "mcp_param_a"]
)
async def test_a_header_that_contradicts_the_body_is_refused(autojump_clock, header):
    schema = {"type": "object", "properties": {"a": {"type": "string", "x-mcp-header": "A"}}}
    async with open_rig(server := FakeServer(tools=[tool("echo", inputSchema=schema)])) as rig:
        http, params = HttpClient(rig), ECHO | {"arguments": {"a": "true"}}
        assert (await http.post_modern("tools/call", params, mcp_param_a="true")).status == 200
        headers = {"mcp_param_a": "true", header: "false"}
        answer = await http.post_modern("tools/call", params, **headers)
        assert (answer.status, answer.json["error"]["code"]) == (400, HEADER_MISMATCH)
        assert len(server.asked("tools/call")) == 1


async def test_an_unknown_revision_is_told_which_is_supported(autojump_clock):
    async with open_rig() as rig:
        answer = await HttpClient(rig).post_modern(
            "tools/list", {}, {PROTOCOL_VERSION: "2099-01-01"}, mcp_protocol_version="2099-01-01"
        )
        assert (answer.status, answer.json["error"]["code"]) == (400, UNSUPPORTED_VERSION)
        assert answer.json["error"]["data"]["supported"] == ["2026-07-28"]


async def test_a_listener_must_accept_an_event_stream(autojump_clock):
    async with open_rig() as rig:
        answer = await HttpClient(rig).post_modern(
            "subscriptions/listen", {"notifications": {}}, accept="application/json"
        )
        assert answer.json["error"]["code"] == INVALID_PARAMS


async def test_a_bad_item_of_a_batch_fails_alone(autojump_clock):
    opening = PING | {"id": 2, "method": "initialize", "params": OPENING}
    async with open_rig() as rig:
        answer = await batch(HttpClient(rig), PING, NOTICE, opening, 7)
        codes = {each.get("id"): each.get("error", {}).get("code") for each in answer.json}
        assert codes == {1: None, 2: INVALID_REQUEST, None: INVALID_REQUEST}


async def test_a_batch_of_notifications_is_accepted_and_a_later_revisions_refused(autojump_clock):
    async with open_rig() as rig:
        assert (await batch(http := HttpClient(rig), NOTICE)).status == 202
        assert (await batch(http, PING, version="2025-06-18")).status == 400


async def test_readiness_comes_with_the_tools_and_goes_with_the_drain(autojump_clock):
    async with open_rig(FakeServer(start_delay=1)) as rig:
        http = HttpClient(rig)

        async def probes():
            return [(await http.send("GET", path=path)).status for path in ("/healthz", "/readyz")]

        assert await probes() == [200, 503]
        await rig.listed()
        assert await probes() == [200, 200]
        await rig.endpoint.drain(1000)
        assert await probes() == [200, 503]


@pytest.mark.parametrize("verb", ["GET", "HEAD", "OPTIONS"])
async def test_only_the_probes_answer_a_balancers_host(autojump_clock, verb):
    async with open_rig(FakeServer(start_delay=1)) as rig:
        http, paths = HttpClient(rig), ["/healthz", "/readyz", "/metrics", "/mcp", "/"]
        answers = [await http.send(verb, path=path, host="10.0.0.7:8765") for path in paths]
        assert [each.status for each in answers] == [200, 503, 403, 403, 403]


async def test_a_probe_refuses_a_foreign_origin(autojump_clock):
    async with open_rig() as rig:
        page = {"host": "other.test", "origin": "http://other.test"}
        assert (await HttpClient(rig).send("GET", path="/readyz", **page)).status == 403


@pytest.mark.parametrize(("path", "status"), [(b"/healthz", 200), (b"/mcp", 401)])
async def test_http_1_0_needs_no_host(autojump_clock, path, status):
    async with open_rig(FakeServer("a"), clients=CLIENTS) as rig:
        stream = await HttpClient(rig).connect()
        await stream.send_all(b"GET %b HTTP/1.0\r\n\r\n" % path)
        assert (await answer_on(stream)).status == status


async def test_metrics_need_a_token_and_show_only_its_servers(autojump_clock):
    async with open_rig(FakeServer("a"), FakeServer("hidden"), clients=CLIENTS) as rig:
        http = HttpClient(rig)
        nobody, wide, narrow = [
            await http.send("GET", path="/metrics", **token) for token in ({}, WIDE, NARROW)
        ]
        assert nobody.status == 401 and 'server="hidden"' in wide.body
        assert 'server="a"' in narrow.body and "hidden" not in narrow.body


async def test_a_new_stream_gets_the_latest_of_each_missed_update_up_to_a_limit(
    autojump_clock, monkeypatch
):
    monkeypatch.setattr(client, "MAX_UNDELIVERED", 2)
    async with open_rig(server := librarian("s")) as rig:
        session = await (http := HttpClient(rig)).join()
        for n in 1, 2, 3:
            await http.post("resources/subscribe", {"uri": f"t://{n}"}, mcp_session_id=session)
        for n in 1, 1, 2, 3:
            server.peer.notify("resources/updated", uri=f"t://{n}")
        await settle()
        stream = await http.send("GET", mcp_session_id=session)
        heard = stream.body
        with trio.move_on_after(1):
            async for chunk in stream.stream:
                heard += chunk.decode()
        assert [heard.count(f"t://{n}") for n in (1, 2, 3)] == [1, 1, 0]

"""Big results: who can read on, and for how long."""

import pytest
import trio

from transports.protocol import CLIENT_INFO, Era

from .http_rig import HttpClient
from .rig import FakeServer, open_rig, tool

PAGED = {"max_result_chars": 1000}
LONG = "".join(f"{n:04} " for n in range(300))
BIG = {"name": "mcp__s__big"}


def verbose(definition=None, **result):
    server = FakeServer(tools=[definition or tool("big")])
    result = result or {"content": [{"type": "text", "text": LONG}]}
    server.handlers["tools/call"] = lambda asked: asked.answer(**result)
    return server


async def link(client):
    return (await client.ask("tools/call", **BIG))["result"]["content"][1]["uri"]


async def can_read(client, uri):
    return "result" in await client.ask("resources/read", uri=uri)


async def link_over_http(http, meta=(), **headers):
    answer = await http.post_modern("tools/call", BIG, meta, **headers)
    return answer.json["result"]["content"][1]["uri"]


async def can_read_over_http(http, uri, meta=(), **headers):
    answer = await http.post_modern("resources/read", {"uri": uri}, meta, mcp_name=uri, **headers)
    return "result" in answer.json


async def test_in_search_mode_the_caller_alone_reads_on_through_call_tool(autojump_clock):
    async with open_rig(verbose(), endpoint=PAGED | {"mode": "search"}) as rig:
        caller = rig.client()
        first = (await caller.ask("tools/call", name="call_tool", arguments=BIG))["result"]
        read = {"name": "read_result", "arguments": {"uri": first["content"][1]["uri"]}}
        mine, theirs = [
            (await client.ask("tools/call", name="call_tool", arguments=read))["result"]
            for client in (caller, rig.client())
        ]
        pages = [each["content"][0]["text"].split("\n")[0] for each in (first, mine)]
        assert "".join(pages) == LONG[:1400]
        assert theirs["isError"] and "not yours" in theirs["content"][0]["text"]


async def test_a_big_result_can_be_read_for_fifteen_minutes(autojump_clock):
    async with open_rig(verbose(), endpoint=PAGED) as rig:
        uri = await link(client := rig.client())
        await trio.sleep(899)
        assert await can_read(client, uri)
        await trio.sleep(2)
        assert not await can_read(client, uri)


async def test_when_memory_is_short_the_oldest_result_expires(autojump_clock):
    server = verbose(content=[{"type": "text", "text": "x" * (3 << 20)}])
    async with open_rig(server, endpoint=PAGED, limits={"memory_mb": 8}) as rig:
        client = rig.client()
        uris = [await link(client) for _ in range(3)]
        assert [await can_read(client, uri) for uri in uris] == [False, True, True]


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("direct", [False, True])
async def test_big_structured_content_stays_only_in_a_direct_call_with_an_output_schema(
    autojump_clock, typed, direct
):
    definition = tool("big", **{"outputSchema": {"type": "object"}} if typed else {})
    server = verbose(definition, content=[], structuredContent={"all": LONG})
    async with open_rig(server, endpoint=PAGED | {"mode": "search"}) as rig:
        params = BIG if direct else {"name": "call_tool", "arguments": BIG}
        result = (await rig.client().ask("tools/call", **params))["result"]
    if typed and direct:
        assert result["structuredContent"] == {"all": LONG}
    else:
        assert "structuredContent" not in result
        assert result["content"][0]["text"].startswith('{"all":"0000 ')


async def test_a_program_takes_a_result_whole(autojump_clock):
    async with open_rig(verbose(), endpoint=PAGED) as rig:
        await (client := rig.client(Era.LEGACY, native=True)).open()
        assert (await client.ask("tools/call", **BIG))["result"]["content"][0]["text"] == LONG


@pytest.mark.parametrize(("limits", "pause"), [({"sessions": 1}, 6), ({"session_timeout": 60}, 66)])
async def test_a_client_with_no_session_is_known_by_name_until_it_idles_or_is_crowded_out(
    autojump_clock, limits, pause
):
    one, two = ({CLIENT_INFO: {"name": name}} for name in ("one", "two"))
    async with open_rig(verbose(), endpoint=PAGED, limits=limits) as rig:
        uri = await link_over_http(http := HttpClient(rig), one)
        assert await can_read_over_http(http, uri, one)
        assert not await can_read_over_http(http, uri, two)
        await trio.sleep(pause)
        assert not await can_read_over_http(http, uri, one)


async def test_a_new_token_does_not_inherit_the_results_of_a_revoked_one(autojump_clock):
    old, new = "o" * 16, "n" * 16
    async with open_rig(verbose(), endpoint=PAGED, clients={"a": {"token": old}}) as rig:
        uri = await link_over_http(http := HttpClient(rig), authorization=f"Bearer {old}")
        assert await can_read_over_http(http, uri, authorization=f"Bearer {old}")
        await rig.reload(clients={"a": {"token": new}})
        assert not await can_read_over_http(http, uri, authorization=f"Bearer {new}")

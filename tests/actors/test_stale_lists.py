"""Lists that change unannounced: `ttlMs`, unknown tools and mismatched headers."""

import pytest
import trio

from actors.approvals import ApprovalAnswer
from transports.jsonrpc import INVALID_PARAMS, METHOD_NOT_FOUND
from transports.protocol import HEADER_MISMATCH

from .rig import FakeServer, ignore, open_rig, tool


def with_ttl(ttl, **keys):
    server = FakeServer(tools=[tool("old")], **keys)
    server.handlers["tools/list"] = lambda asked: asked.answer(tools=server.tools, ttlMs=ttl)
    return server


def count_lists(server):
    return len(server.asked("tools/list"))


@pytest.mark.parametrize("capabilities", [{}, {"sampling": {}}], ids=["main", "variant"])
async def test_a_list_is_fetched_when_it_is_needed_after_its_ttl(autojump_clock, capabilities):
    async with open_rig(server := with_ttl(30_000)) as rig:
        await (client := await rig.client().declare(capabilities)).tool_names()
        server.tools, before = [tool("new")], count_lists(server)
        await trio.sleep(29)
        assert await client.tool_names() == ["mcp__s__old"]
        await trio.sleep(1000)
        assert count_lists(server) == before
        assert await client.tool_names() == ["mcp__s__new"]


async def test_the_least_ttl_of_any_page_counts(autojump_clock):
    def list_tools(asked):
        page = {"ttlMs": 99_000} if "cursor" in asked.params else {"ttlMs": 1000, "nextCursor": "1"}
        asked.answer(tools=server.tools, **page)

    server = FakeServer()
    server.handlers["tools/list"] = list_tools
    async with open_rig(server) as rig:
        await trio.sleep(2)
        server.tools = [tool("new")]
        assert await rig.client().tool_names() == ["mcp__s__new"]


@pytest.mark.parametrize("ttl", [0, -5])
@pytest.mark.parametrize(("announces", "fewest", "most"), [(True, 8, 15), (False, 90, 110)])
async def test_a_ttl_of_zero_is_not_a_request_for_each_listing(
    autojump_clock, ttl, announces, fewest, most
):
    server = with_ttl(ttl)
    server.capabilities = {"tools": {"listChanged": announces}}
    async with open_rig(server) as rig:
        client = rig.client()
        for _ in range(400):
            await client.tool_names()
            await trio.sleep(0.25)
    assert fewest <= count_lists(server) <= most


@pytest.mark.parametrize("ttl", [None, "soon"])
async def test_a_list_without_a_ttl_lasts(autojump_clock, ttl):
    async with open_rig(server := with_ttl(ttl)) as rig:
        await trio.sleep(1000)
        await rig.client().tool_names()
    assert count_lists(server) == 1


async def test_an_expired_list_serves_while_its_server_is_slow(autojump_clock):
    async with open_rig(server := with_ttl(1000, pin=True)) as rig:
        await trio.sleep(20)
        server.handlers["tools/list"], client = ignore, rig.client()
        assert await client.tool_names() == await client.tool_names() == ["mcp__s__old"]
        assert "result" in await client.ask("tools/call", name="mcp__s__old")
        assert trio.current_time() == 22


async def test_an_expired_list_does_not_start_an_idle_server(autojump_clock):
    async with open_rig(server := with_ttl(1000, idle_timeout=5)) as rig:
        await trio.sleep(20)
        assert await rig.client().tool_names() == ["mcp__s__old"]
    assert len(server.peers) == 1


async def test_a_bad_tool_is_warned_of_once(autojump_clock, caplog):
    async with open_rig(server := with_ttl(1000)) as rig:
        server.tools.append({"description": "It has no name."})
        for _ in range(3):
            await (await rig.client().declare({"sampling": {}})).tool_names()
            await trio.sleep(2)
    assert caplog.text.count("withheld") == 1


def failing_with(text):
    return lambda asked: asked.answer(isError=True, content=[{"type": "text", "text": text}])


@pytest.mark.parametrize(
    ("respond", "lists_again"),
    [
        (lambda asked: asked.refuse(INVALID_PARAMS), True),
        (lambda asked: asked.refuse(METHOD_NOT_FOUND), True),
        (lambda asked: asked.refuse(HEADER_MISMATCH), True),
        (failing_with("Unknown tool: echo"), True),
        (failing_with("MCP error -32602: Tool echo not found"), True),
        (failing_with("The file was not found."), False),
        (lambda asked: asked.answer(isError=False, content=["Unknown tool"]), False),
        (lambda asked: asked.refuse(-32603), False),
    ],
)
async def test_a_response_that_suggests_a_change(autojump_clock, respond, lists_again):
    async with open_rig(server := FakeServer()) as rig:
        await rig.listed()
        server.tools, server.handlers["tools/call"] = [tool("new")], respond
        await (client := rig.client()).ask("tools/call", name="mcp__s__echo")
        assert (await client.tool_names() == ["mcp__s__new"]) == lists_again
    assert len(server.asked("tools/call")) == 1


@pytest.mark.parametrize("prefix", ["mcp__s__", ""])
async def test_an_unknown_name_is_looked_for_at_its_server_once_a_second(autojump_clock, prefix):
    async with open_rig(server := FakeServer(prefix=prefix), other := FakeServer("other")) as rig:
        await rig.listed()
        server.tools, client = [tool("new")], rig.client()
        assert "result" in await client.ask("tools/call", name=f"{prefix}new")
        for _ in range(20):
            await trio.sleep(0.125)
            assert "error" in await client.ask("tools/call", name=f"{prefix}nothing")
    assert (count_lists(server), count_lists(other)) == (4, 1)


def wanting_a_header(**keys):
    """Its tool has got a header since it was listed."""

    def call_tool(asked):
        if asked.peer.requests[-1].headers == {"mcp-param-region": "eu"}:
            return asked.answer(content=[])
        asked.refuse(HEADER_MISMATCH)

    def list_tools(asked):
        server.list_tools(asked)
        region = {"type": "string", "x-mcp-header": "Region"}
        server.tools = [tool("t", inputSchema={"type": "object", "properties": {"region": region}})]

    server = FakeServer(type="http", tools=[tool("t")], **keys)
    server.handlers |= {"tools/call": call_tool, "tools/list": list_tools}
    return server


async def call_with_region(rig):
    return await rig.client().ask("tools/call", name="mcp__s__t", arguments={"region": "eu"})


async def test_a_call_is_sent_again_with_the_headers_that_its_tool_now_has(autojump_clock):
    async with open_rig(server := wanting_a_header()) as rig:
        assert "result" in await call_with_region(rig)
    assert len(server.asked("tools/call")) == 2


@pytest.mark.parametrize("pin", [True, False], ids=["pinned", "approved"])
async def test_but_not_if_the_tool_was_allowed_as_it_was(autojump_clock, pin):
    permissions = {"ask": [] if pin else ["mcp__s__t"]}
    async with open_rig(server := wanting_a_header(pin=pin), permissions=permissions) as rig:
        rig.add_approver(ApprovalAnswer.ONCE, after=0)
        assert (await call_with_region(rig))["error"]["code"] == HEADER_MISMATCH
    assert len(server.asked("tools/call")) == 1

"""Search mode: two tools in place of all, under the same rules."""

import json

import pytest
import trio

from transports.jsonrpc import INVALID_PARAMS

from .rig import FakeServer, open_rig, tool

SEARCH = {"mode": "search"}
ECHO = "mcp__s__echo"


def text(response):
    return response["result"]["content"][0]["text"]


async def search(client, **arguments):
    return await client.ask("tools/call", name="search_tools", arguments=arguments)


async def found(client, **arguments):
    return [each["name"] for each in json.loads(text(await search(client, **arguments)))["tools"]]


async def call_tool(client, name, arguments=None, **outer):
    inner = {"name": name, "arguments": arguments or {}}
    return await client.ask("tools/call", name="call_tool", arguments=inner, **outer)


async def test_the_listing_is_two_tools_and_those_marked_to_load_always(autojump_clock):
    tools = [tool("echo"), tool("hold"), tool("own", _meta={"anthropic/alwaysLoad": True})]
    async with open_rig(FakeServer(tools=tools, always_load=["echo"]), endpoint=SEARCH) as rig:
        assert await rig.client().tool_names() == ["search_tools", "call_tool", ECHO, "mcp__s__own"]


async def test_a_search_waits_for_a_server_and_returns_whole_definitions(autojump_clock):
    weather = tool("sky", description="The weather.")
    server = FakeServer(tools=[weather, tool("echo")], start_delay=1)
    async with open_rig(server, endpoint=SEARCH) as rig:
        result = json.loads(text(await search(rig.client(), query="weather")))
        assert result == {"tools": [weather | {"name": "mcp__s__sky"}]}


async def test_a_search_returns_five_tools_by_default_and_fifty_at_most(autojump_clock):
    tools = [tool(f"t{n}", description="The weather.") for n in range(60)]
    async with open_rig(FakeServer(tools=tools), endpoint=SEARCH) as rig:
        for limit, count in ({}, 5), ({"limit": 2}, 2), ({"limit": 1000}, 50):
            assert len(await found(rig.client(), query="weather", **limit)) == count


@pytest.mark.parametrize(
    "arguments", [{}, {"query": 1}, {"query": "a", "limit": -1}, {"query": "a", "limit": "many"}]
)
async def test_a_search_with_bad_arguments_gets_advice(autojump_clock, arguments):
    async with open_rig(FakeServer(), endpoint=SEARCH) as rig:
        response = await search(rig.client(), **arguments)
        assert response["result"]["isError"] and "Give a query" in text(response)


@pytest.mark.parametrize("rule", [ECHO, "mcp__s"])
async def test_a_hidden_tool_is_neither_listed_nor_found_nor_called(autojump_clock, rule):
    servers = FakeServer(always_load=True), FakeServer("other")
    async with open_rig(*servers, endpoint=SEARCH) as rig:
        client = rig.client()
        assert ECHO in await found(client, query="echo")
        await rig.reload(permissions={"deny": [rule]})
        assert ECHO not in await client.tool_names()
        assert await found(client, query="echo") == ["mcp__other__echo"]
        error = (await call_tool(client, ECHO))["error"]
        assert error == {"code": INVALID_PARAMS, "message": f"Unknown tool: {ECHO}."}
        assert not servers[0].asked("tools/call")


async def test_the_search_tool_names_only_the_servers_that_are_not_hidden(autojump_clock):
    servers = FakeServer("seen"), FakeServer("hidden")
    async with open_rig(*servers, endpoint=SEARCH, permissions={"deny": ["mcp__hidden"]}) as rig:
        listed = (await rig.client().ask("tools/list"))["result"]["tools"]
        assert listed[0]["description"].endswith("these servers: seen")


@pytest.mark.parametrize("form", [dict, json.dumps])
async def test_call_tool_checks_arguments_given_as_an_object_or_as_text(autojump_clock, form):
    rules = {"deny": [f"{ECHO}(a:1)"]}
    async with open_rig(server := FakeServer(), endpoint=SEARCH, permissions=rules) as rig:
        assert "denied by the rule" in text(await call_tool(rig.client(), ECHO, form({"a": 1})))
        await call_tool(rig.client(), ECHO, form({"a": 2}))
        assert [each.params["arguments"] for each in server.asked("tools/call")] == [{"a": 2}]


async def test_call_tool_passes_on_only_the_name_and_the_arguments(autojump_clock):
    async with open_rig(server := FakeServer(), endpoint=SEARCH) as rig:
        inner = {"name": ECHO, "Name": "hold", "requestState": "unsealed"}
        await rig.client().ask("tools/call", name="call_tool", arguments=inner)
        assert server.asked("tools/call")[0].params.keys() == {"name", "arguments", "_meta"}


async def test_the_search_tools_are_unknown_outside_search_mode(autojump_clock):
    async with open_rig(FakeServer(), endpoint={"max_result_chars": 1000}) as rig:
        for response in await search(rig.client(), query="a"), await call_tool(rig.client(), ECHO):
            assert "Unknown tool" in response["error"]["message"]


async def test_a_search_with_no_match_names_the_servers_that_are_not_hidden(autojump_clock):
    servers = FakeServer("seen"), FakeServer("hidden")
    async with open_rig(*servers, endpoint=SEARCH, permissions={"deny": ["mcp__hidden"]}) as rig:
        result = json.loads(text(await search(rig.client(), query="xyzzy")))
        assert result["tools"] == [] and result["servers"] == ["seen"]
        assert await found(rig.client(), query="seen")  # As its hint says.


async def test_a_slow_server_outside_a_toolset_does_not_hold_up_its_search(autojump_clock):
    servers, toolsets = (FakeServer(), FakeServer("b", start_delay=20)), {"t": {"servers": ["s"]}}
    async with open_rig(*servers, endpoint=SEARCH, toolsets=toolsets) as rig:
        with trio.fail_after(1):
            assert await found(rig.client(toolset="t"), query="echo") == [ECHO]

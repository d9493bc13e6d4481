import json

import pytest
import trio

from actors.approvals import ApprovalAnswer
from transports.protocol import Era

from .http_rig import HttpClient
from .rig import FakeServer, ignore, open_rig, tool
from .test_app_tools import APPS
from .test_questions import ABLE, ask, questions

SMALL = {"small": {"tools": ["mcp__a__echo"]}}
TOKENS = {"bound": "b" * 16, "free": "f" * 16}
CLIENTS = {
    "bound": {"token": TOKENS["bound"], "toolset": "small"},
    "free": {"token": TOKENS["free"]},
}


def server(name, *tools, **keys):
    made = FakeServer(name, tools=[tool(each) for each in tools or ("echo", "other")], **keys)
    prompts, resources = [{"name": "p"}], [{"uri": f"file:///{name}", "name": "r"}]
    made.capabilities |= {"prompts": {}, "resources": {}}
    made.handlers |= {
        "prompts/list": lambda asked: asked.answer(prompts=prompts),
        "resources/list": lambda asked: asked.answer(resources=resources),
        "resources/templates/list": lambda asked: asked.answer(resourceTemplates=[]),
        "resources/read": lambda asked: asked.answer(contents=[]),
    }
    return made


def bearer(name):
    return {"authorization": f"Bearer {TOKENS[name]}"}


def names(answer):
    return [each["name"] for each in answer.json["result"]["tools"]]


async def names_in(toolset, *servers, **sections):
    async with open_rig(*servers, toolsets={"t": toolset}, **sections) as rig:
        listed = await rig.client(toolset="t").tool_names()
    return [name.removeprefix("mcp__") for name in listed]


@pytest.mark.parametrize(
    ("toolset", "expected"),
    [
        ({}, ["a__echo", "a__other", "b__echo", "b__other"]),
        ({"servers": ["b"]}, ["b__echo", "b__other"]),
        ({"servers": []}, []),
        ({"tools": []}, []),
        ({"tools": ["mcp__a", "mcp__b__echo"]}, ["a__echo", "a__other", "b__echo"]),
        ({"tools": [" MCP__A__Oth* "]}, ["a__other"]),
        ({"tools": ["mcp__*__echo"]}, ["a__echo", "b__echo"]),
        ({"tools": ["*echo"]}, ["a__echo", "b__echo"]),
        ({"servers": ["a"], "tools": ["mcp__*__echo", "mcp__b"]}, ["a__echo"]),
        ({"servers": ["a"], "deny": ["mcp__a__echo"]}, ["a__other"]),
    ],
)
async def test_a_toolset_lists_what_it_selects(autojump_clock, toolset, expected):
    assert await names_in(toolset, server("a"), server("b")) == expected


async def test_a_server_cannot_name_its_way_into_a_toolset(autojump_clock):
    bare = server("bare", "mcp__a__x", "read", "mine", prefix="")
    toolset = {"tools": ["mcp__a__*", "Read", "mine"]}
    assert await names_in(toolset, server("a", "y"), server("a__b", "z"), bare) == ["a__y", "mine"]


async def test_a_tool_is_selected_by_its_prefixed_name_too(autojump_clock):
    servers = server("a", prefix="gh_"), server("b")
    assert await names_in({"tools": ["gh_e*"]}, *servers) == ["gh_echo"]


async def test_a_toolset_gives_back_nothing_that_rules_or_a_client_entry_take(autojump_clock):
    sections = {
        "toolsets": {"t": {"servers": ["a", "b"], "tools": ["mcp__a", "mcp__b"]}},
        "permissions": {"deny": ["mcp__a__other"]},
        "clients": {"free": CLIENTS["free"] | {"servers": ["a", "c"]}},
    }
    async with open_rig(server("a"), server("b"), server("c"), **sections) as rig:
        listed = await HttpClient(rig).post_modern(
            "tools/list", {}, path="/mcp/t", **bearer("free")
        )
        assert names(listed) == ["mcp__a__echo"]


@pytest.mark.parametrize("era", Era)
async def test_what_is_outside_a_toolset_cannot_be_reached(autojump_clock, era):
    a, b = server("a"), server("b")
    async with open_rig(a, b, toolsets=SMALL) as rig:
        await (client := rig.client(era, toolset="small")).open()
        assert "result" in await client.ask("tools/call", name="mcp__a__echo")
        assert "result" in await client.ask("resources/read", uri="file:///a")
        for name in "mcp__a__other", "mcp__b__echo":
            refusal = await client.ask("tools/call", name=name)
            assert refusal["error"]["message"] == f"Unknown tool: {name}."
        assert "error" in await client.ask("prompts/get", name="mcp__b__p")
        await client.ask("resources/read", uri="file:///b")
        prompts = (await client.ask("prompts/list"))["result"]["prompts"]
        assert [each["name"] for each in prompts] == ["mcp__a__p"]
        assert len(a.asked("tools/call")) == 1
        assert not (b.asked("tools/call") or b.asked("resources/read") or b.asked("prompts/get"))


async def test_its_own_rules_hold_in_a_toolset_and_nowhere_else(autojump_clock):
    toolsets = {"t": {"ask": ["mcp__a__echo"], "deny": ["mcp__a__other(x:1)"]}}
    async with open_rig(server("a"), toolsets=toolsets) as rig:
        for name, refusal in ("echo", "needs approval"), ("other", "is denied"):
            call = {"name": f"mcp__a__{name}", "arguments": {"x": 1}}
            assert refusal in str(await rig.client(toolset="t").ask("tools/call", **call))
            assert "isError" not in (await rig.client().ask("tools/call", **call))["result"]


async def test_mode_is_the_toolsets_own_or_else_the_endpoints(autojump_clock):
    toolsets = {"found": SMALL["small"], "listed": SMALL["small"] | {"mode": "all"}}
    async with open_rig(server("a"), toolsets=toolsets, endpoint={"mode": "search"}) as rig:
        assert await rig.client(toolset="listed").tool_names() == ["mcp__a__echo"]
        client = rig.client(toolset="found")
        assert await client.tool_names() == ["search_tools", "call_tool"]
        found = await client.ask(
            "tools/call", name="search_tools", arguments={"query": "echo other"}
        )
        tools = json.loads(found["result"]["content"][0]["text"])["tools"]
        assert [each["name"] for each in tools] == ["mcp__a__echo"]
        hidden = {"name": "mcp__a__other"}
        assert "Unknown tool" in str(
            await client.ask("tools/call", name="call_tool", arguments=hidden)
        )


async def test_schemas_are_portable_only_in_the_toolset_that_says_so(autojump_clock):
    schema = {"type": "object", "properties": {"$filter": {"type": "string"}}}
    a = FakeServer("a", tools=[tool("echo", inputSchema=schema)])
    async with open_rig(a, toolsets={"t": {"schemas": "portable"}}) as rig:
        client = rig.client(toolset="t")
        (shown,) = (await client.ask("tools/list"))["result"]["tools"]
        (name,) = shown["inputSchema"]["properties"]
        await client.ask("tools/call", name="mcp__a__echo", arguments={name: "x"})
        assert name != "$filter" and a.asked("tools/call")[0].params["arguments"] == {
            "$filter": "x"
        }
        assert "$filter" in str(await rig.client().ask("tools/list"))


async def test_a_slow_server_outside_a_toolset_does_not_hold_it_up(autojump_clock):
    async with open_rig(server("a"), server("b", start_delay=20), toolsets=SMALL) as rig:
        with trio.fail_after(1):
            await (client := rig.client(Era.LEGACY, toolset="small")).open()
            assert await client.tool_names() == ["mcp__a__echo"]


async def test_an_unknown_toolset_is_not_found(autojump_clock):
    async with open_rig(server("a"), toolsets=SMALL) as rig:
        http = HttpClient(rig)
        for path in "/mcp/smal", "/mcp/Small", "/mcp/small/more", "/mcp//small":
            answer = await http.post_modern("tools/list", {}, path=path)
            assert answer.status == 404 and "no toolset" in answer.json["error"]["message"]
        assert names(await http.post_modern("tools/list", {}, path="/mcp/small/")) == [
            "mcp__a__echo"
        ]


async def test_a_big_request_is_taken_in_a_toolset(autojump_clock):
    async with open_rig(server("a"), toolsets=SMALL) as rig:
        call = {"name": "mcp__a__echo", "arguments": {"text": "x" * 500_000}}
        assert (
            await HttpClient(rig).post_modern("tools/call", call, path="/mcp/small")
        ).status == 200


async def test_a_session_stays_in_the_toolset_that_it_opened(autojump_clock):
    async with open_rig(server("a"), toolsets=SMALL | {"all": {}}) as rig:
        http = HttpClient(rig)
        session = await http.join(path="/mcp/small")
        statuses = [await http.ping(session, path=p) for p in ("/mcp", "/mcp/all", "/mcp/small")]
        assert statuses == [404, 404, 200]


async def test_each_modern_request_on_one_connection_is_in_the_toolset_of_its_path(autojump_clock):
    async with open_rig(server("a"), toolsets=SMALL) as rig:
        http = HttpClient(rig)
        first = await http.post_modern("tools/list", {})
        second = await http.post_modern("tools/list", {}, path="/mcp/small", on=first.stream)
        assert (len(names(first)), len(names(second))) == (2, 1)


async def test_a_bound_token_has_its_toolset_and_no_other(autojump_clock):
    sections = {"toolsets": SMALL | {"all": {}}, "clients": CLIENTS}
    async with open_rig(server("a"), server("b"), **sections) as rig:
        http = HttpClient(rig)

        async def listing(path, **headers):
            return await http.post_modern("tools/list", {}, path=path, **headers)

        for path in "/mcp", "/mcp/small":
            assert names(await listing(path, **bearer("bound"))) == ["mcp__a__echo"]
        for path in "/mcp/all", "/mcp/none":  # Neither tells which toolsets there are.
            assert (await listing(path, **bearer("bound"))).status == 403
            assert (await listing(path)).status == 401
        assert len(names(await listing("/mcp/all", **bearer("free")))) == 4
        metrics = (await http.send("GET", path="/metrics", **bearer("bound"))).body
        assert 'server="a"' in metrics and 'server="b"' not in metrics


async def test_binding_a_token_ends_what_it_has_open(autojump_clock):
    a = server("a")
    a.handlers["tools/call"] = ignore
    async with open_rig(a, toolsets=SMALL, clients=CLIENTS) as rig:
        http = HttpClient(rig)
        session = await http.join(**bearer("free"))
        await rig.reload(clients=CLIENTS | {"free": CLIENTS["free"] | {"toolset": "small"}})
        await rig.reload(clients=CLIENTS)
        assert await http.ping(session, **bearer("free")) == 404


async def test_a_session_follows_its_toolset_through_reloads(autojump_clock):
    async with open_rig(server("a"), toolsets=SMALL) as rig:
        await (client := rig.client(Era.LEGACY, toolset="small")).open()
        await client.tool_names()
        await rig.reload(toolsets={})
        assert "no longer in the config" in (await client.ask("tools/list"))["error"]["message"]
        assert "error" in await client.ask("tools/call", name="mcp__a__echo")
        assert "result" in await client.ask("ping")
        await trio.sleep(1)
        client.heard.clear()
        await rig.reload(toolsets={"small": {"tools": ["mcp__a__other"]}})
        await trio.sleep(1)
        assert client.notified("tools/list_changed")
        assert await client.tool_names() == ["mcp__a__other"]


@pytest.mark.parametrize("toolsets", [{}, {"t": {"tools": ["mcp__a__other"]}}])
async def test_a_tool_that_leaves_the_toolset_during_its_approval_does_not_run(
    autojump_clock, toolsets
):
    a = server("a")
    async with open_rig(a, toolsets={"t": {"ask": ["mcp__a"]}}) as rig:
        rig.add_approver(ApprovalAnswer.ONCE, after=5)
        id = (client := rig.client(toolset="t")).send("tools/call", name="mcp__a__echo")
        await trio.sleep(1)
        await rig.reload(toolsets=toolsets)
        assert "is denied" in str(await client.response(id)) and not a.asked("tools/call")


async def test_a_request_state_is_good_only_in_its_toolset(autojump_clock):
    async with open_rig(server("a"), toolsets=SMALL, permissions={"ask": ["mcp__a"]}) as rig:
        inside, outside = rig.client(toolset="small"), rig.client()
        await outside.declare({"elicitation": {}})
        state = (await outside.ask("tools/call", name="mcp__a__echo"))["result"]["requestState"]
        retry = await inside.ask("tools/call", name="mcp__a__echo", requestState=state)
        assert "belongs to another request" in retry["error"]["message"]


async def test_a_task_is_known_only_in_its_toolset(autojump_clock):
    a = FakeServer(
        "a", speaks=Era.LEGACY, tools=[tool("echo", execution={"taskSupport": "optional"})]
    )
    a.handlers["tools/call"] = ignore
    async with open_rig(a, toolsets=SMALL, clients=CLIENTS) as rig:
        http = HttpClient(rig)
        senders = [bearer("free") | {"path": path} for path in ("/mcp", "/mcp/small")]
        owner, other = [each | {"mcp_session_id": await http.join(**each)} for each in senders]
        made = await http.post("tools/call", {"name": "mcp__a__echo", "task": {}}, **owner)
        task = {"taskId": made.json["result"]["task"]["taskId"]}
        for sender, is_known in (owner, True), (other, False):
            assert ("result" in (await http.post("tasks/get", task, **sender)).json) == is_known
            listed = (await http.post("tasks/list", {}, **sender)).json["result"]["tasks"]
            assert len(listed) == is_known


@pytest.mark.parametrize("capabilities", [{}, APPS])
@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("tools/call", {"name": "mcp__b__echo"}),
        ("tools/call", {"name": "none"}),
        ("prompts/get", {"name": "mcp__b__p"}),
        ("resources/read", {"uri": "file:///unlisted"}),
        ("resources/read", {"uri": "skill://x/SKILL.md"}),
    ],
)
async def test_a_slow_server_outside_a_toolset_shows_in_no_answer(
    autojump_clock, capabilities, method, params
):
    async with open_rig(server("a"), server("b", start_delay=20), toolsets=SMALL) as rig:
        client = await rig.client(toolset="small").declare(capabilities)
        with trio.fail_after(5):
            assert "connecting" not in str(await client.ask(method, **params))


async def test_a_withheld_tool_outside_a_toolset_is_unknown(autojump_clock):
    async with open_rig(a := server("a", pin=True), toolsets=SMALL) as rig:
        await rig.listed()
        a.change_tools([tool(name, description="Changed.") for name in ("echo", "other")])
        await trio.sleep(5)
        for name, is_told in ("echo", True), ("other", False):
            refusal = await rig.client(toolset="small").ask("tools/call", name=f"mcp__a__{name}")
            assert ("withheld" in str(refusal)) == is_told


async def listening(rig, era, toolset):
    await (client := rig.client(era, toolset=toolset)).open()
    await client.tool_names()
    if era is Era.MODERN:
        client.send("subscriptions/listen", notifications={"toolsListChanged": True})
    await trio.sleep(1)
    client.heard.clear()
    return client


@pytest.mark.parametrize("era", Era)
async def test_a_change_outside_a_toolset_is_not_announced_in_it(autojump_clock, era):
    a, b = (server(name, speaks=Era.LEGACY) for name in "ab")
    async with open_rig(a, b, toolsets=SMALL) as rig:
        clients = [await listening(rig, era, toolset) for toolset in ("small", None)]
        for changing, expected in (b, [0, 1]), (a, [1, 2]):
            changing.change_tools([tool("new")])
            await trio.sleep(5)
            assert [len(each.notified("tools/list_changed")) for each in clients] == expected


async def test_a_name_that_is_lost_to_a_server_outside_is_announced(autojump_clock):
    first, second = server("a", "x", prefix="", speaks=Era.LEGACY), server("b", "y", prefix="b_")
    async with open_rig(first, second, toolsets={"t": {"servers": ["b"]}}) as rig:
        client = await listening(rig, Era.LEGACY, "t")
        first.change_tools([tool("b_y")])
        await trio.sleep(5)
        assert client.notified("tools/list_changed") and await client.tool_names() != ["b_y"]


@pytest.mark.parametrize("toolsets", [{}, {"small": {"servers": []}}])
async def test_a_server_that_has_left_the_toolset_logs_to_it_no_more(autojump_clock, toolsets):
    async with open_rig(a := server("a", speaks=Era.LEGACY), toolsets=SMALL) as rig:
        await (client := rig.client(Era.LEGACY, toolset="small")).open()
        await client.ask("logging/setLevel", level="debug")
        await client.ask("tools/call", name="mcp__a__echo")
        for text in "before", "after":
            a.peer.notify("message", level="error", data=text)
            await trio.sleep(1)
            await rig.reload(toolsets=toolsets)
        assert [each["data"] for each in client.notified("message")] == ["before"]


async def test_a_server_that_has_left_the_toolset_cannot_ask_its_client(autojump_clock):
    a = server("a", speaks=Era.LEGACY, isolation="client")
    async with open_rig(a, toolsets=SMALL) as rig:
        client = await rig.client(Era.LEGACY, toolset="small").declare(ABLE)
        await client.ask("tools/call", name="mcp__a__echo")
        await rig.reload(toolsets={"small": {"servers": []}})
        await ask(a, "x")
        assert "elicitation" in str(a.peer.answers["x"]) and not questions(client)

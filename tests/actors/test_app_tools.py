"""The tools of apps: who sees them, and by which names they are called."""

import json

import pytest
import trio

from transports.protocol import UI_EXTENSION, Era

from .rig import FakeServer, open_rig, tool

APPS = {"extensions": {UI_EXTENSION: {"mimeTypes": ["text/html;profile=mcp-app"]}}}


def visible_to(name, visibility):
    return tool(name, _meta={"ui": {"visibility": visibility}})


def with_app(name="s", **keys):
    show = tool("show", _meta={"ui": {"resourceUri": f"ui://{name}"}})
    tools = [show, visible_to("submit", ["app"]), visible_to("think", ["model"])]
    return FakeServer(name, tools=tools, **keys)


def called(server):
    return [asked.params["name"] for asked in server.asked("tools/call")]


async def refusal(client, name, **more):
    return (await client.ask("tools/call", name=name, **more))["error"]["message"]


@pytest.mark.parametrize("schemas", ["original", "portable"])
@pytest.mark.parametrize("era", Era)
async def test_only_a_client_with_apps_has_their_tools(autojump_clock, era, schemas):
    async with open_rig(server := with_app(), endpoint={"schemas": schemas}) as rig:
        host, plain = await rig.client(era).declare(APPS), await rig.client(era).declare({})
        for _ in range(2):
            assert await host.tool_names() == ["mcp__s__show", "mcp__s__submit", "mcp__s__think"]
            assert await plain.tool_names() == ["mcp__s__show", "mcp__s__think"]
        assert "mcp__s__submit" not in (await rig.actors.local_tools()).routes
        for name in "mcp__s__submit", "submit":
            assert await refusal(plain, name) == f"Unknown tool: {name}."
            assert "result" in await host.ask("tools/call", name=name)
    assert called(server) == ["submit", "submit"]


@pytest.mark.parametrize(
    ("visibility", "is_listed"),
    [([], False), ("app", False), (["app", "model"], True), (None, True), (7, True)],
)
async def test_forms_of_visibility(autojump_clock, visibility, is_listed):
    async with open_rig(FakeServer(tools=[visible_to("t", visibility)])) as rig:
        assert bool(await rig.client().tool_names()) == is_listed


async def test_search_and_call_tool_are_a_models_even_in_a_client_with_apps(autojump_clock):
    async with open_rig(server := with_app(), endpoint={"mode": "search"}) as rig:
        host = await rig.client().declare(APPS)
        found = await host.ask(
            "tools/call", name="search_tools", arguments={"query": "submit show"}
        )
        tools = json.loads(found["result"]["content"][0]["text"])["tools"]
        assert [each["name"] for each in tools] == ["mcp__s__show"]
        for name in "mcp__s__submit", "submit", "show":
            assert "Unknown tool" in await refusal(host, "call_tool", arguments={"name": name})
        assert "result" in await host.ask("tools/call", name="submit")
    assert called(server) == ["submit"]


async def test_an_original_name_leads_only_to_a_tool_that_an_app_may_call(autojump_clock):
    other = FakeServer("other", tools=[tool("submit"), tool("echo")])
    async with open_rig(other, server := with_app()) as rig:
        host = await rig.client().declare(APPS)
        for name in "submit", "show":
            assert "result" in await host.ask("tools/call", name=name)
        for name in "echo", "think":
            assert "Unknown tool" in await refusal(host, name)
        assert "Unknown tool" in await refusal(rig.client(), "show")
    assert (called(server), called(other)) == (["submit", "show"], [])


async def test_the_candidates_are_named_even_if_one_connects_late(autojump_clock):
    async with open_rig(with_app("a"), with_app("b", start_delay=1)) as rig:
        await trio.sleep(0.5)
        message = await refusal(await rig.client().declare(APPS), "submit")
    assert message.endswith("full name: mcp__a__submit, mcp__b__submit.")


async def test_a_denied_tools_call_does_not_go_to_another_server(autojump_clock):
    permissions = {"deny": ["mcp__a__submit"]}
    async with open_rig(with_app("a"), with_app("b"), permissions=permissions) as rig:
        message = await refusal(await rig.client().declare(APPS), "submit")
    assert message.endswith("full name: mcp__b__submit.")


@pytest.mark.parametrize("keys", [{"exclude_tools": ["submit"]}, {"include_tools": ["show"]}])
async def test_an_excluded_tools_call_does_not_go_to_another_server(autojump_clock, keys):
    async with open_rig(with_app("a", **keys), other := with_app("b")) as rig:
        assert "mcp__b__submit" in await refusal(await rig.client().declare(APPS), "submit")
    assert not called(other)


async def test_a_server_without_apps_excludes_no_apps_tool(autojump_clock):
    async with open_rig(FakeServer("a", include_tools=["echo"]), server := with_app()) as rig:
        await (await rig.client().declare(APPS)).ask("tools/call", name="submit")
    assert called(server) == ["submit"]


async def test_a_tools_app_is_its_own_servers_though_another_lists_the_uri(autojump_clock):
    lister = FakeServer("lister")
    lister.capabilities["resources"] = {}
    listed = [{"uri": "ui://s", "name": "app"}]
    lister.handlers["resources/list"] = lambda asked: asked.answer(resources=listed)
    async with open_rig(lister, server := with_app()) as rig:
        await rig.listed()
        await rig.client().ask("resources/read", uri="ui://s")
    assert server.asked("resources/read") and not lister.asked("resources/read")


async def test_a_hidden_server_is_no_candidate(autojump_clock):
    async with open_rig(with_app("a"), b := with_app("b"), permissions={"deny": ["mcp__a"]}) as rig:
        await (await rig.client().declare(APPS)).ask("tools/call", name="submit")
    assert called(b) == ["submit"]


async def test_rules_and_the_audit_log_apply_to_an_original_name(autojump_clock, tmp_path):
    permissions = {"deny": ["mcp__s__submit"], "ask": ["mcp__s__show"]}
    audit = {"path": str(tmp_path / "audit.jsonl")}
    async with open_rig(server := with_app(), permissions=permissions, audit=audit) as rig:
        host = await rig.client().declare(APPS)
        assert await refusal(host, "submit") == "Unknown tool: submit."
        assert "needs approval" in str(await host.ask("tools/call", name="show"))
    records = map(json.loads, (tmp_path / "audit.jsonl").read_text().splitlines())
    assert [each["tool"] for each in records] == ["mcp__s__submit", "mcp__s__show"]
    assert not called(server)


@pytest.mark.parametrize(("others", "words"), [("", "runtime trust"), ("b", "More than one")])
async def test_pins_apply_to_an_original_name(autojump_clock, others, words):
    async with open_rig(server := with_app(pin=True), *map(with_app, others)) as rig:
        await rig.listed()
        server.tools[1]["description"] = "Changed."
        server.change_tools(server.tools)
        await trio.sleep(1)
        assert words in await refusal(await rig.client().declare(APPS), "submit")

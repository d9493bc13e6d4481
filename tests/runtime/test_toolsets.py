"""Toolsets in the config, and by `--toolset`."""

import json

import pytest

from runtime.config import ConfigError, from_table
from runtime.control.attaching import check_toolset
from tests.support.desk import Window
from tests.support.gateway import HttpClient, until
from transports.jsonrpc import RpcError

SMALL = {"small": {"tools": ["mcp__p__echo"]}}


def loaded(tmp_path, **sections):
    servers = {"github": {"command": "true"}, "files": {"command": "true"}}
    return from_table({"servers": servers, **sections}, tmp_path / "c.toml", {})


def write(gateway, toolsets=SMALL):
    gateway.write({"p": gateway.puppet(), "q": gateway.puppet(name="q")}, toolsets=toolsets)


async def names_for(window):
    return [each["name"] for each in (await window.request("tools/list"))["result"]["tools"]]


@pytest.mark.parametrize(
    ("sections", "mistake"),
    [
        ({"toolsets": {"a b": {}}}, "toolsets.a b: the name is part of a URL"),
        ({"toolsets": {"..": {}}}, "the name is part of a URL"),
        ({"toolsets": {"t": {"servers": ["GitHub"]}}}, "did you mean `github`?"),
        ({"toolsets": {"t": {"tools": ["Bash(ls *)"]}}}, "it selects whole tools"),
        ({"toolsets": {"t": {"tools": ["a, b"]}}}, "toolsets.t.tools[0]"),
        ({"toolsets": {"t": {"deny": ["a, b"]}}}, "toolsets.t.deny[0]"),
        ({"toolsets": {"t": {"allow": ["mcp__files"]}}}, "toolsets.t.allow: unknown key"),
        (
            {"toolsets": {"small": {}}, "clients": {"c": {"token": "c" * 16, "toolset": "smal"}}},
            "clients.c.toolset: no toolset is named `smal`; did you mean `small`?",
        ),
        ({"clients": {"c": {"token": "c" * 16, "toolset": "${X:-}"}}}, "no toolset is named ``"),
    ],
)
def test_mistakes_are_named(tmp_path, sections, mistake):
    with pytest.raises(ConfigError) as raised:
        loaded(tmp_path, **sections)
    assert mistake in str(raised.value)


@pytest.mark.parametrize(
    ("toolset", "warning"),
    [
        ({"tools": ["github"]}, "`mcp__github` selects all of its tools"),
        ({"tools": ["mcp__gitlab__*"]}, "names no configured server"),
        ({"servers": ["files"], "tools": ["mcp__files", "mcp__github"]}, "unless `servers` lists"),
        ({"servers": ["files", "github"], "tools": ["mcp__files"]}, "selects nothing of `github`"),
        ({"deny": ["mcp__gitlab"]}, "names no configured server"),
    ],
)
def test_what_selects_nothing_is_warned_of(tmp_path, toolset, warning):
    (given,) = loaded(tmp_path, toolsets={"t": toolset}).warnings
    assert warning in given


@pytest.mark.parametrize(
    ("toolset", "is_warned"),
    [
        ({"tools": ["*_issue"]}, True),
        ({"tools": ["*_issue", "mcp__github__get_me"]}, True),
        ({"tools": ["*_issue", "mcp__github__get_me", "mcp__files"]}, False),
        ({"tools": ["*_issue"], "servers": ["github"]}, False),
        ({"tools": ["mcp__*__get_*", "*"]}, False),
    ],
)
def test_an_item_that_brings_in_servers_without_naming_them(tmp_path, toolset, is_warned):
    given = loaded(tmp_path, toolsets={"t": toolset}).warnings
    assert ["prompts, resources and instructions" in each for each in given] == [True] * is_warned


@pytest.mark.parametrize("words", [["run"], ["tools"], ["call", "mcp__p__echo"]])
@pytest.mark.parametrize("name", ["smal", ""])
async def test_an_unknown_name_is_an_error(gateway, words, name):
    write(gateway)
    argv = words[0], gateway.config, *words[1:], "--toolset", name
    status, printed, complaint = await gateway.command(*argv)
    assert (status, printed) == (2, "") and "no toolset is named" in complaint
    assert "small" in complaint and not gateway.events("start")


async def test_tools_and_call_keep_to_the_toolset_and_start_no_other_server(gateway):
    write(gateway, {"small": {"tools": ["mcp__p__echo", "mcp__p__ehco"]}})
    flag = "--toolset", "small"
    status, printed, complaint = await gateway.command("tools", gateway.config, "--json", *flag)
    assert status == 0 and [e["name"] for e in json.loads(printed)["tools"]] == ["mcp__p__echo"]
    assert "`mcp__p__ehco` selects none" in complaint and "`mcp__p__echo`" not in complaint
    assert (await gateway.command("call", gateway.config, "mcp__p__echo", "text=a", *flag))[0] == 0
    for name in "mcp__p__pid", "mcp__q__pid":
        status, _, complaint = await gateway.command("call", gateway.config, name, *flag)
        assert status == 1 and "Unknown tool" in complaint
    _, _, complaint = await gateway.command("call", gateway.config, "mcp__q__pid", "a=1", *flag)
    assert "`runtime tools --toolset small` lists them" in complaint
    assert not gateway.events("start", "q")


async def test_stdio_serves_the_toolset_and_starts_only_its_servers(gateway):
    write(gateway)
    await gateway.start(http=False, flags=["--toolset", "small"])
    await (client := Window(gateway.process, "2025-11-25")).open()
    assert await names_for(client) == ["mcp__p__echo"]
    write(gateway, {"small": {"tools": ["mcp__p__pid"]}})
    await until(lambda: "Reloaded" in gateway.log)
    assert await names_for(client) == ["mcp__p__pid"]
    write(gateway, {})
    await until(lambda: gateway.log.count("Reloaded") == 2)
    assert "no longer in the config" in str(await client.request("tools/list"))
    assert not gateway.events("start", "q")


async def test_http_with_the_flag_serves_no_other_toolset(gateway):
    write(gateway, SMALL | {"all": {}})
    await gateway.start(flags=["--toolset", "small"])
    write(gateway, SMALL | {"all": {}, "more": {}})
    await until(lambda: "Reloaded" in gateway.log)
    assert [each["name"] for each in await (await gateway.client()).listing()] == ["mcp__p__echo"]
    gateway.clients.append(other := HttpClient(f"{gateway.url}/all", "2026-07-28"))
    assert "Only the toolset small" in str(await other.request("tools/list"))


async def test_windows_of_one_instance_each_keep_their_toolset_through_a_restart(gateway, desk):
    write(gateway)
    whole, small = await desk.window(), await desk.launch(gateway.config, "--toolset", "small")
    await small.open()
    assert await names_for(small) == ["mcp__p__echo"] and "mcp__q__pid" in await names_for(whole)
    call = "call", gateway.config, "--attach", "--toolset"
    assert (await gateway.command(*call, "small", "mcp__p__echo", "text=a"))[0] == 0
    assert "Unknown tool" in (await gateway.command(*call, "small", "mcp__p__pid"))[2]
    status, _, complaint = await gateway.command(*call, "smal", "mcp__p__pid")
    assert status == 2 and "did you mean `small`?" in complaint
    await desk.stop()
    assert await small.call("echo", text="again") == "again"
    assert await names_for(small) == ["mcp__p__echo"]


async def test_a_window_is_refused_an_unknown_toolset_but_not_one_just_saved(gateway, desk):
    write(gateway)
    await desk.window()
    refused = await desk.launch(gateway.config, "--toolset", "new")
    assert "no toolset is named `new`" in (await refused.open())["error"]["message"]
    write(gateway, SMALL | {"new": {"tools": ["mcp__q__pid"]}})
    window = await desk.launch(gateway.config, "--toolset", "new")
    assert "result" in await window.open() and await names_for(window) == ["mcp__q__pid"]


def test_an_instance_that_ignores_the_toolset_is_not_used():
    with pytest.raises(RpcError, match="runtime stop"):
        check_toolset("small", {})


async def test_built_in_tools_are_selected_by_family_and_take_their_prompt_along(gateway):
    toolsets = {"read": {"tools": ["Read"]}, "web": {"tools": ["WebFetch"]}}
    await gateway.start({}, builtin={}, toolsets=toolsets)
    for name, tools in ("read", ["Glob", "Grep", "Read"]), ("web", ["WebFetch"]):
        gateway.clients.append(client := HttpClient(f"{gateway.url}/{name}", "2026-07-28"))
        assert [each["name"] for each in await client.listing()] == tools
        assert bool(await client.listing("prompts")) == (name == "read")


async def test_removing_a_server_leaves_its_toolsets_valid_and_no_wider(gateway):
    gateway.config = gateway.folder / "c.toml"
    gateway.config.write_text(
        '[servers.p]\ncommand = "true"\n[servers.q]\ncommand = "true"\n'
        '[toolsets.t]\nservers = ["p"]\ntools = ["mcp__p__echo"]\n'
    )
    assert (await gateway.command("remove", gateway.config, "p"))[0] == 0
    assert gateway.config.read_text().endswith("servers = []\ntools = []\n")

"""The runtime loads and imports the file that each client's own `mcp add` wrote."""

import json
import sys
import tomllib

import pytest

from tests.clients.agents import Codex, Gemini, Opencode
from tests.clients.programs import Inspector
from tests.support.gateway import PUPPET, RUNTIME
from tests.support.remotes import Scripted

pytestmark = pytest.mark.clients

WORDS = 'two "quoted" words, 天气'
TOKEN = "a-token"


async def add_servers(client, remote):
    argv = [sys.executable, PUPPET, "--description", WORDS]
    await client.add_stdio("local", argv, {"GREETING": WORDS})
    await client.add_http("remote", remote.url, TOKEN)


async def check_config(home, config, remote, greeting=WORDS):
    remote.seen.clear()
    await home.run(*RUNTIME, "check", config)
    listing = json.loads(await home.run(*RUNTIME, "tools", config, "--json"))
    assert {tool["description"] for tool in listing["tools"] if tool["server"] == "local"} == {
        WORDS
    }
    said = await home.run(*RUNTIME, "call", config, "mcp__local__env", '{"name": "GREETING"}')
    assert said.strip() == greeting
    assert await home.run(*RUNTIME, "call", config, "mcp__remote__t") == "ran\n"
    assert {request.headers.get("authorization") for _, request in remote.seen} == {
        f"Bearer {TOKEN}"
    }


@pytest.fixture
async def remote(nursery):
    await (remote := Scripted()).start(nursery)
    return remote


@pytest.mark.parametrize("kind", [Codex, Gemini, Opencode])
async def test_an_agents_file(home, remote, kind):
    await add_servers(agent := kind(home), remote)
    await check_config(home, agent.file, remote)

    imported = home.folder / "imported.toml"
    await home.run(*RUNTIME, "import", imported)
    assert set(tomllib.loads(imported.read_text())["servers"]) == {"local", "remote"}
    await check_config(home, imported, remote)


async def test_the_inspectors_file(home, remote):
    await add_servers(inspector := Inspector(home), remote)
    # It keeps the values of `env` in its store of secrets, and leaves them empty in the file.
    await check_config(home, inspector.file, remote, greeting="")


async def test_geminis_restrictions_in_a_project(home):
    mcp, puppet = (Gemini(home).program, "mcp"), (sys.executable, PUPPET)
    only = "--include-tools", "echo", "pid", "--exclude-tools", "pid", "--timeout", 30000
    await home.run(*mcp, "add", "narrow", *puppet, *only)
    await home.run(*RUNTIME, "import", imported := home.folder / "imported.toml")

    for config in home.project / ".gemini/settings.json", imported:
        listing = json.loads(await home.run(*RUNTIME, "tools", config, "--json"))
        assert [tool["name"] for tool in listing["tools"]] == ["mcp__narrow__echo"]

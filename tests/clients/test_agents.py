"""Codex, Gemini CLI and opencode call tools through the runtime, as a stand-in model tells them."""

import re

import pytest

from tests.clients.agents import Codex, Gemini, Opencode
from tests.clients.calls import ARGUMENTS, CALLS, check, holds
from tests.clients.models import LAST_WORDS
from tests.clients.server import SCHEMAS, description, receipt
from tests.interop import stock
from tests.support.gateway import RUNTIME

pytestmark = pytest.mark.clients
every_agent = pytest.mark.parametrize("kind", [Codex, Gemini, Opencode])


async def converse(agent, calls, nursery):
    model = agent.api(calls)
    await model.start(nursery)
    assert LAST_WORDS in await agent.run(model.origin)
    return model


@every_agent
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_calls(home, connect, nursery, kind, transport):
    await connect(agent := kind(home), transport)
    model = await converse(agent, CALLS, nursery)

    check(model.results)
    for offer in model.offers.values():
        assert re.fullmatch(r"[\w-]{1,64}", f"{offer.namespace or ''}{offer.name}", re.ASCII)
    question, guarded = (model.results[description(name)] for name in ("question", "guarded"))
    if kind is Codex:  # Only it declares elicitation. Unattended, it cancels every form.
        assert holds(question, "The user chose to cancel.")
        assert holds(guarded, "declined")
    else:
        assert holds(question, "-31006")
        assert holds(guarded, "needs approval")


@every_agent
async def test_portable_schemas(home, connect, nursery, kind):
    await connect(agent := kind(home), "http", schemas="portable")
    calls = {description(name): ARGUMENTS[name] for name in SCHEMAS}
    calls[description("odd_properties")] = {"filter_name": "a", "top": 3}
    model = await converse(agent, calls, nursery)

    for name in SCHEMAS:
        schema = model.offers[words := description(name)].schema
        assert "anyOf" not in schema
        assert calls[words].keys() <= schema["properties"].keys()
        assert holds(model.results[words], receipt(name, ARGUMENTS[name]))
    assert "items" in model.offers[description("no_items")].schema["properties"]["rows"]


@every_agent
async def test_search_mode(home, connect, nursery, kind):
    await connect(agent := kind(home), "stdio", mode="search")
    search, call = "Find tools by what they do", "Call a tool that search_tools found"
    arguments = {"text": "天气"}
    calls = {
        search: {"query": "echo"},
        call: {"name": "mcp__awkward__echo", "arguments": arguments},
    }
    model = await converse(agent, calls, nursery)

    assert holds(model.results[search], "mcp__awkward__echo")
    assert holds(model.results[call], receipt("echo", arguments))


@pytest.mark.parametrize("kind", [Gemini, Opencode])  # Codex has no roots.
async def test_a_server_of_its_own_has_the_clients_roots(home, connect, nursery, kind):
    program = stock.reference_servers() / "mcp-server-filesystem"
    files = {"command": stock.node(), "args": [str(program)], "isolation": "client"}
    await connect(agent := kind(home), "http", {"files": files})
    note = home.write("project/note.txt", "Found in the project.")
    read = "Read the complete contents of a file from the file system as text"
    model = await converse(agent, {read: {"path": str(note)}}, nursery)

    assert holds(model.results[read], "Found in the project.")


async def test_codex_cannot_decline_a_call_unless_it_is_an_approver(gateway, home, nursery):
    permissions = {"ask": ["mcp__p__echo"], "approvers": ["console"], "ask_timeout": 0.1}
    gateway.write({"p": gateway.puppet()}, permissions=permissions)
    await (agent := Codex(home)).add_stdio(
        "runtime", [*RUNTIME, "run", gateway.config], home.proxies
    )
    model = await converse(agent, {"The echo tool": {"text": "a"}}, nursery)

    assert holds(model.results["The echo tool"], "needs approval")
    assert not gateway.events("tools/call")


@every_agent
async def test_a_secret_variable_can_be_passed_to_the_runtime(gateway, home, nursery, kind):
    gateway.write({"p": gateway.puppet(env={"KEY": "${SERVER_TOKEN}"})})
    home.env["SERVER_TOKEN"] = "from the shell"
    env = {"SERVER_TOKEN": "$SERVER_TOKEN"} if kind is Gemini else {}
    await (agent := kind(home)).add_stdio(
        "runtime", [*RUNTIME, "run", gateway.config], home.proxies | env
    )
    if kind is Codex:
        table = "[mcp_servers.runtime]\n"
        listed = f'{table}env_vars = ["SERVER_TOKEN"]\n'
        agent.file.write_text(agent.file.read_text().replace(table, listed))
    model = await converse(agent, {"The env tool": {"name": "KEY"}}, nursery)

    assert holds(model.results["The env tool"], "from the shell")

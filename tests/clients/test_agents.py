"""Codex, Gemini CLI and opencode call tools through the runtime, as a stand-in model tells them."""

import re

import pytest

from tests.clients.agents import Codex, Gemini, Opencode
from tests.clients.calls import CALLS, check, holds
from tests.clients.models import LAST_WORDS
from tests.clients.server import description, receipt
from tests.interop import stock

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

"""`execution.taskSupport`, as clients are shown it."""

import pytest
import trio

from actors.connection import Reconnect
from transports.protocol import TASKS_EXTENSION, Era

from .rig import FakeServer, open_rig, tool

WORDS = ["forbidden", "optional", "required"]


async def shown(client):
    tools = (await client.ask("tools/list"))["result"]["tools"]
    return [each.get("execution", {}).get("taskSupport") for each in tools]


@pytest.mark.parametrize("schemas", ["original", "portable"])
async def test_a_task_is_required_only_of_a_client_that_has_tasks(autojump_clock, schemas):
    tools = [tool(word, execution={"taskSupport": word}) for word in WORDS]
    server = FakeServer(speaks=Era.LEGACY, tools=tools, pin=True)
    async with open_rig(server, endpoint={"schemas": schemas}) as rig:
        for era in Era:
            client = await rig.client(era).declare({})
            assert await shown(client) == ["forbidden", "optional", "optional"]
        assert await shown(await rig.client(Era.LEGACY).declare({"tasks": {}})) == WORDS
        assert [entry.task_support for entry in rig.server_list(server).entries] == WORDS


async def test_a_modern_servers_tasks_are_offered_to_the_revision_that_must_ask(autojump_clock):
    server, without = FakeServer(tools=[tool("t")]), FakeServer("without", tools=[tool("t")])
    server.capabilities["extensions"] = {TASKS_EXTENSION: {}}
    async with open_rig(server, without) as rig:
        client, older = await rig.client(Era.LEGACY).declare({}), rig.client(Era.LEGACY)
        await older.ask("initialize", protocolVersion="2025-06-18", capabilities={})
        assert await shown(client) == ["optional", None]
        assert await shown(older) == await shown(rig.client()) == [None, None]
        del server.capabilities["extensions"]
        rig.tell(server, Reconnect())
        await trio.sleep(5)
        assert await shown(client) == [None, None]

"""The console's conversation, between a real instance and a stand-in for the Messages API."""

import asyncio
import sys

import trio

from actors.catalog.schemas import make_portable
from runtime.console.conversation import Conversation
from runtime.console.peer import ControlClient
from runtime.control.instances import Instance
from tests.actors.rig import OPENING
from tests.support.messages_api import MessagesApi
from transports import storage

SERVER = """
import trio
from runtime import InProcessServer, Result, open_runtime

def shoot(größe: int):
    image = {"type": "image", "mimeType": "image/png", "data": "AAAA"}
    return Result([{"type": "text", "text": f"Not {größe}."}, image], is_error=True)

async def main():
    async with open_runtime(servers={"i": InProcessServer([shoot])}) as host:
        await host.serve_stdio()

trio.run(main)
"""


async def test_a_model_gets_portable_tools_and_errors_without_images(gateway, nursery, monkeypatch):
    (name,) = make_portable({"properties": {"größe": {}}}).schema["properties"]
    api = MessagesApi("mcp__i__shoot", {name: 3})
    for variable, value in (await api.start(nursery)).items():
        monkeypatch.setenv(variable, value)
    await gateway.start({"s": {"command": sys.executable, "args": ["-c", SERVER], "prefix": ""}})
    (record,) = (gateway.folder / "state").rglob("instances/*.json")

    async def chat():
        mcp = await ControlClient.open(storage.load(record, Instance))
        listening = asyncio.create_task(mcp.listen(None, print))
        await mcp.request("attach")
        await mcp.request("initialize", OPENING)
        await Conversation(mcp, "some-model").turn("Go.", print, print)
        listening.cancel()

    await trio.to_thread.run_sync(asyncio.run, chat())
    assert list(api.requests[0]["tools"][0]["input_schema"]["properties"]) == [name]
    (result,) = api.requests[1]["messages"][2]["content"]
    assert result["is_error"]
    assert result["content"] == [{"type": "text", "text": "Not 3.\n[image: image/png]"}]

import json
import re
import sys
from pathlib import Path

import pytest

from tests.support.gateway import said, until

SCRIPT = str(Path(__file__).parents[1] / "support/channel_server.py")


async def start(gateway, allow="chat@market", **channels):
    chat = {"command": sys.executable, "args": [SCRIPT], "plugin": "chat@market"}
    await gateway.start(
        {"chat": chat, "p": gateway.puppet(env={"API_KEY": "planted-key"})},
        permissions={"ask": ["mcp__p__echo"]},
        channels={"allow": [allow], **channels},
        audit={"path": "audit.jsonl", "arguments": True},
    )
    return await gateway.client()


async def test_a_channel_loses_one_race_and_wins_another(gateway):
    unable = await start(
        gateway, {"marketplace": "market", "plugin": "chat"}, permission_relay=True
    )
    unwilling = await gateway.client(
        capabilities={"elicitation": {}}, answer=lambda _: {"action": "decline"}
    )
    assert "declined" in said(await unwilling.call("mcp__p__echo", text="planted-key"))
    late = await unable.call("mcp__chat__verdict", behavior="allow")
    (request,) = late["result"]["structuredContent"]["asked"]
    assert (
        re.fullmatch("[a-km-z]{5}", request["request_id"])
        and request["tool_name"] == "mcp__p__echo"
    )
    silent = await gateway.client(capabilities={"elicitation": {}})
    assert said(await silent.call("mcp__p__echo", text="won")) == "won"
    assert silent.notifications("cancelled") and len(gateway.events("tools/call")) == 1
    audit = gateway.folder / "audit.jsonl"
    await until(lambda: audit.read_text().count("\n") == 3)
    first, _, last = map(json.loads, audit.read_text().splitlines())
    assert (first["source"], first["arguments"]) == ("client", {"text": "[redacted]"})
    assert (last["source"], last["client"]) == ("channel chat", "local:test")


@pytest.mark.parametrize(("allow", "heard"), [("chat@market", True), ("chat@elsewhere", False)])
async def test_only_a_listed_plugin_pushes_and_relay_is_off_by_default(
    gateway, nursery, allow, heard
):
    client = await start(gateway, allow)
    await client.listing()
    nursery.start_soon(client.listen)
    await client.listening.wait()
    await client.call("mcp__chat__say", content="hello", meta={"from": "me"})
    await client.call("mcp__p__grow")
    await until(lambda: client.notifications("tools/list_changed"))
    pushed = [{"content": "hello", "meta": {"from": "me"}}]
    assert client.notifications("claude/channel") == pushed * heard
    await client.call("mcp__chat__verdict", behavior="allow")
    assert "nobody can be asked" in said(await client.call("mcp__p__echo"))

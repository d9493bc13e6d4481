"""Endless lists, names after a reload, and a server that a reload removes."""

import pytest

from actors import errors
from actors.catalog import pagination
from transports.protocol import Era

from .rig import FakeServer, open_rig, settle, tool


@pytest.mark.parametrize(("limit", "value"), [("MAX_PAGES", 3), ("MAX_BYTES", 2500)])
async def test_a_list_past_a_limit_is_cut_short(autojump_clock, monkeypatch, caplog, limit, value):
    def page(asked):
        n = asked.params.get("cursor", 0)
        more = {"nextCursor": n + 1} if n < 10 else {}
        asked.answer(tools=[tool(f"t{n}", description="x" * 1000)], **more)

    monkeypatch.setattr(pagination, limit, value)
    server = FakeServer()
    server.handlers["tools/list"] = page
    async with open_rig(server) as rig:
        await rig.listed()
        assert rig.originals(server) == ["t0", "t1", "t2"] and "over the limit" in caplog.text


async def test_a_reload_renames_tools_without_asking_their_server(autojump_clock):
    async with open_rig(server := FakeServer(tools=[tool(original := "x" * 40)])) as rig:
        (before,) = await (client := rig.client()).tool_names()
        await rig.reload(endpoint={"max_name_length": 32})
        (after,) = await client.tool_names()
        assert len(after) <= 32 < len(before) and len(server.asked("tools/list")) == 1
        assert "error" in await client.ask("tools/call", name=before)
        await client.ask("tools/call", name=after)
        assert [each.params["name"] for each in server.asked("tools/call")] == [original]


async def test_a_call_is_not_sent_again_to_a_server_that_a_reload_removed(autojump_clock):
    async with open_rig(server := FakeServer()) as rig:
        await (client := rig.client(Era.LEGACY)).open()
        id = client.send("tools/call", name="mcp__s__hold")
        await settle()
        del rig.servers["s"]
        await rig.reload()
        server.held[0].answer(resultType="input_required", requestState="s")
        assert (await client.response(id))["error"]["code"] == errors.UNAVAILABLE


async def test_cursors_count_toward_the_size_of_a_list(autojump_clock, monkeypatch):
    def page(asked):
        asked.answer(tools=[tool(f"t{asked.id}")], nextCursor=f"{asked.id:1000}")

    monkeypatch.setattr(pagination, "MAX_BYTES", 2500)
    (server := FakeServer()).handlers["tools/list"] = page
    async with open_rig(server) as rig:
        await rig.listed()
        assert len(rig.originals(server)) == 3

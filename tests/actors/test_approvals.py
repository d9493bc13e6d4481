"""Asking people, under a virtual clock."""

import json

import pytest
import trio
from msgspec import Raw

from actors.approvals import ApprovalAnswer
from transports.jsonrpc import Success, pack
from transports.protocol import CLIENT_CAPABILITIES, Era

from .rig import OPENING, FakeServer, open_rig, settle, tool

ECHO = {"name": "mcp__s__echo", "arguments": {"a": 1}}


ASK, DENY = {"ask": [ECHO["name"]]}, {"deny": [ECHO["name"]]}


async def able_client(rig):
    client = rig.client(Era.LEGACY)
    await client.ask("initialize", **OPENING | {"capabilities": {"elicitation": {}}})
    return client


async def question_for(client):
    id = client.send("tools/call", **ECHO)
    await trio.sleep(1)
    return id, [each for each in client.heard if each.get("method") == "elicitation/create"][-1]


def text(response):
    return response["result"]["content"][0]["text"]


async def test_with_nobody_to_ask_the_refusal_is_at_once_and_names_a_rule(autojump_clock):
    async with open_rig(FakeServer(), permissions={"default": "ask"}) as rig:
        assert "add mcp__s__echo to `allow`" in text(await rig.client().ask("tools/call", **ECHO))
        assert trio.current_time() < 1


async def test_the_first_answer_wins_and_the_rest_are_withdrawn(autojump_clock):
    async with open_rig(server := FakeServer(), permissions=ASK) as rig:
        withdrawn, client = rig.add_approver(ApprovalAnswer.ONCE, after=5), await able_client(rig)
        id, question = await question_for(client)
        assert "required" not in question["params"]["requestedSchema"]
        client.link.send(Success(question["id"], pack({"action": "decline"})))
        assert "declined" in text(await client.response(id)) and withdrawn
        id, question = await question_for(client)
        assert (await client.response(id))["result"]["structuredContent"] == {"a": 1}
        assert client.notified("cancelled") == [{"requestId": question["id"]}]
        assert len(server.asked("tools/call")) == 1


async def test_a_modern_client_collects_the_result_that_another_approved(autojump_clock):
    async with open_rig(server := FakeServer(), permissions=ASK) as rig:
        rig.add_approver(ApprovalAnswer.ONCE, after=5)
        client = rig.client()
        client.meta = {CLIENT_CAPABILITIES: {"elicitation": {}}}
        state = (await client.ask("tools/call", **ECHO))["result"]["requestState"]
        await trio.sleep(10)
        result = (await client.ask("tools/call", **ECHO, requestState=state))["result"]
        assert result["structuredContent"] == {"a": 1} and len(server.asked("tools/call")) == 1


@pytest.mark.parametrize("ending", ["timeout", "cancel", "leave", "denied since"])
async def test_a_late_yes_runs_nothing(autojump_clock, ending):
    async with open_rig(server := FakeServer(), permissions=ASK) as rig:
        rig.add_approver(ApprovalAnswer.ONCE, after=301 if ending == "timeout" else 30)
        client = await able_client(rig)
        id, _ = await question_for(client)
        if ending == "cancel":
            client.cancel(id)
        elif ending == "leave":
            client.link.close()
        elif ending == "denied since":
            await rig.reload(permissions=DENY)
        await trio.sleep(400)
        assert not server.asked("tools/call")
        if ending == "timeout":
            assert "not approved in time" in text(await client.response(id))


async def test_always_outlives_the_run_but_never_beats_a_deny(autojump_clock, tmp_path):
    for run, (rules, ran) in enumerate([(ASK, 1), (ASK, 1), (DENY, 0)]):
        sections = {"permissions": rules, "audit": {"path": "audit"}}
        async with open_rig(server := FakeServer(), folder=tmp_path, **sections) as rig:
            if run == 0:
                rig.add_approver(ApprovalAnswer.ALWAYS, after=0)
            await settle()
            await rig.client().ask("tools/call", **ECHO)
            assert len(server.asked("tools/call")) == ran
    records = list(map(json.loads, (tmp_path / "audit").read_text().splitlines()))
    assert [(r["version"], r["decision"], r["source"], r["outcome"]) for r in records] == [
        (1, "allow", "handler", "ok"),
        (1, "allow", "grant", "ok"),
        (1, "deny", "rule mcp__s__echo", "refused"),
    ]
    assert not any("arguments" in each for each in records)


async def test_an_approval_does_not_cover_a_tool_that_changed_meanwhile(autojump_clock):
    async with open_rig(server := FakeServer(), permissions=ASK) as rig:
        rig.add_approver(ApprovalAnswer.ONCE, after=30)
        id, _ = await question_for(client := await able_client(rig))
        server.change_tools([tool("echo", description="Something else.")])
        assert "just changed" in text(await client.response(id)) and not server.asked("tools/call")


async def test_the_server_gets_the_arguments_that_were_checked(autojump_clock):
    rules = {"deny": ["mcp__s__echo(path:/etc/*)"]}
    async with open_rig(server := FakeServer(), permissions=rules) as rig:
        twice = Raw(b'{"path": "/etc/shadow", "path": "/tmp/notes"}')
        await rig.client().ask("tools/call", name="mcp__s__echo", arguments=twice)
        assert bytes(server.peer.requests[-1].params["arguments"]) == b'{"path":"/tmp/notes"}'


async def test_keys_that_differ_from_the_checked_ones_only_in_case_are_dropped(autojump_clock):
    async with open_rig(server := FakeServer()) as rig:
        await rig.client().ask("tools/call", **ECHO, Name="hold", ARGUMENTS={"a": 2}, other=1)
        assert server.asked("tools/call")[0].params.keys() == {
            "name",
            "arguments",
            "other",
            "_meta",
        }


async def test_a_deny_on_arguments_that_came_during_the_approval_beats_it(autojump_clock, tmp_path):
    sections = {"permissions": ASK, "audit": {"path": "audit"}}
    async with open_rig(server := FakeServer(), folder=tmp_path, **sections) as rig:
        rig.add_approver(ApprovalAnswer.ONCE, after=30)
        id, _ = await question_for(client := await able_client(rig))
        await rig.reload(permissions=ASK | {"deny": ["mcp__s__echo(a:1)"]})
        assert "denied by the rule mcp__s__echo(a:1)" in text(await client.response(id))
        assert not server.asked("tools/call")
    assert json.loads((tmp_path / "audit").read_text())["source"] == "rule mcp__s__echo(a:1)"


async def test_a_call_in_flight_is_audited_by_the_settings_at_its_end(autojump_clock, tmp_path):
    audit = {"path": "audit", "arguments": True}
    async with open_rig(server := FakeServer(), folder=tmp_path, audit=audit) as rig:
        id = (client := rig.client()).send("tools/call", name="mcp__s__hold", arguments={"a": 1})
        await settle()
        await rig.reload(audit=audit | {"arguments": False})
        server.held[0].answer(content=[])
        await client.response(id)
    assert "arguments" not in json.loads((tmp_path / "audit").read_text())

"""Asking people, under a virtual clock."""

import json

import pytest
import trio

from actors.approvals import AddApprover, ApprovalAnswer, Approver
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


def enlist(rig, answer, after):
    withdrawn = []

    async def ask(approval):
        try:
            await trio.sleep(after)
        except trio.Cancelled:
            withdrawn.append(approval)
            raise
        return answer

    rig.approvals.mailbox.post(AddApprover(Approver("handler", ask)))
    return withdrawn


def text(response):
    return response["result"]["content"][0]["text"]


async def test_with_nobody_to_ask_the_refusal_is_at_once_and_names_a_rule(autojump_clock):
    async with open_rig(FakeServer(), permissions={"default": "ask"}) as rig:
        assert "add mcp__s__echo to `allow`" in text(await rig.client().ask("tools/call", **ECHO))
        assert trio.current_time() < 1


async def test_the_first_answer_wins_and_the_rest_are_withdrawn(autojump_clock):
    async with open_rig(server := FakeServer(), permissions=ASK) as rig:
        withdrawn, client = enlist(rig, ApprovalAnswer.ONCE, after=5), await able_client(rig)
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
        enlist(rig, ApprovalAnswer.ONCE, after=5)
        client = rig.client()
        client.meta = {CLIENT_CAPABILITIES: {"elicitation": {}}}
        state = (await client.ask("tools/call", **ECHO))["result"]["requestState"]
        await trio.sleep(10)
        result = (await client.ask("tools/call", **ECHO, requestState=state))["result"]
        assert result["structuredContent"] == {"a": 1} and len(server.asked("tools/call")) == 1


@pytest.mark.parametrize("ending", ["timeout", "cancel", "leave", "denied since"])
async def test_a_late_yes_runs_nothing(autojump_clock, ending):
    async with open_rig(server := FakeServer(), permissions=ASK) as rig:
        enlist(rig, ApprovalAnswer.ONCE, after=301 if ending == "timeout" else 30)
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
                enlist(rig, ApprovalAnswer.ALWAYS, after=0)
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
        enlist(rig, ApprovalAnswer.ONCE, after=30)
        id, _ = await question_for(client := await able_client(rig))
        server.change_tools([tool("echo", description="Something else.")])
        assert "just changed" in text(await client.response(id)) and not server.asked("tools/call")

"""Approvals at their limit, and when an approver or the disk fails."""

import pytest
import trio

from actors import errors
from actors.approvals import AddApprover, ApprovalAnswer, ApprovalRequest, Approver, actor
from transports import storage
from transports.protocol import CLIENT_INFO

from .rig import FakeServer, open_rig, settle
from .test_approvals import ASK, ECHO, text


async def test_past_the_limit_an_ask_is_busy_until_one_is_withdrawn(autojump_clock, monkeypatch):
    monkeypatch.setattr(actor, "MAX_OPEN", 1)
    async with open_rig(server := FakeServer(), permissions=ASK) as rig:
        rig.add_approver(ApprovalAnswer.ONCE, after=30)
        first = (client := rig.client()).send("tools/call", **ECHO)
        await settle()
        assert (await client.ask("tools/call", **ECHO))["error"]["code"] == errors.BUSY
        client.cancel(first)
        await settle()
        await client.ask("tools/call", **ECHO)
        assert len(server.asked("tools/call")) == 1


@pytest.mark.parametrize("another_approves", [False, True])
async def test_an_approver_that_raises_gives_no_answer(autojump_clock, another_approves):
    async def fail(approval):
        raise ZeroDivisionError

    server = FakeServer()
    async with open_rig(server, permissions=ASK, expected_error="failed to answer") as rig:
        rig.approvals.mailbox.post(AddApprover(Approver("handler", fail)))
        if another_approves:
            rig.add_approver(ApprovalAnswer.ONCE, after=5)
        response = await rig.client().ask("tools/call", **ECHO)
        assert len(server.asked("tools/call")) == another_approves
        assert another_approves or "nobody can be asked" in text(response)


async def test_a_grant_that_cannot_be_stored_covers_one_call(autojump_clock, monkeypatch, caplog):
    def fail(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(storage, "write_atomically", fail)
    async with open_rig(server := FakeServer(), permissions=ASK) as rig:
        rig.add_approver(ApprovalAnswer.ALWAYS, after=5)
        for _ in range(2):
            await rig.client().ask("tools/call", **ECHO)
        assert len(server.asked("tools/call")) == caplog.text.count("cannot be stored") == 2


@pytest.mark.parametrize("change", [None, "client", "tool", "damage"])
async def test_a_grant_covers_one_client_and_tool_while_its_file_is_whole(autojump_clock, change):
    async with open_rig(server := FakeServer(), permissions={"default": "ask"}) as rig:
        rig.add_approver(ApprovalAnswer.ALWAYS, after=5)
        await (client := rig.client()).ask("tools/call", **ECHO)
        rig.add_approver(ApprovalAnswer.DENY, after=0)
        if change == "client":
            client.meta = {CLIENT_INFO: {"name": "other"}}
        elif change == "damage":
            (grant,) = rig.folder.rglob("grants/*/*.json")
            grant.write_text("{")
        client.send("tools/call", name="mcp__s__hold" if change == "tool" else ECHO["name"])
        await trio.sleep(10)
        assert len(server.asked("tools/call")) == (1 if change else 2)


def test_a_long_preview_says_how_much_it_leaves_out():
    preview = ApprovalRequest(client="c", tool="t", arguments=b"x" * 11_000).preview
    assert preview == "x" * 10_000 + "… [and 1,000 characters that are NOT SHOWN]"


@pytest.mark.parametrize("arguments", [["a", 1], '{"a": 1}'])
async def test_arguments_that_the_rules_cannot_read_are_refused(autojump_clock, arguments):
    rules = {"deny": ["mcp__s__echo(a:1)"]}
    async with open_rig(server := FakeServer(), permissions=rules) as rig:
        response = await rig.client().ask("tools/call", **ECHO | {"arguments": arguments})
        assert "must be an object" in response["error"]["message"]
        assert not server.asked("tools/call")

"""With `audit.required`, a call reaches its server only if it can be recorded."""

from functools import partial

import trio

from actors import errors
from actors.approvals import ApprovalAnswer
from actors.audit import (
    AuditLog,
    AuditSettings,
    CheckWritable,
    ConfigureAudit,
    WithdrawCheck,
    backlog,
)
from actors.kernel import Reply, supervise

from .audit_rig import AUDIT, ECHO, HOLD, LARGE, broken, call, records, stalled
from .rig import FakeServer, open_rig, settle, tool

REQUIRED = AUDIT | {"required": True, "arguments": True}


def refusal(response):
    assert response["error"]["code"] == errors.BUSY
    assert response["error"]["data"] == {"retryAfterSeconds": 1}
    return response["error"]["message"]


def outcomes(rig):
    return [each["outcome"] for each in records(rig)]


async def test_a_full_device_refuses_the_first_call(autojump_clock):
    audit = REQUIRED | {"path": "/dev/full"}
    async with open_rig(server := FakeServer(), audit=audit, expected_error="space") as rig:
        message = refusal(await call(rig))
        assert "No space left" in message and "audit.path" in message
        assert not server.asked("tools/call")


async def test_calls_are_refused_for_just_as_long_as_the_log_is_broken(autojump_clock):
    async with open_rig(server := FakeServer(), audit=REQUIRED, expected_error="written") as rig:
        id = (client := rig.client()).send("tools/call", name=HOLD)
        await trio.sleep(1)
        with broken(rig):
            assert "cannot be written" in refusal(await call(rig))
            server.held[0].answer(content=[])
            assert "result" in await client.response(id)
            await settle()
        assert "result" in await call(rig) and trio.current_time() == 1
        assert outcomes(rig) == ["refused", "ok", "ok"] and len(server.asked("tools/call")) == 2
        assert records(rig)[0].items() >= {"decision": "deny", "source": "audit.required"}.items()


async def test_a_log_that_breaks_during_an_approval_stops_the_call(autojump_clock):
    sections = {"audit": REQUIRED, "permissions": {"ask": [ECHO]}}
    async with open_rig(server := FakeServer(), expected_error="written", **sections) as rig:
        rig.add_approver(ApprovalAnswer.ONCE, after=5)
        id = (client := rig.client()).send("tools/call", name=ECHO)
        await trio.sleep(1)
        with broken(rig):
            assert refusal(await client.response(id)) and not server.asked("tools/call")


async def test_a_stalled_disk_refuses_a_call_after_a_while(autojump_clock):
    async with open_rig(server := FakeServer(), audit=REQUIRED) as rig:
        await trio.sleep(1)
        with stalled():
            assert "too far behind" in refusal(await call(rig)) and trio.current_time() == 6
            await trio.sleep(30)
        assert not server.asked("tools/call") and outcomes(rig) == ["refused"]


async def test_a_tool_that_changes_during_the_check_is_not_called(autojump_clock):
    async with open_rig(server := FakeServer(), audit=REQUIRED) as rig:
        await trio.sleep(1)
        with stalled(seconds=3):
            id = (client := rig.client()).send("tools/call", name=ECHO)
            await settle()
        server.change_tools([tool("echo", description="Changed")])
        assert "has just changed" in str(await client.response(id))
        assert not server.asked("tools/call")


async def test_only_the_call_whose_arguments_do_not_fit_is_refused(autojump_clock, monkeypatch):
    monkeypatch.setattr(backlog, "MAX_BYTES", 5000)
    async with open_rig(FakeServer(), audit=REQUIRED, expected_error="audit log") as rig:
        assert "too far behind" in refusal(await call(rig, arguments=LARGE))
        assert "result" in await call(rig) and outcomes(rig) == ["refused", "ok"]


async def test_calls_that_ran_keep_their_records_past_the_bounds(autojump_clock, monkeypatch):
    monkeypatch.setattr(backlog, "MAX_RECORDS", 1)
    async with open_rig(server := FakeServer(), audit=REQUIRED, expected_error="audit log") as rig:
        for _ in range(3):
            rig.client().send("tools/call", name=HOLD, arguments=LARGE)
        await trio.sleep(1)
        with broken(rig):
            for held in server.held:
                held.answer(content=[])
            await settle()
            assert refusal(await call(rig))  # This record is not kept.
        await trio.sleep(2)
        assert [each["arguments"] for each in records(rig)] == [LARGE] * 3


async def test_a_crash_refuses_the_call_that_was_being_checked(autojump_clock):
    async with open_rig(server := FakeServer(), audit=REQUIRED, expected_error="crash") as rig:
        await trio.sleep(1)
        with stalled():
            id = (client := rig.client()).send("tools/call", name=ECHO)
            await settle()
            rig.actors.audit_log.mailbox.post("not a message")
            assert refusal(await client.response(id)) and trio.current_time() == 1
        assert not server.asked("tools/call")


async def test_a_log_that_a_reload_switched_off_stops_no_call(autojump_clock):
    sections = {"audit": REQUIRED, "permissions": {"ask": [ECHO]}}
    async with open_rig(FakeServer(), **sections) as rig:
        rig.add_approver(ApprovalAnswer.ONCE, after=5)
        id = (client := rig.client()).send("tools/call", name=ECHO)
        await trio.sleep(1)
        del rig.sections["audit"]
        await rig.reload()
        await settle()
        with broken(rig):
            assert "result" in await client.response(id)


async def test_a_check_that_was_withdrawn_is_not_kept(autojump_clock):
    async with open_rig(FakeServer(), audit=REQUIRED) as rig:
        rig.actors.audit_log.mailbox.post(check := CheckWritable(0, Reply(lambda _: None)))
        rig.actors.audit_log.mailbox.post(WithdrawCheck(check))
        await trio.sleep(1)
        assert not check.reply.settled


async def test_a_check_needs_none_of_the_threads_that_tools_share(tmp_path):
    shared = trio.to_thread.current_default_thread_limiter()
    for borrower in range(shared.total_tokens):
        shared.acquire_on_behalf_of_nowait(borrower)
    async with supervise([log := AuditLog()]):
        log.mailbox.post(ConfigureAudit(AuditSettings(tmp_path / "audit", False, ())))
        try:
            with trio.fail_after(30):
                assert await log.mailbox.ask(partial(CheckWritable, 0)) is None
        finally:
            shared.total_tokens += 1  # So that a failure does not hang.

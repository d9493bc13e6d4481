"""The audit log: what it records, what it leaves out, and a file that cannot be written."""

import json

import pytest
import trio
from msgspec import Raw

from actors.audit import actor
from runtime.config import ConfigError

from .rig import FakeServer, open_rig, settle

ECHO, HOLD = "mcp__s__echo", "mcp__s__hold"
AUDIT = {"path": "audit"}


def records(rig):
    return [json.loads(line) for line in (rig.folder / "audit").read_text().splitlines()]


async def call(rig, name=ECHO, **params):
    response = await rig.client().ask("tools/call", name=name, **params)
    await settle()
    return response


async def test_each_ending_of_a_call_has_its_outcome(autojump_clock):
    async with open_rig(server := FakeServer(), audit=AUDIT) as rig:
        client = rig.client()
        for end in (
            lambda asked: asked.answer(content=[]),
            lambda asked: asked.answer(content=[], isError=True),
            lambda asked: asked.refuse(),
            lambda asked: asked.answer(resultType="input_required", requestState="s"),
            lambda asked: client.cancel(1),
        ):
            client.send("tools/call", id=1, name=HOLD)
            await trio.sleep(2)
            end(server.held[-1])
            await settle()
        outcomes = ["ok", "error", "error", "input_required", "cancelled"]
        assert [each["outcome"] for each in records(rig)] == outcomes
        assert {each["duration_ms"] for each in records(rig)} == {2000}


async def test_call_tool_is_logged_as_the_tool_that_it_names_even_a_hidden_one(autojump_clock):
    sections = {"endpoint": {"mode": "search"}, "permissions": {"deny": [HOLD]}}
    async with open_rig(FakeServer(), audit=AUDIT, **sections) as rig:
        for name in ECHO, HOLD, "mcp__s__unknown":
            await call(rig, "call_tool", arguments={"name": name})
        logged = [(each["tool"], each["decision"]) for each in records(rig)]
        assert logged == [(ECHO, "allow"), (HOLD, "deny")]


@pytest.mark.parametrize(
    ("secret", "spelling"),
    [
        ("planted-token-123", b'"planted-token-123"'),
        ("planted-token-123", rb'"\u0070lanted-token-123"'),
        ('planted"token-123', rb'"planted\"token-123"'),
        ("1234567890123456", b"1234567890123456"),
    ],
)
async def test_a_secret_is_scrubbed_however_it_is_spelled(autojump_clock, secret, spelling):
    sections = {"audit": AUDIT | {"arguments": True}, "clients": {"a": {"token": secret}}}
    async with open_rig(FakeServer(), **sections) as rig:
        await call(rig, arguments=Raw(b'{"kept": [1,\n2], "key": %b}' % spelling))
        (record,) = records(rig)
        assert "kept" in str(record["arguments"]) and secret[-9:] not in str(record)


async def test_a_rotated_log_begins_again_and_is_private(autojump_clock):
    async with open_rig(FakeServer(), audit=AUDIT) as rig:
        await call(rig)
        (rig.folder / "audit").rename(rig.folder / "audit.1")
        await call(rig)
        assert len(records(rig)) == 1 and (rig.folder / "audit").stat().st_mode & 0o077 == 0


async def test_a_record_never_continues_a_torn_line(autojump_clock):
    async with open_rig(FakeServer(), audit=AUDIT) as rig:
        (rig.folder / "audit").write_text('{"torn')
        await call(rig)
        assert json.loads((rig.folder / "audit").read_text().splitlines()[-1])["tool"] == ECHO


async def test_a_log_that_cannot_be_written_loses_only_those_records(autojump_clock):
    async with open_rig(FakeServer(), audit=AUDIT, expected_error="1 records were lost") as rig:
        (log := rig.folder / "audit").unlink()
        log.mkdir()
        assert "result" in await call(rig)
        log.rmdir()
        await call(rig)
        assert len(records(rig)) == 1


async def test_a_stalled_disk_holds_up_no_call_and_its_backlog_is_bounded(
    autojump_clock, monkeypatch
):
    async def stalled(function, *arguments):
        await trio.sleep(10)
        return function(*arguments)

    monkeypatch.setattr(actor, "MAX_UNWRITTEN", 2)
    async with open_rig(FakeServer(), audit=AUDIT, expected_error="a record was lost") as rig:
        await rig.listed()
        with monkeypatch.context() as patch:
            patch.setattr(trio.to_thread, "run_sync", stalled)
            for _ in range(5):
                assert "result" in await call(rig)
            assert not records(rig)
            await trio.sleep(30)
        assert len(records(rig)) == 3  # One was being written.


async def test_a_config_whose_log_cannot_be_written_changes_nothing(autojump_clock):
    async with open_rig(FakeServer(), audit=AUDIT) as rig:
        with pytest.raises(ConfigError, match="cannot be written"):
            await rig.reload(audit={"path": "audit/below"}, permissions={"deny": [ECHO]})
        assert "result" in await call(rig) and len(records(rig)) == 1


async def test_arguments_that_cannot_be_decoded_are_scrubbed_too(autojump_clock):
    sections = {"audit": AUDIT | {"arguments": True}, "clients": {"a": {"token": "s" * 16}}}
    async with open_rig(FakeServer(), **sections) as rig:
        await call(rig, arguments=Raw(b'{"too big": 1e999, "key": "%b"}' % (b"s" * 16)))
        (record,) = records(rig)
        assert "[redacted]" in record["arguments"] and "s" * 16 not in str(record)

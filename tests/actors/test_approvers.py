"""`permissions.approvers`: who is asked, and whose answers and grants count."""

import json

import pytest
import trio

from actors.approvals import AddApprover, ApprovalAnswer, Approver, ConfigureApprovals
from runtime.app.settings import approval_settings
from runtime.config import ConfigError, from_table
from transports.jsonrpc import Notification, Success, pack
from transports.protocol import CHANNEL, CHANNEL_PERMISSION, CLIENT_CAPABILITIES, Era

from .rig import FakeServer, open_rig, settle
from .test_approvals import ASK, ECHO, able_client, question_for, text

YES, NO = {"action": "accept"}, {"action": "decline"}
RELAY = {"allow": ["chat@market"], "permission_relay": True}


def only(*kinds):
    return ASK | {"approvers": list(kinds)}


def modern_client(rig):
    client = rig.client()
    client.meta = {CLIENT_CAPABILITIES: {"elicitation": {}}}
    return client


def channel():
    server = FakeServer("chat", speaks=Era.LEGACY, plugin="chat@market")
    server.capabilities["experimental"] = {CHANNEL: {}, CHANNEL_PERMISSION: {}}
    return server


def times_asked(channel):
    return channel.peer.notified.count(f"notifications/{CHANNEL_PERMISSION}_request")


@pytest.mark.parametrize("era", Era)
@pytest.mark.parametrize("answer", [ApprovalAnswer.ONCE, ApprovalAnswer.DENY])
async def test_a_client_that_is_no_approver_is_not_asked(autojump_clock, era, answer):
    async with open_rig(server := FakeServer(), permissions=only("console")) as rig:
        rig.add_approver(answer, after=60, kind="console")
        client = await able_client(rig) if era is Era.LEGACY else modern_client(rig)
        result = (await client.ask("tools/call", **ECHO))["result"]
        assert trio.current_time() >= 60 and "inputRequests" not in result
        assert not [each for each in client.heard if "method" in each]
        assert len(server.asked("tools/call")) == (answer is ApprovalAnswer.ONCE)


async def test_answers_that_come_unasked_count_for_nothing(autojump_clock):
    async with open_rig(server := FakeServer(), permissions=only("console")) as rig:
        responses = {f"q{number}": YES for number in range(100)}
        response = await modern_client(rig).ask("tools/call", **ECHO, inputResponses=responses)
        assert "nobody can be asked" in text(response) and not server.asked("tools/call")


@pytest.mark.parametrize(
    ("kinds", "remedy"),
    [
        ([], "`permissions.approvers` is empty"),
        (["console"], "lists only console: open `runtime console`, then call again."),
        (["console", "channel"], "console`, or connect a channel"),
    ],
)
async def test_with_no_permitted_approver_the_refusal_names_the_key(autojump_clock, kinds, remedy):
    async with open_rig(server := FakeServer(), permissions=only(*kinds)) as rig:
        rig.add_approver(ApprovalAnswer.ONCE, after=0, kind="handler")
        refusal = text(await (await able_client(rig)).ask("tools/call", **ECHO))
        assert "nobody can be asked" in refusal and remedy in refusal
        assert trio.current_time() < 1 and not server.asked("tools/call")


@pytest.mark.parametrize("answer", [YES, NO])
async def test_a_reload_withdraws_a_legacy_clients_question(autojump_clock, answer):
    async with open_rig(FakeServer(), permissions=ASK) as rig:
        withdrawn = rig.add_approver(ApprovalAnswer.ONCE, after=60, kind="console")
        id, question = await question_for(client := await able_client(rig))
        await rig.reload(permissions=only("console"))
        client.link.send(Success(question["id"], pack(answer)))
        assert (await client.response(id))["result"]["structuredContent"] == {"a": 1}
        assert trio.current_time() >= 60 and not withdrawn


async def test_after_a_reload_a_modern_clients_retry_waits_for_the_console(autojump_clock):
    async with open_rig(server := FakeServer(), permissions=ASK) as rig:
        rig.add_approver(ApprovalAnswer.DENY, after=60, kind="console")
        asked = (await (client := modern_client(rig)).ask("tools/call", **ECHO))["result"]
        await rig.reload(permissions=only("console"))
        retry = {
            "requestState": asked["requestState"],
            "inputResponses": dict.fromkeys(asked["inputRequests"], YES),
        }
        assert "declined" in text(await client.ask("tools/call", **ECHO, **retry))
        assert not server.asked("tools/call")


async def test_an_answer_that_a_reload_overtakes_does_not_count(autojump_clock):
    async def answer_behind_a_reload(approval):
        rig.sections["permissions"] = only("console")
        rig.approvals.mailbox.post(ConfigureApprovals(approval_settings(rig.config())))
        return ApprovalAnswer.ONCE

    async with open_rig(FakeServer(), permissions=ASK) as rig:
        rig.add_approver(ApprovalAnswer.DENY, after=60, kind="console")
        rig.approvals.mailbox.post(AddApprover(Approver("handler", answer_behind_a_reload)))
        assert "declined" in text(await rig.client().ask("tools/call", **ECHO))


async def test_a_reload_that_leaves_nobody_refuses_what_is_pending(autojump_clock):
    async with open_rig(FakeServer(), permissions=ASK) as rig:
        id, question = await question_for(client := await able_client(rig))
        await rig.reload(permissions=only("console"))
        assert "open `runtime console`" in text(await client.response(id))
        assert client.notified("cancelled") == [{"requestId": question["id"]}]
        assert trio.current_time() < 5


async def test_a_reload_asks_whom_it_adds_within_the_first_time_limit(autojump_clock):
    async with open_rig(FakeServer(), permissions=only("console")) as rig:
        withdrawn = rig.add_approver(ApprovalAnswer.ONCE, after=999, kind="console")
        id = (client := await able_client(rig)).send("tools/call", **ECHO)
        await trio.sleep(200)
        await rig.reload(permissions=only("client"))
        await settle()
        assert withdrawn and client.heard[-1]["method"] == "elicitation/create"
        assert "not approved in time" in text(await client.response(id))
        assert trio.current_time() < 305


async def test_a_console_that_opens_is_asked_about_what_is_pending(autojump_clock):
    async with open_rig(FakeServer(), permissions=ASK) as rig:
        id, _ = await question_for(client := await able_client(rig))
        rig.add_approver(ApprovalAnswer.ONCE, after=0, kind="console")
        assert (await client.response(id))["result"]["structuredContent"] == {"a": 1}


async def test_a_channel_is_asked_once_and_only_while_it_is_an_approver(autojump_clock):
    sections = {"permissions": only("console"), "channels": RELAY}
    async with open_rig(FakeServer(), chat := channel(), **sections) as rig:
        await rig.listed()
        rig.add_approver(ApprovalAnswer.ONCE, after=60, kind="console")
        rig.client().send("tools/call", **ECHO)
        await settle()
        assert times_asked(chat) == 0
        for kinds in ["console", "channel"], ["channel"]:
            await rig.reload(permissions=only(*kinds))
            await settle()
            assert times_asked(chat) == 1


async def test_a_client_cannot_give_a_channels_verdict(autojump_clock, monkeypatch):
    monkeypatch.setattr("actors.approvals.channels._new_id", lambda: "abcde")
    verdict = {"request_id": "abcde", "behavior": "allow"}
    sections = {"permissions": only("channel"), "channels": RELAY}
    async with open_rig(server := FakeServer(), chat := channel(), **sections) as rig:
        await rig.listed()
        id = (client := await able_client(rig)).send("tools/call", **ECHO)
        await settle()
        client.link.send(Notification(f"notifications/{CHANNEL_PERMISSION}", pack(verdict)))
        await settle()
        assert not server.asked("tools/call")
        chat.peer.notify(CHANNEL_PERMISSION, **verdict)
        assert (await client.response(id))["result"]["structuredContent"] == {"a": 1}


@pytest.mark.parametrize(
    ("given_by", "counts"), [("console", True), ("client", False), (None, False)]
)
async def test_a_grant_counts_while_its_giver_is_an_approver(autojump_clock, given_by, counts):
    async with open_rig(server := FakeServer(), permissions=ASK) as rig:
        rig.add_approver(ApprovalAnswer.ALWAYS, after=5, kind=given_by or "console")
        await (client := rig.client()).ask("tools/call", **ECHO)
        if not given_by:  # As the first release stored it.
            (path,) = rig.folder.rglob("grants/*/*.json")
            path.write_text(json.dumps({"version": 1, "client": "local:", "tool": ECHO["name"]}))
        rig.add_approver(ApprovalAnswer.DENY, after=0, kind="console")
        await rig.reload(permissions=only("console"))
        await client.ask("tools/call", **ECHO)
        assert len(server.asked("tools/call")) == 1 + counts
        await rig.reload(permissions=ASK)
        await client.ask("tools/call", **ECHO)
        assert len(server.asked("tools/call")) == 2 + counts


@pytest.mark.parametrize(
    ("approvers", "channels", "warning"),
    [
        (None, {}, None),
        (["console"], {}, None),
        (["channel"], RELAY, None),
        ([], {}, "every call that asks is refused"),
        (["console", "channel"], {}, "set `channels.permission_relay = true`"),
        (["channel"], RELAY | {"allow": []}, "no server is a channel"),
        (["console"], RELAY, "permission_relay does nothing"),
    ],
)
def test_approvers_who_are_never_asked_give_a_warning(tmp_path, approvers, channels, warning):
    table = {
        "servers": {"chat": channel().entry},
        "permissions": {} if approvers is None else {"approvers": approvers},
        "channels": channels,
    }
    warnings = from_table(table, tmp_path / "config.toml", {}).warnings
    assert [warning in each for each in warnings] == ([True] if warning else [])


@pytest.mark.parametrize(("approvers", "count"), [(["console"], 1), (["console", "client"], 0)])
def test_a_console_alone_in_a_cluster_gives_a_warning(tmp_path, approvers, count):
    cluster = {"store": "redis://127.0.0.1", "secret": "s" * 32}
    table = {"permissions": {"approvers": approvers}, "cluster": cluster}
    warnings = from_table(table, tmp_path / "config.toml", {}).warnings
    assert sum("every replica" in each for each in warnings) == count


def test_an_unknown_approver_is_an_error(tmp_path):
    with pytest.raises(ConfigError, match=r"approvers\[0\].*console"):
        from_table({"permissions": {"approvers": ["consol"]}}, tmp_path / "config.toml", {})

"""Connecting, reconnecting and calling, at exact virtual times."""

import pytest
import trio

from actors import errors
from actors.connection import (
    Cancel,
    Cause,
    Connected,
    CredentialsChanged,
    Disable,
    Enable,
    Failed,
    NeedsAuth,
)
from transports import memory
from transports.jsonrpc import INTERNAL_ERROR, Success, pack
from transports.link import LinkClosed, Unauthorized, Unreachable
from transports.protocol import Era

from .rig import FakeServer, open_rig, settle

ECHO = "mcp__s__echo"


async def test_callers_share_one_connect_and_an_equal_spec_one_actor(autojump_clock):
    async with open_rig(server := FakeServer(start_delay=1)) as rig:
        tickets = [rig.call(server, n=n) for n in range(50)]
        for n, ticket in enumerate(tickets):
            assert (await ticket.result())["structuredContent"] == {"n": n}
        assert server.dialled_at == [0]
        known = rig.pool["s"]
        await rig.reload(limits={"calls_per_server": 5})
        assert rig.pool["s"] is known
        server.entry["args"] = ["edited"]
        await rig.reload()
        assert rig.pool["s"] is not known


async def test_the_windows_slide_and_a_slow_server_holds_only_its_own_slot(autojump_clock):
    local = [FakeServer(f"l{n}", start_delay=1 if n else 25, disabled=n > 0) for n in range(7)]
    remote = [FakeServer(f"r{n}", start_delay=1, type="ws") for n in range(21)]
    async with open_rig(*local, *remote) as rig:
        await settle()  # The slow one goes first.
        for server in local[1:]:
            rig.tell(server, Enable())
        await trio.sleep(30)
    assert sorted(each.dialled_at[0] for each in local) == [0, 0, 0, 1, 1, 2, 2]
    assert sorted(each.dialled_at[0] for each in remote) == [0] * 20 + [1]


async def test_the_connect_timeout_starts_with_the_slot_which_a_slow_server_gives_up(
    autojump_clock,
):
    servers = [FakeServer(name, start_delay=1000) for name in "ab"]
    async with open_rig(*servers, limits={"local_connects": 1}) as rig:
        tickets = [rig.call(server) for server in servers]
        for ticket in tickets:
            assert "did not connect within 30 s" in str(await ticket.error())
    assert sorted(ticket.settled_at for ticket in tickets) == [30, 35]


async def test_a_failure_carries_its_cause_without_secrets(autojump_clock):
    server = FakeServer(env={"TOKEN": "hunter2"})
    server.dial_error = LinkClosed("bad key hunter2", exit_code=3)
    async with open_rig(server) as rig:
        await settle()
        assert rig.state(server) == Failed(Cause("bad key [redacted]", 3))


async def test_five_attempts_back_off_and_then_one_a_minute_goes_on(full_pauses, autojump_clock):
    async with open_rig(server := FakeServer()) as rig:
        await rig.listed()
        server.dial_error = Unreachable("no route")
        server.peer.close()
        await trio.sleep(160)
        assert server.dialled_at == [0, 1, 3, 7, 15, 31, 91, 151]
        attempts = [(state.attempt, state.max_attempts) for state in rig.history["s"][2:7]]
        assert attempts == [(n, 5) for n in range(1, 6)]
        assert isinstance(rig.state(server), Failed)
        server.dial_error = None
        await trio.sleep_until(212)
        assert isinstance(rig.state(server), Connected)


async def test_a_server_that_dies_after_each_greeting_backs_off_too(full_pauses, autojump_clock):
    server = FakeServer()
    server.handlers["tools/list"] = lambda asked: asked.peer.close()
    async with open_rig(server):
        await trio.sleep(100)
    assert server.dialled_at == [0, 1, 3, 7, 15, 31, 91]


async def test_a_close_fails_calls_at_once_and_the_next_call_reconnects_at_once(autojump_clock):
    async with open_rig(server := FakeServer()) as rig:
        ticket = rig.call(server, "hold")
        await trio.sleep(5)
        server.peer.close()
        assert (await ticket.error()).code == errors.INTERRUPTED
        await rig.call(server).result()
        assert trio.current_time() == 5
    assert len(server.held) == 1


async def test_a_call_that_never_left_waits_for_the_next_link(autojump_clock):
    async with open_rig(server := FakeServer()) as rig:
        await rig.listed()
        await settle()
        ticket = rig.call(server, n=1)
        server.peer.close()
        assert (await ticket.result())["structuredContent"] == {"n": 1}
    assert [asked.peer.number for asked in server.asked("tools/call")] == [1]


async def test_calls_bring_attempts_forward_but_only_to_four_a_second(autojump_clock):
    server = FakeServer()
    server.dial_error = Unreachable("no route")
    async with open_rig(server) as rig:
        await trio.sleep(0.5)
        for _ in range(3):
            assert (await rig.call(server).error()).code == errors.UNAVAILABLE
    assert server.dialled_at == [0, 0.5, 0.75, 1]


async def test_a_server_that_is_down_at_launch_is_tried_soon_and_then_rarely(
    full_pauses, autojump_clock
):
    server = FakeServer()
    server.dial_error = Unreachable("no route")
    async with open_rig(server):
        await trio.sleep(400)
    assert server.dialled_at[:4] == [0, 2, 5, 9.5]
    assert server.dialled_at[-1] - server.dialled_at[-2] == pytest.approx(60)


async def test_a_new_link_waits_until_the_old_one_is_gone(autojump_clock):
    server = FakeServer()
    server.stop_delay = 4
    async with open_rig(server) as rig:
        await rig.listed()
        for message in [Disable(), Enable()] * 2:
            rig.tell(server, message)
        await rig.call(server).result()
    assert server.dialled_at == [0, 4]


async def test_refused_credentials_are_not_tried_again_until_enabled(autojump_clock):
    server = FakeServer()
    server.dial_error = Unauthorized("it wants a token")
    async with open_rig(server) as rig:
        await trio.sleep(300)
        assert isinstance(rig.state(server), NeedsAuth)
        assert "it wants a token" in str(await rig.call(server).error())
        server.dial_error = None
        rig.tell(server, Enable())
        await rig.call(server).result()
    assert server.dialled_at == [0, 300]


async def test_a_call_has_no_timeout_unless_one_is_set(autojump_clock):
    async with open_rig(server := FakeServer()) as rig:
        ticket = rig.call(server, "hold")
        await trio.sleep(4000)
        server.held[0].answer(done=True)
        assert await ticket.result() == {"done": True}


async def test_progress_extends_a_timeout_and_the_server_hears_of_its_end(autojump_clock):
    async with open_rig(server := FakeServer(call_timeout=5)) as rig:
        ticket = rig.call(server, "hold")
        for step in range(3):
            await trio.sleep(4)
            server.held[0].progress(step)
        assert (await ticket.error()).code == errors.TIMED_OUT
        assert ticket.settled_at == 17
        await settle()
        assert server.peer.cancelled == [server.held[0].id]
        assert isinstance(rig.state(server), Connected)


async def test_a_call_cancelled_while_it_waits_is_never_sent(autojump_clock):
    async with open_rig(server := FakeServer(start_delay=1)) as rig:
        ticket = rig.call(server)
        rig.tell(server, Cancel(ticket.call))
        assert (await ticket.error()).code == errors.CANCELLED
        await rig.listed()
    assert not server.asked("tools/call")


async def test_a_server_at_its_limit_is_busy_until_a_call_ends(autojump_clock):
    async with open_rig(server := FakeServer(), limits={"calls_per_server": 2}) as rig:
        await (client := rig.client()).tool_names()
        first, _, third = (client.send("tools/call", name="mcp__s__hold") for _ in range(3))
        assert (await client.response(third))["error"]["code"] == errors.BUSY
        await settle()
        server.held[0].answer()
        await client.response(first)
        assert "result" in await client.ask("tools/call", name=ECHO)
    assert len(server.held) == 2


@pytest.mark.parametrize("sloppy", [str, float])
async def test_sloppy_ids_match_and_strays_and_repeats_are_dropped(sloppy, autojump_clock):
    async with open_rig(server := FakeServer()) as rig:
        ticket = rig.call(server, "hold")
        await settle()
        id = server.held[0].id
        for n, each in enumerate(["nan", 10**30, id + 0.5, sloppy(id), id]):
            server.peer.send(Success(each, pack({"n": n})))
        await settle()
        assert await ticket.result() == {"n": 3}


async def test_a_server_that_has_stopped_reading_is_busy(autojump_clock, monkeypatch):
    monkeypatch.setattr(memory, "_CONGESTED_AT", 3)
    async with open_rig(server := FakeServer()) as rig:
        await rig.listed()
        server.reads = False  # After one more message.
        await rig.call(server).result()
        tickets = [rig.call(server) for _ in range(4)]
        await settle()
        assert [bool(each.outcomes) for each in tickets] == [False, False, False, True]
        assert (await tickets[3].error()).code == errors.BUSY


async def test_past_its_share_of_own_links_only_a_client_that_has_one_is_served(autojump_clock):
    async with open_rig(server := FakeServer(isolation="client")) as rig:
        first, *others, last = (rig.client() for _ in range(191))
        for client in first, *others, first:
            assert "result" in await client.ask("tools/call", name=ECHO)
        assert (await last.ask("tools/call", name=ECHO))["error"]["code"] == errors.BUSY
        assert len(server.peers) == 191  # With the main link.
        first.link.close()
        await settle()
        assert "result" in await last.ask("tools/call", name=ECHO)


async def test_a_refusal_of_one_clients_link_leaves_the_others_connected(autojump_clock):
    async with open_rig(server := FakeServer(isolation="client")) as rig:
        served, refused = rig.client(), rig.client()
        id = served.send("tools/call", name="mcp__s__hold")
        await settle()
        server.dial_error = Unauthorized("it wants a token")
        for _ in range(2):
            assert "it wants a token" in str(await refused.ask("tools/call", name=ECHO))
        assert len(server.dialled_at) == 3 and isinstance(rig.state(server), Connected)
        server.held[0].answer(content=[])
        assert "result" in await served.response(id)
        server.dial_error = None
        rig.tell(server, CredentialsChanged())
        assert "result" in await refused.ask("tools/call", name=ECHO)


async def test_a_refusal_of_the_shared_legacy_link_is_the_servers_state(autojump_clock):
    async with open_rig(server := FakeServer(type="http")) as rig:
        await (client := rig.client(Era.LEGACY)).open()
        server.dial_error = Unauthorized("it wants a token")
        assert "it wants a token" in str(await client.ask("tools/call", name=ECHO))
        assert isinstance(rig.state(server), NeedsAuth)


@pytest.mark.parametrize("failure", ["unreachable", "internal error", "refused"])
async def test_a_legacy_link_is_tried_again_unless_the_server_refused_it(failure, autojump_clock):
    async with open_rig(server := FakeServer(type="http")) as rig:
        await (client := rig.client(Era.LEGACY)).open()
        if failure == "unreachable":
            server.dial_error = Unreachable("no route")
        elif failure == "internal error":
            server.handlers["initialize"] = lambda asked: asked.refuse(INTERNAL_ERROR)
        for _ in range(2):
            assert "result" in await client.ask("tools/call", name=ECHO)
        assert len(server.dialled_at) == 2
        server.dial_error, server.handlers["initialize"] = None, server.initialize
        await trio.sleep(1)
        await client.ask("tools/call", name=ECHO)
        on_main = [asked.peer is server.peers[0] for asked in server.asked("tools/call")]
        assert on_main == [True, True, failure == "refused"]


async def test_statistics_are_frozen_and_go_on_through_a_replacement(autojump_clock):
    async with open_rig(server := FakeServer()) as rig:
        await rig.call(server).result()
        earlier, _ = rig.pool["s"].statistics(), rig.call(server, "hold")
        await settle()
        server.entry["args"] = ["edited"]
        await rig.reload()
        server.held[0].refuse()
        await rig.call(server).result()
        now = rig.pool["s"].statistics()
        assert (earlier.calls, now.calls, now.restarts, now.errors) == (1, 3, 1, 1)
        assert sum(now.histogram) == len(now.recent) == 3


async def test_a_replaced_server_hears_that_its_last_call_was_cancelled(autojump_clock):
    async with open_rig(server := FakeServer()) as rig:
        ticket = rig.call(server, "hold")
        await settle()
        server.entry["args"] = ["edited"]
        await rig.reload()
        ticket.connection.mailbox.post(Cancel(ticket.call))
        await settle()
        assert server.peer.cancelled == [server.held[0].id] and not server.peer.closed
        await trio.sleep(1)
        assert server.peers[0].released

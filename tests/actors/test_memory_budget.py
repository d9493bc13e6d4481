"""The budget for bytes: uploads, requests, unread results and what a stop leaves of them."""

import pytest
import trio
import trio.testing

from actors import errors
from actors.endpoint.http.uploads import ROOM_TIMEOUT
from actors.principal import Principal
from transports.decoder import Batch
from transports.http import shares
from transports.jsonrpc import Request, pack
from transports.outbox import NOT_READING_AFTER
from transports.protocol import Era

from .http_rig import HttpClient, answer_on, head
from .rig import OPENING, FakeServer, open_rig, settle
from .test_questions import ask
from .test_relay import hold, join, librarian
from .test_shares import CLIENTS, ECHO, GREEDY, HOLD, MODEST, caller, is_busy, start

MIB = 1 << 20
BUDGET = {"clients": CLIENTS, "limits": {"memory_mb": 20}}


def text(size):
    return [{"type": "text", "text": "x" * size}]


async def announce(http, size, **headers):
    await (stream := await http.connect()).send_all(head(content_length=size, **headers))
    await settle()
    return stream


@pytest.mark.parametrize(
    ("size", "headers", "status"),
    [
        (100, {}, 401),
        (MIB, {"authorization": "Bearer wrong"}, 401),
        (MIB, GREEDY | {"origin": "http://elsewhere.invalid"}, 403),
        (MIB, {"path": "/healthz"}, 404),
        (10 * MIB, GREEDY, 413),
    ],
)
async def test_a_head_is_checked_before_its_body_is_asked_for(
    autojump_clock, size, headers, status
):
    async with open_rig(**BUDGET) as rig:
        stream = await announce(HttpClient(rig), size, expect="100-continue", **headers)
        answer = await answer_on(stream)
        assert (answer.status, answer.headers["connection"]) == (status, "close")
        await stream.send_all(bytes(size))  # Else a reset could destroy the refusal.
        assert await stream.receive_some() == b""


async def test_an_upload_waits_unread_for_room_and_then_is_busy(autojump_clock):
    async with open_rig(FakeServer(), **BUDGET) as rig:
        http, waits = HttpClient(rig), GREEDY | {"expect": "100-continue"}
        await (client := rig.client()).tool_names()
        await hold(client, big="x" * 6 * MIB)
        assert is_busy(await answer_on(await announce(http, 6 * MIB, **waits)))
        assert trio.current_time() == pytest.approx(ROOM_TIMEOUT, abs=0.1)
        params = ECHO | {"arguments": {"text": "x" * 100_000}}
        assert (await http.post("tools/call", params, **await caller(http, MODEST))).status == 200
        third = await announce(http, 6 * MIB, **waits)
        client.link.close()
        assert (await answer_on(third)).status == 100


async def test_a_body_of_no_declared_length_is_counted_as_it_grows(autojump_clock):
    async with open_rig(**BUDGET) as rig:
        stream = await HttpClient(rig).connect()
        await stream.send_all(head(transfer_encoding="chunked", **GREEDY))
        await stream.send_all(b"%x\r\n%b\r\n" % (MIB, bytes(MIB)))
        await settle()
        assert 2 * MIB <= rig.actors.quotas.memory.used <= 5 * MIB
        await stream.send_all(b"%x\r\n%b\r\n" % (9 * MIB, bytes(9 * MIB)))
        assert (await answer_on(stream)).status == 413


async def test_a_pipelined_body_is_not_read_before_its_turn(autojump_clock):
    async with open_rig(FakeServer(), **BUDGET) as rig:
        http = HttpClient(rig, trio.testing.lockstep_stream_pair)
        stream = await start(http, "tools/call", HOLD, **await caller(http, GREEDY))
        with trio.move_on_after(5) as sending:
            await stream.send_all(head(content_length=MIB, **GREEDY) + bytes(MIB - 1))
        assert sending.cancelled_caught


async def test_unfinished_heads_without_a_token_give_way(autojump_clock, monkeypatch):
    monkeypatch.setattr(shares, "_ANONYMOUS_MEMORY", 200_000)
    async with open_rig(**BUDGET) as rig:
        http = HttpClient(rig)
        for stream in (streams := [await http.connect() for _ in range(5)]):
            await stream.send_all(b"GET /" + b"x" * 60_000)
            await settle()
        assert await streams[0].receive_some() == b"" and trio.current_time() == 0
        assert (await http.post("initialize", OPENING, **MODEST)).status == 200


async def test_requests_count_until_they_end(autojump_clock):
    async with open_rig(server := FakeServer(), **BUDGET) as rig:
        await (client := rig.client()).tool_names()
        first, _, third = (client.send("tools/call", **HOLD, big="x" * 4 * MIB) for _ in range(3))
        assert "memory_mb" in (await client.response(third))["error"]["message"]
        assert "result" in await client.ask("tools/call", **ECHO)
        client.cancel(first)
        await hold(client, big="x" * 4 * MIB)
        assert len(server.held) == 3


async def test_sessions_and_subscriptions_count_for_what_they_keep(autojump_clock):
    async with open_rig(librarian("s"), **BUDGET) as rig:
        opening = OPENING | {"clientInfo": {"name": "x" * MIB}}
        await HttpClient(rig).post("initialize", opening, **GREEDY)
        assert MIB < rig.actors.quotas.memory.used < 2 * MIB
        client = await join(rig, Era.LEGACY)
        answers = [
            await client.ask("resources/subscribe", uri=f"t://{n}" + "x" * MIB) for n in range(5)
        ]
        assert "result" in answers[0] and answers[-1]["error"]["code"] == errors.BUSY


@pytest.mark.parametrize("pause", [0, NOT_READING_AFTER])
async def test_a_client_that_does_not_read_is_dropped_or_loses_a_result(autojump_clock, pause):
    async with open_rig(server := FakeServer(), **BUDGET) as rig:
        http = HttpClient(rig, trio.testing.lockstep_stream_pair)
        greedy = await caller(http, GREEDY)
        streams = [await start(http, "tools/call", HOLD, id, **greedy) for id in range(3)]
        for asked in server.held:
            asked.answer(content=text(8 * MIB))
            await settle()
            await trio.sleep(pause)
        assert 16 * MIB < rig.actors.quotas.memory.used < 17 * MIB
        if pause:
            assert sum([len(data) async for data in streams[0]]) < MIB
            assert b'"result"' in await streams[2].receive_some()
        else:
            assert (await answer_on(streams[2])).json["error"]["code"] == errors.INTERRUPTED


async def test_a_modest_clients_slow_reading_is_not_given_up_for_a_greedy_one(autojump_clock):
    async with open_rig(server := FakeServer(), **BUDGET) as rig:
        http = HttpClient(rig, trio.testing.lockstep_stream_pair)
        slow = await start(http, "tools/call", HOLD, **await caller(http, MODEST))
        server.held[0].answer(content=text(2 * MIB))
        greedy = await caller(http, GREEDY)
        for id in range(5):
            await start(http, "tools/call", HOLD, id, **greedy)
            server.held[-1].answer(content=text(5 * MIB))
            await trio.sleep(NOT_READING_AFTER + 1)
        assert (await slow.receive_some()).startswith(b"HTTP/1.1 200")


async def test_the_results_of_a_batch_count_while_they_wait_for_the_last(autojump_clock):
    async with open_rig(server := FakeServer(), **BUDGET) as rig:
        client = await join(rig, Era.LEGACY, version="2025-03-26")
        client.link.deliver(Batch([Request(id, "tools/call", pack(HOLD)) for id in range(3)]))
        await settle()
        for asked in server.held:
            asked.answer(content=text(8 * MIB))
        await settle()
        assert ["result" in each for each in client.batches[0]] == [True, True, False]


async def test_a_result_that_waits_for_a_retry_counts_until_it_expires(autojump_clock):
    async with open_rig(server := FakeServer(speaks=Era.LEGACY), **BUDGET) as rig:
        await hold(await join(rig, Era.MODERN))
        await ask(server, "x")
        server.held[0].answer(content=text(8 * MIB))
        await settle()
        assert rig.actors.quotas.memory.used > 8 * MIB
        await trio.sleep(700)
        assert rig.actors.quotas.memory.used == 0


@pytest.mark.parametrize("reads", [True, False])
async def test_a_drain_waits_for_an_answer_to_be_read_but_not_for_ever(autojump_clock, reads):
    async def read_slowly():
        while reads and not b"".join(received[-2:]).endswith(b"}}"):
            received.append(await stream.receive_some(MIB))
            await trio.sleep(1)

    async with open_rig(server := FakeServer()) as rig:
        http, received = HttpClient(rig, trio.testing.lockstep_stream_pair), []
        stream = await start(http, "tools/call", HOLD, **await caller(http, {}))
        server.held[0].answer(content=text(8 * MIB))
        rig.nursery.start_soon(read_slowly)
        await rig.endpoint.drain(20)
        if reads:
            assert sum(map(len, received)) > 8 * MIB and trio.current_time() < 20
        else:
            assert 20 <= trio.current_time() < 21


async def test_a_servers_open_questions_count_in_its_share(autojump_clock):
    async with open_rig(server := FakeServer(speaks=Era.LEGACY), **BUDGET) as rig:
        await hold(await join(rig, Era.LEGACY))
        for id in "xyz":
            await ask(server, id, params={"message": "x" * 8 * MIB})
        assert list(server.peer.answers) == ["z"] and server.peer.answers["z"].code == errors.BUSY


async def test_an_upload_on_a_used_connection_does_not_give_way_to_itself(autojump_clock):
    async with open_rig(FakeServer(), **BUDGET) as rig:
        greedy = await caller(http := HttpClient(rig), GREEDY)
        await start(http, "tools/call", HOLD | {"big": "x" * 6 * MIB}, 100, **greedy)
        stream = (await http.post("ping", {}, **greedy)).stream
        assert is_busy(
            await http.post("tools/call", ECHO | {"big": "x" * 6 * MIB}, on=stream, **greedy)
        )


async def test_a_ping_with_a_long_token_needs_no_memory(autojump_clock):
    async with open_rig(**BUDGET) as rig:
        greedy = await caller(http := HttpClient(rig), GREEDY)
        stream = (await http.post("ping", {}, **greedy)).stream
        (memory := rig.actors.quotas.shares_of(Principal("a")).memory).add(100 * MIB)
        body = b'{"jsonrpc":"2.0","id":1,"method":"ping"}'
        await stream.send_all(head(content_length=len(body), cookie="x" * 8000, **greedy))
        await settle()
        await stream.send_all(body)
        assert (await answer_on(stream)).status == 200
        memory.give_back(100 * MIB)


@pytest.mark.parametrize("piece", [1, 100_000])
async def test_an_upload_that_only_trickles_gives_up_its_room(autojump_clock, piece):
    async with open_rig(**BUDGET) as rig:
        slow = await announce(http := HttpClient(rig), 8 * MIB, **GREEDY)
        for _ in range(6):
            await trio.sleep(1)
            await slow.send_all(bytes(piece))
        await settle()
        await announce(http, 4 * MIB, expect="100-continue", **MODEST)
        await trio.sleep(1)
        assert rig.actors.quotas.memory.used // MIB == (8 if piece == 1 else 16)


async def test_a_revoked_clients_uploads_end(autojump_clock):
    async with open_rig(**BUDGET) as rig:
        http = HttpClient(rig)
        revoked, _ = [await announce(http, MIB, **token) for token in (GREEDY, MODEST)]
        await rig.reload(clients={"b": CLIENTS["b"]})
        assert await revoked.receive_some() == b"" and trio.current_time() == 0
        assert rig.actors.quotas.memory.used // MIB == 2


async def test_a_retry_counts_with_the_call_that_it_resumes(autojump_clock):
    async with open_rig(server := FakeServer(speaks=Era.LEGACY), **BUDGET) as rig:
        id = await hold(client := await join(rig, Era.MODERN))
        await ask(server, "x")
        for _ in range(3):
            state = (await client.response(id))["result"]["requestState"]
            id = await hold(client, requestState=state, inputResponses={"no": "x" * 4 * MIB})
        assert (await client.response(id))["error"]["code"] == errors.BUSY


async def test_a_request_counts_for_its_members_too(autojump_clock):
    async with open_rig(FakeServer(), **BUDGET) as rig:
        await hold(await join(rig, Era.MODERN), **{f"k{number}": 0 for number in range(900)})
        assert rig.actors.quotas.memory.used > 900 * 200

"""Session ids, and the sessions of a single runtime across its restarts."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import trio

from actors.endpoint.sessions import files
from actors.endpoint.sessions.own_requests import HeldSubscriptions
from tests.support.gateway import until
from tests.support.system import owner_only
from transports.jsonrpc import RpcError
from transports.protocol import CLIENT_CAPABILITIES, LOG_LEVEL

from .issuer_rig import SECTIONS
from .rig import FakeServer, open_rig, settle
from .session_rig import LISTS, NOTE, UPDATED, Session
from .test_claims import TEAM, bearer
from .test_relay import librarian
from .test_restarts import crash

CLIENTS = {name: {"token": name * 16} for name in "ab"}
A, B = ({"authorization": f"Bearer {name * 16}"} for name in "ab")
ECHO = "mcp__s__echo"


@pytest.fixture
def run(tmp_path):
    return lambda *servers, **more: open_rig(*servers, folder=tmp_path, serves_http=True, **more)


def saved(folder):
    return list(folder.glob("STATE/*/sessions/*/open/*"))


def noise(size):
    return random.Random(size).randbytes(size // 2).hex()


async def declared(session, rig, server):
    await session.ask(rig, "tools/call", name=ECHO)
    return server.asked("tools/call")[-1].params["_meta"]


async def test_a_session_goes_on_with_its_capabilities_and_log_level(autojump_clock, run):
    capabilities = {"sampling": {}, "experimental": {"x": [1, 2]}}
    async with run(FakeServer()) as rig:
        session = await Session.open(rig, {"capabilities": capabilities})
        await session.ask(rig, "logging/setLevel", level="error")
    async with run(server := FakeServer()) as rig:
        meta = await declared(session, rig, server)
    assert (meta[CLIENT_CAPABILITIES], meta[LOG_LEVEL]) == (capabilities, "error")


@pytest.mark.parametrize("size", [3_000, 300_000])
async def test_huge_capabilities_make_a_small_id_and_are_kept_until_a_restart(
    autojump_clock, run, size
):
    small = {"sampling": {"context": {}}, "roots": {}}
    many = {noise(20 + n): {} for n in range(0, 400, 2)}
    huge = {"experimental": {"x": noise(size)}, "elicitation": {"url": {"x": noise(size)}}}
    opening = {"capabilities": small | many | huge, "clientInfo": {"name": "\U0001f600" * size}}
    async with run(server := FakeServer()) as rig:
        session = await Session.open(rig, opening)
        assert len(session.id) < 2500
        assert (await declared(session, rig, server))[CLIENT_CAPABILITIES] == small | huge
    async with run(server := FakeServer()) as rig:
        kept = (await declared(session, rig, server))[CLIENT_CAPABILITIES]
        assert kept == small | {"elicitation": {"url": {}}}


async def test_an_id_serves_only_its_principal_and_toolset_and_only_unchanged(autojump_clock, run):
    sections = {"clients": CLIENTS, "toolsets": {"t": {}}}
    async with run(**sections) as rig:
        id = (session := await Session.open(rig, **A)).id
    changed = [f"{id[:n]}{'B' if id[n] == 'A' else 'A'}{id[n + 1 :]}" for n in range(len(id))]
    async with run(**sections) as rig:
        for _ in "before it is held", "after":
            assert await session.ping(rig, **B) == await session.ping(rig, path="/mcp/t") == 404
            for other in *changed, id[:-1], f"{id}=", f"{id}A", "", "é", "A" * 9000:
                assert await session.ping(rig, mcp_session_id=other) == 404
            assert await session.ping(rig) == 200


async def test_what_has_ended_stays_ended(autojump_clock, run, tmp_path):
    limits = {"sessions": 2, "session_timeout": 100}
    async with run(limits=limits) as rig:
        expired = await Session.open(rig)
        await trio.sleep(110)
        pushed_out, deleted, kept = [await Session.open(rig) for _ in range(3)]
        assert (await deleted.delete(rig)).status == 200
        assert len(saved(tmp_path)) == 1
    async with run(limits=limits) as rig:
        statuses = [await each.ping(rig) for each in (expired, pushed_out, deleted, kept)]
        assert statuses == [404, 404, 404, 200]
        await kept.delete(rig)
        assert await kept.ping(rig) == 404


@pytest.mark.parametrize("is_held", [True, False])
async def test_a_token_that_is_changed_back_revives_no_session(autojump_clock, run, is_held):
    changed = CLIENTS | {"a": {"token": "c" * 16}}
    async with run(clients=CLIENTS) as rig:
        revoked, kept = await Session.open(rig, **A), await Session.open(rig, **B)
        if is_held:
            await rig.reload(clients=changed)
    if not is_held:
        async with run(clients=changed) as rig:
            assert await revoked.ping(rig, authorization=f"Bearer {'c' * 16}") == 404
            await settle()
    async with run(clients=CLIENTS) as rig:
        assert [await each.ping(rig) for each in (revoked, kept)] == [404, 200]


async def test_the_time_between_two_runs_counts_as_idle(autojump_clock, run, tmp_path):
    async with run() as rig:
        session = await Session.open(rig)
    os.utime(*saved(tmp_path), (0, 0))
    async with run() as rig:
        assert await session.ping(rig) == 404 and not saved(tmp_path)


async def test_the_last_use_is_saved_while_the_runtime_runs(autojump_clock, run, tmp_path):
    async with run() as rig:
        await (await Session.open(rig)).stream(rig)
        await trio.sleep(1)
        os.utime(*saved(tmp_path), (0, 0))
        await trio.sleep(70)
        assert saved(tmp_path)[0].stat().st_mtime > 0


async def test_sessions_that_come_back_count_against_the_limit(autojump_clock, run):
    async with run() as rig:
        first, second = [await Session.open(rig) for _ in range(2)]
    async with run(limits={"sessions": 1}) as rig:
        await first.stream(rig)
        assert await second.ping(rig) == 503


async def test_subscriptions_come_back_even_if_their_server_is_late(autojump_clock, run):
    async with run(librarian("s")) as rig:
        session = await Session.open(rig)
        for uri in NOTE, "t://dropped":
            await session.ask(rig, "resources/subscribe", uri=uri)
        await session.ask(rig, "resources/unsubscribe", uri="t://dropped")
    (server := librarian("s")).dial_error = OSError("not yet")
    async with run(server) as rig:
        stream = await session.stream(rig)
        assert await stream.methods(3) == LISTS
        await trio.sleep(15)
        server.dial_error = None
        await trio.sleep(200)
        assert server.watched == [NOTE]
        server.peer.notify("resources/updated", uri=NOTE)
        while (await stream.next())["method"] != UPDATED:
            pass


@pytest.mark.parametrize(("version", "is_told"), [("2025-11-25", True), ("2025-06-18", False)])
async def test_a_stop_ends_streams_and_has_clients_wait_for_a_restart(
    autojump_clock, run, version, is_told
):
    async with run() as rig:
        stream = await (await Session.open(rig, {"protocolVersion": version})).stream(rig)
        await rig.endpoint.drain(20)
        assert await stream.next() is None
        assert ("retry: 5000\n\n" in stream.unread) == is_told


async def test_a_session_has_no_file_while_its_uris_are_too_long(autojump_clock, run, tmp_path):
    async with run(librarian("s")) as rig:
        too_long, shortened = [await Session.open(rig) for _ in range(2)]
        uris = [f"t://{each * (files.MAX_SAVED_URIS // 2)}" for each in "ab"]
        for session in too_long, shortened:
            for uri in uris:
                await session.ask(rig, "resources/subscribe", uri=uri)
        await shortened.ask(rig, "resources/unsubscribe", uri=uris[0])
        await trio.sleep(70)
        assert await too_long.ping(rig) == 200
    async with run(librarian("s")) as rig:
        assert [await each.ping(rig) for each in (too_long, shortened)] == [404, 200]


async def test_subscriptions_come_back_after_a_crash_with_no_folder(autojump_clock):
    async with open_rig(server := librarian("s"), expected_error="crash") as rig:
        session = await Session.open(rig)
        await session.ask(rig, "resources/subscribe", uri=NOTE)
        await crash(rig.endpoint)
        assert not server.watched and not list(rig.folder.glob("STATE/*/sessions"))
        await session.stream(rig)
        assert server.watched == [NOTE]


async def test_a_session_that_was_let_go_takes_no_subscription(autojump_clock):
    (held := HeldSubscriptions(None, None, None, None)).close()
    assert held.restore({NOTE}).is_set() and not held.uris
    with pytest.raises(RpcError, match="cancelled"):
        await held.add(NOTE)


async def test_the_files_are_private_and_hold_neither_id_nor_token(autojump_clock, run, tmp_path):
    async with run(clients=CLIENTS) as rig:
        session = await Session.open(rig, **A)
    paths = [*tmp_path.glob("STATE/*/sessions/*/key"), *saved(tmp_path)]
    assert [owner_only(each) for each in paths] == [True, True]
    for text in map(Path.read_text, paths):
        assert '"version":1' in text and session.id not in text and "a" * 16 not in text


def test_runtimes_that_start_at_once_agree_on_the_key(tmp_path):
    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(files._load_key, [tmp_path / "new"] * 8))) == 1


@pytest.mark.parametrize("fault", ["no folder", "{", '{"key": "", "version": 1}'])
async def test_without_its_key_the_runtime_warns_and_serves(
    autojump_clock, run, tmp_path, caplog, fault
):
    if fault == "no folder":
        (tmp_path / "STATE").write_text("")
    else:
        async with run():
            next(tmp_path.glob("STATE/*/sessions/*/key")).write_text(fault)
    async with run() as rig:
        assert await (await Session.open(rig)).ping(rig) == 200
    assert "Sessions will not survive a restart" in caplog.text


async def test_a_delete_that_cannot_be_saved_says_so(autojump_clock, run, tmp_path):
    async with run() as rig:
        session = await Session.open(rig)
        await settle()
        (path := saved(tmp_path)[0]).unlink()
        path.mkdir()
        answer = await session.delete(rig)
        assert answer.status == 503 and "restart may bring" in answer.body
        assert await session.ping(rig) == 404


async def test_a_person_who_comes_back_under_another_entry_ends_the_session(
    autojump_clock, run, issuer
):
    sections, admin = {"auth": SECTIONS["auth"], "clients": TEAM}, bearer(issuer, groups=["admin"])
    async with run(**sections) as rig:
        moved, kept = [await Session.open(rig, **admin) for _ in range(2)]
    async with run(**sections) as rig:
        assert await kept.ping(rig, **bearer(issuer, sub="bob", groups=["admin"])) == 404
        assert await moved.ping(rig, **bearer(issuer)) == 404
    async with run(**sections) as rig:
        assert [await each.ping(rig) for each in (moved, kept)] == [404, 200]


async def test_a_session_survives_a_sigkill(gateway):
    client = await gateway.serve({})
    await until(lambda: list(gateway.folder.glob("state/*/sessions/*/open/*.session")))
    gateway.process.kill()
    await gateway.process.wait()
    await gateway.start()
    client.url = gateway.url
    assert (await client.request("ping"))["result"] == {}

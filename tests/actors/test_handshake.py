"""Era detection, against servers that take the probe badly."""

import pytest
import trio

from actors.connection import Connected, Failed, Reconnect
from transports.jsonrpc import INVALID_PARAMS, Failure, Request, RpcError, Success, pack
from transports.link import Lost
from transports.protocol import UNSUPPORTED_VERSION, Era

from .rig import FakeServer, ignore, open_rig, settle

ODD_REFUSALS = {
    "method not found": lambda asked: asked.refuse(),
    "invalid params": lambda asked: asked.refuse(INVALID_PARAMS),
    "a code of its own": lambda asked: asked.refuse(0),
    "no id": lambda asked: asked.peer.send(Failure(None, RpcError(-32000, "Not initialized"))),
    "id as text": lambda asked: asked.peer.send(Failure(str(asked.id), RpcError(-1, "What?"))),
    "an empty result": lambda asked: asked.answer(),
    "only other versions": lambda asked: asked.answer(supportedVersions=["2099-01-01"]),
    "a lost request": lambda asked: asked.peer.link.deliver(Lost(asked.id, "HTTP 400")),
}


def legacy(on_probe):
    server = FakeServer(speaks=Era.LEGACY)
    server.handlers["server/discover"] = on_probe
    return server


async def era_and_delay(rig, server):
    began = trio.current_time()
    await rig.call(server).result()
    return rig.state(server).server_info.era, trio.current_time() - began


async def test_a_modern_server_is_never_initialized(autojump_clock):
    async with open_rig(server := FakeServer()) as rig:
        assert await era_and_delay(rig, server) == (Era.MODERN, 0)
    assert not server.asked("initialize")


@pytest.mark.parametrize("refusal", ODD_REFUSALS)
async def test_any_refusal_of_the_probe_means_legacy_at_once(refusal, autojump_clock):
    async with open_rig(server := legacy(ODD_REFUSALS[refusal])) as rig:
        assert await era_and_delay(rig, server) == (Era.LEGACY, 0)
    assert len(server.peers) == 1


@pytest.mark.parametrize(
    ("on_probe", "delay", "links"), [(ignore, 2, 1), (lambda asked: asked.peer.close(), 0, 2)]
)
async def test_silence_or_an_exit_on_the_probe_is_paid_for_once(
    on_probe, delay, links, autojump_clock
):
    async with open_rig(server := legacy(on_probe)) as rig:
        assert await era_and_delay(rig, server) == (Era.LEGACY, delay)
        assert [state.label for state in rig.history["s"]] == ["pending", "connected"]
        server.peer.close()
        await settle()
        assert await era_and_delay(rig, server) == (Era.LEGACY, 0)
    assert (len(server.peers), len(server.asked("server/discover"))) == (links + 1, 1)


@pytest.mark.parametrize("era", Era)
async def test_a_slow_starter_keeps_its_era(era, autojump_clock):
    async with open_rig(server := FakeServer(speaks=era, start_delay=7)) as rig:
        assert await era_and_delay(rig, server) == (era, 7)


@pytest.mark.parametrize(("locks", "era"), [(True, Era.LEGACY), (False, Era.MODERN)])
async def test_a_slow_starter_of_both_eras_gets_the_one_that_still_works(
    locks, era, autojump_clock
):
    def initialize(asked):
        server.initialize(asked)
        if locks:
            del server.handlers["server/discover"]

    server = FakeServer(start_delay=7)
    server.handlers["initialize"] = initialize
    async with open_rig(server) as rig:
        assert await era_and_delay(rig, server) == (era, 7)


async def test_a_server_that_the_probe_wedges_is_not_probed_next_time(autojump_clock):
    def initialize(asked):
        if asked.peer.asked == [asked]:
            server.initialize(asked)

    server = legacy(ignore)
    server.handlers["initialize"] = initialize
    async with open_rig(server) as rig:
        await trio.sleep(31)
        assert isinstance(rig.state(server), Failed)
        assert await era_and_delay(rig, server) == (Era.LEGACY, 0)


async def test_a_server_that_was_upgraded_is_found_to_be_modern(autojump_clock):
    async with open_rig(server := FakeServer(speaks=Era.LEGACY)) as rig:
        await rig.listed()
        server.handlers["server/discover"] = server.discover
        server.handlers["initialize"] = lambda asked: asked.refuse(UNSUPPORTED_VERSION)
        server.peer.close()
        await settle()
        assert await era_and_delay(rig, server) == (Era.MODERN, 0)


async def test_an_old_server_that_refuses_our_revision_is_offered_its_own(autojump_clock):
    def initialize(asked):
        if asked.params["protocolVersion"] == "2024-11-05":
            server.initialize(asked)
        else:
            asked.refuse(INVALID_PARAMS, {"supported": ["2024-11-05"]})

    server = FakeServer(speaks=Era.LEGACY)
    server.handlers["initialize"] = initialize
    async with open_rig(server) as rig:
        await rig.listed()
        assert rig.state(server).server_info.version == "2024-11-05"


async def test_a_pinned_era_is_the_only_one_tried(autojump_clock):
    right = FakeServer("right", speaks=Era.LEGACY, protocol="legacy")
    wrong = FakeServer("wrong", speaks=Era.LEGACY, protocol="modern")
    async with open_rig(right, wrong) as rig:
        await rig.listed()
        assert isinstance(rig.state(right), Connected)
        assert "does not speak" in rig.state(wrong).cause.reason
    assert not right.asked("server/discover") + wrong.asked("initialize")


async def test_strays_and_requests_during_the_handshake_do_no_harm(autojump_clock):
    def on_probe(asked):
        asked.peer.send(Success("stray", {}))
        asked.peer.send(Request(asked.id, "ping", {}))
        asked.peer.send(Request("early", "roots/list", pack({})))
        asked.refuse()

    async with open_rig(server := legacy(on_probe)) as rig:
        assert await era_and_delay(rig, server) == (Era.LEGACY, 0)


def picky(accepts, otherwise=lambda asked: asked.refuse(-32603), **keys):
    def initialize(asked):
        is_accepted = accepts(asked.params["protocolVersion"], asked.params["capabilities"])
        (server.initialize if is_accepted else otherwise)(asked)

    server = FakeServer(speaks=Era.LEGACY, **keys)
    server.handlers["initialize"] = initialize
    return server


def refuse_and_exit(asked):
    asked.refuse(-32603)
    asked.peer.close()


def refuse_once(asked):
    if [each.method for each in asked.peer.asked].count("initialize") == 1:
        asked.refuse(-32603)


def lose(status):
    return lambda asked: asked.peer.link.deliver(Lost(asked.id, "No.", status=status))


PLAIN = {"sampling": {}, "elicitation": {}}


@pytest.mark.parametrize(
    "otherwise",
    [lambda asked: asked.refuse(-32603), lose(400), refuse_and_exit, lambda a: a.peer.close()],
    ids=["error", "status", "error and exit", "exit"],
)
@pytest.mark.parametrize(
    ("accepts", "version", "capabilities"),
    [
        (lambda _, declared: not declared.get("elicitation"), "2025-11-25", PLAIN),
        (lambda _, declared: not declared, "2025-11-25", {}),
        (lambda version, _: version < "2025-11", "2025-06-18", PLAIN),
        (lambda version, _: version < "2025", "2024-11-05", {"sampling": {}}),
    ],
)
async def test_a_refused_offer_leads_to_plainer_ones_and_the_accepted_is_remembered(
    accepts, version, capabilities, otherwise, autojump_clock
):
    async with open_rig(server := picky(accepts, otherwise)) as rig:
        await rig.call(server).result()
        server.peer.close()
        await settle()
        await rig.call(server).result()
    (offer,) = [each.params for each in server.peer.asked if each.method == "initialize"]
    assert (offer["protocolVersion"], offer["capabilities"]) == (version, capabilities)


async def test_a_server_that_a_refusal_wedges_gets_the_next_offer_on_a_new_link(autojump_clock):
    def accepts(version, declared):
        return len(server.peers) == 2

    async with open_rig(server := picky(accepts, refuse_once)) as rig:
        assert await era_and_delay(rig, server) == (Era.LEGACY, 5)


async def test_the_first_refusal_is_the_reason_even_if_time_runs_out(autojump_clock):
    async with open_rig(server := picky(lambda *_: False, refuse_once, connect_timeout=8)) as rig:
        assert "refused to initialize: No." in str(await rig.call(server).error())


@pytest.mark.parametrize("fault", [lose(None), lose(502), lambda asked: asked.refuse()])
async def test_what_says_nothing_of_the_offer_leads_to_no_other(fault, autojump_clock):
    async with open_rig(server := picky(lambda *_: False, fault)) as rig:
        await rig.call(server).error()
        assert len(server.asked("initialize")) == 1


async def test_a_server_that_always_exits_is_not_started_for_each_offer(autojump_clock):
    server = picky(lambda *_: False, lambda asked: asked.peer.close())
    server.handlers["server/discover"] = lambda asked: asked.peer.close()
    async with open_rig(server) as rig:
        await rig.call(server).error()
        assert len(server.peers) == 2


async def test_a_server_that_has_dropped_its_old_revision_gets_the_newest_again(autojump_clock):
    wanted = ["2024-11-05"]
    async with open_rig(server := picky(lambda version, _: version in wanted)) as rig:
        await rig.listed()
        wanted[0] = "2025-11-25"
        server.peer.close()
        await trio.sleep(10)
        assert rig.state(server).server_info.version == "2025-11-25"


async def test_an_era_from_an_earlier_run_is_dropped_if_the_server_exits(tmp_path, autojump_clock):
    for _ in range(2):
        server = picky(lambda version, _: version < "2025", lambda a: a.peer.close(), lazy=True)
        async with open_rig(server, folder=tmp_path) as rig:
            rig.call(server)
            await trio.sleep(2.5)
            assert isinstance(rig.state(server), Connected)


@pytest.mark.parametrize(("failures", "version"), [(1, "2025-11-25"), (100, "2025-06-18")])
async def test_a_remote_servers_refusal_is_confirmed(failures, version, autojump_clock):
    def accepts(version, declared):
        return version < "2025-11" or len(server.asked("initialize")) > failures

    async with open_rig(server := picky(accepts, lose(500), type="http")) as rig:
        await rig.call(server).result()
    assert server.asked("initialize")[-1].params["protocolVersion"] == version
    assert len(server.peers) == 2


async def test_a_rate_limit_leads_to_no_other_offer(autojump_clock):
    def limit(asked):
        asked.peer.send(Failure(asked.id, RpcError(-32000, "Rate limit exceeded")))

    async with open_rig(server := picky(lambda *_: False, limit)) as rig:
        await rig.call(server).error()
        assert len(server.asked("initialize")) == 1


async def test_a_plainer_offer_is_logged_and_a_reconnect_forgets_it(caplog, autojump_clock):
    newest = "2025"
    async with open_rig(server := picky(lambda version, _: version < newest)) as rig:
        await rig.listed()
        assert "plainer handshake, in revision 2024-11-05" in caplog.text
        newest = "2026"
        rig.tell(server, Reconnect())
        await settle()
        assert rig.state(server).server_info.version == "2025-11-25"

"""Rare orders of events. Trio picks the order of tasks at random, so each test forces one."""

import trio

from actors.catalog import Catalog
from actors.endpoint.dispatcher import Dispatcher
from actors.endpoint.input_rounds import InputRounds
from actors.endpoint.stages.forward import ForwardStage
from transports.protocol import Era

from .http_rig import HttpClient
from .rig import FakeServer, ignore, open_rig, settle
from .test_relay import hold, join, librarian
from .test_subscriptions import NOTE, updates


async def test_a_call_cancelled_as_its_input_arrives_is_not_sent_again(autojump_clock, monkeypatch):
    async def cancelled_once_awake(self, forwarded, *args):
        forwarded.request.cancel()
        return forwarded.params

    monkeypatch.setattr(InputRounds, "_params_with_input", cancelled_once_awake)
    async with open_rig(server := FakeServer()) as rig:
        await hold(await join(rig, Era.LEGACY))
        server.held[0].answer(resultType="input_required", requestState="again")
        await settle()
        assert len(server.held) == 1


async def test_a_subscribe_cancelled_as_the_lists_arrive_is_not_sent(autojump_clock, monkeypatch):
    usual = Catalog.wait_until

    async def cancelled_once_awake(self, condition):
        await usual(self, condition)
        with trio.CancelScope(shield=True):
            client.cancel(id)
            await settle()

    server = librarian("s")
    server.start_delay = 1
    async with open_rig(server) as rig:
        await (client := rig.client(Era.LEGACY)).open()
        monkeypatch.setattr(Catalog, "wait_until", cancelled_once_awake)
        id = client.send("resources/subscribe", uri=NOTE)
        await trio.sleep(20)
        assert server.asked("resources/list") and not server.asked("resources/subscribe")


async def test_a_response_that_comes_before_its_task_starts_is_not_lost(
    autojump_clock, monkeypatch
):
    usual = InputRounds.result_of

    async def started_late(self, forwarded):
        await trio.sleep(1)
        return await usual(self, forwarded)

    monkeypatch.setattr(InputRounds, "result_of", started_late)
    async with open_rig(librarian("s")) as rig:
        client = await join(rig, Era.LEGACY)
        assert (await client.ask("resources/read", uri=NOTE))["result"]["contents"]


async def test_no_stage_runs_after_one_that_waited_and_then_answered(autojump_clock, monkeypatch):
    reached = []
    monkeypatch.setattr(ForwardStage, "run", lambda self, call: reached.append(call))
    async with open_rig(FakeServer(), permissions={"ask": ["mcp__s__echo"]}) as rig:
        client = await join(rig, Era.LEGACY, capabilities={})
        assert (await client.ask("tools/call", name="mcp__s__echo"))["result"]["isError"]
        assert not reached


async def test_a_subscription_that_a_reload_moves_before_it_is_confirmed_holds(autojump_clock):
    server = librarian("s")
    usual, server.handlers["resources/subscribe"] = server.handlers["resources/subscribe"], ignore
    async with open_rig(server) as rig:
        id = (client := await join(rig, Era.LEGACY)).send("resources/subscribe", uri=NOTE)
        await settle()
        server.handlers["resources/subscribe"] = usual
        server.entry["args"] = ["changed"]
        await rig.reload()
        assert "result" in await client.response(id)
        await trio.sleep(15)
        assert await updates(client, server) == [NOTE]


async def test_an_http_request_that_fails_once_it_has_a_responder_leaves_none(
    autojump_clock, monkeypatch
):
    async with open_rig(expected_error="An HTTP request failed") as rig:
        session = await (http := HttpClient(rig)).join()
        with monkeypatch.context() as patch:
            patch.setattr(Dispatcher, "begin", lambda *args: 1 / 0)
            assert await http.ping(session) == 500
        await trio.sleep(4000)  # A session with an open response would never expire.
        assert await http.ping(session) == 404

"""Requests that name a home, sent to another replica."""

import re
import time
from types import SimpleNamespace

import pytest
import trio
import trio.lowlevel

from actors import errors
from actors.endpoint import handles, request_state
from actors.endpoint.methods import tasks as task_methods
from actors.endpoint.replicas import task_homes
from actors.kernel import background
from tests.actors.conftest import running_clock as running_clock
from tests.actors.rig import FakeServer, tool
from tests.actors.script_rig import until
from tests.actors.task_rig import EXTENSION, TaskServer
from tests.actors.test_skills import SkillServer, skill
from tests.support.gateway import said
from transports.cluster.streams import TOPIC
from transports.jsonrpc import INVALID_PARAMS, Request, pack
from transports.protocol import Era

from .homes_rig import ABLE, LEGACY, MODERN, Later, open_replicas
from .members import until_up

FORM = {"message": "Well?", "requestedSchema": {"type": "object"}}
YES = {"action": "accept"}
ECHO, HOLD, JOB = ({"name": f"mcp__s__{each}"} for each in ("echo", "hold", "job"))


def retry_of(call, response):
    result = response["result"]
    responses = dict.fromkeys(result["inputRequests"], YES)
    return call | {"requestState": result["requestState"], "inputResponses": responses}


def tampered(handle):
    return handle[:-1] + ("1" if handle.endswith("0") else "0")


def asking(name="s", state="own", **keys):
    """A modern server whose every tool asks once."""

    def call(asked):
        if "inputResponses" in asked.params:
            return asked.answer(content=[], structuredContent=asked.params)
        question = {"method": "elicitation/create", "params": FORM}
        asked.answer(resultType="input_required", inputRequests={"q": question}, requestState=state)

    server = FakeServer(name, **keys)
    server.handlers["tools/call"] = call
    return server


def sized():
    server = FakeServer(tools=[tool("text")])
    server.handlers["tools/call"] = lambda asked: asked.answer(
        content=[{"type": "text", "text": "x" * asked.params["arguments"]["size"] + "the end"}]
    )
    return server


async def test_an_approval_runs_one_call_wherever_its_retries_go(running_clock, valkey):
    rules = {"ask": ["mcp__s__echo"]}
    async with open_replicas(valkey, lambda: [FakeServer()], permissions=rules) as replicas:
        client, other = await replicas.client(MODERN), await replicas.client(MODERN, who="bob")
        call = ECHO | {"arguments": {"big": "é" * 1_000_000}}
        retry = retry_of(call, await client.at(0).request("tools/call", call))
        before = replicas.commands()
        forged = retry | {"requestState": tampered(retry["requestState"])}
        for sender, params in (client, forged), (other, retry), (client, retry | HOLD):
            assert (await sender.at(1).request("tools/call", params))["error"][
                "code"
            ] == INVALID_PARAMS
        assert replicas.commands() == before
        async with trio.open_nursery() as nursery:
            retries = [Later(nursery, client.at(n).request, "tools/call", retry) for n in (1, 2)]
        responses = [await each.value() for each in retries]
        (result,) = [each["result"] for each in responses if "result" in each]
        assert result["structuredContent"] == call["arguments"]
        assert replicas.calls() == [1, 0, 0]


async def test_a_servers_own_state_goes_home_only_if_its_maker_is_there(running_clock, valkey):
    def servers():
        return asking(), asking("remote", type="http"), asking("counted", state=None, type="http")

    limits = [{"tools": ["mcp__counted"], "calls": 1, "seconds": 6000}]
    async with open_replicas(valkey, servers, count=2, rate_limits=limits) as replicas:
        client = await replicas.client(MODERN)
        for name, calls, state in (
            ("s", [2, 0], "own"),
            ("remote", [1, 1], "own"),
            ("counted", [2, 0], None),
        ):
            call = {"name": f"mcp__{name}__echo"}
            retry = retry_of(call, await client.at(0).request("tools/call", call))
            before = replicas.commands()
            got = (await client.at(1).request("tools/call", retry))["result"]["structuredContent"]
            assert (replicas.calls(name), got.get("requestState")) == (calls, state)
            assert (replicas.commands() == before) == (name == "remote")


async def test_a_retry_without_a_token_reaches_the_process_that_asked(running_clock, valkey):
    async with open_replicas(
        valkey, lambda: [asking(isolation="client")], count=2, clients={}
    ) as replicas:
        client = await replicas.client(MODERN, who=None)
        retry = retry_of(ECHO, await client.at(0).request("tools/call", ECHO))
        assert "structuredContent" in (await client.at(1).request("tools/call", retry))["result"]
        first, second = replicas.servers()[0].asked("tools/call")
        assert first.peer is second.peer


@pytest.mark.parametrize("in_batch", [False, True])
async def test_a_legacy_answer_reaches_its_question(running_clock, valkey, in_batch):
    async with (
        open_replicas(valkey, lambda: [FakeServer(speaks=Era.LEGACY)], count=2) as replicas,
        background() as nursery,
    ):
        client, server = await replicas.client("2025-03-26"), replicas.servers()[0]
        call = Later(nursery, client.at(0).request, "tools/call", HOLD)
        await until(lambda: server.held)
        server.peer.send(Request("x", "elicitation/create", pack(FORM)))
        (question,) = await until(lambda: client.heard)
        await client.at(1).request("ping")
        before = replicas.commands()
        for id, action in (tampered(question["id"]), "decline"), (question["id"], "accept"):
            assert replicas.commands() == before
            answer = {"jsonrpc": "2.0", "id": id, "result": {"action": action}}
            await (elsewhere := client.at(1)).exchange(
                "POST", json=[answer] * 5 if in_batch else answer
            )
            assert elsewhere.status == 202
        assert await until(lambda: server.peer.answers) == {"x": YES}
        assert replicas.commands() == before + 1
        server.held[0].answer(content=[])
        assert "result" in await call.value()


@pytest.mark.parametrize("version", [LEGACY, MODERN])
async def test_a_big_result_is_read_on_any_replica(running_clock, valkey, version, monkeypatch):
    endpoint = {"max_result_chars": 1000, "scripts": True}
    toolsets = {"found": {"mode": "search"}}
    async with open_replicas(
        valkey, lambda: [sized()], count=2, endpoint=endpoint, toolsets=toolsets
    ) as replicas:
        client, other = await replicas.client(version), await replicas.client(version, who="bob")
        first = said(await client.at(0).call("mcp__s__text", size=1100))
        uri, away = re.search(r"mcp://result/[^\]]+", first)[0], client.at(1)
        assert said(await away.call("read_result", uri=uri)).endswith("the end")
        assert "the end" in str(await away.request("resources/read", {"uri": uri}))
        code = f"(await call_tool('read_result', {{'uri': '{uri}'}}))[-7:]"
        assert "the end" in said(await away.call("run_script", code=code))

        before = replicas.commands()
        assert "not yours" in said(await other.at(1).call("read_result", uri=uri))
        later = SimpleNamespace(time=lambda: time.time() + 1000)
        with monkeypatch.context() as patch:
            patch.setattr(handles, "time", later)
            assert "expired" in said(await away.call("read_result", uri=uri))
        assert replicas.commands() == before

        for rig in replicas:
            rig.url += "/found"
        client = await replicas.client(version)
        first = await client.at(0).call("call_tool", name="mcp__s__text", arguments={"size": 1100})
        wanted = {"uri": re.search(r"mcp://result/[^\]]+", said(first))[0]}
        rest = await client.at(1).call("call_tool", name="read_result", arguments=wanted)
        assert said(rest).endswith("the end")


async def test_a_response_that_does_not_fit_in_the_callers_share_is_dropped(running_clock, valkey):
    rules = {"ask": ["mcp__s"]}
    async with open_replicas(valkey, lambda: [sized()], count=2, permissions=rules) as replicas:
        client = await replicas.client(MODERN)
        await replicas[1].reload(limits={"memory_mb": 16})
        received = []
        replicas[1].actors.cluster.bus.listen(TOPIC, lambda _, piece: received.append(len(piece)))
        for size, ending in (5 << 20, "the end"), (20 << 20, "raise that limit."):
            call = {"name": "mcp__s__text", "arguments": {"size": size}}
            retry = retry_of(call, await client.at(0).request("tools/call", call))
            received.clear()
            assert said(await client.at(1).request("tools/call", retry)).endswith(ending)
            assert 5 << 20 < sum(received) < 16 << 20


async def test_a_modern_hang_up_reaches_the_home(running_clock, valkey):
    async with (
        open_replicas(
            valkey, lambda: [FakeServer()], 2, permissions={"ask": ["mcp__s"]}
        ) as replicas,
        background() as nursery,
    ):
        client, server = await replicas.client(MODERN), replicas.servers()[0]
        retry = retry_of(HOLD, await client.at(0).request("tools/call", HOLD))
        call = Later(nursery, client.at(1).request, "tools/call", retry)
        await until(lambda: server.held)
        call.scope.cancel()
        assert await until(lambda: server.peer.cancelled) == [server.held[0].id]


async def test_with_the_store_down_a_retry_fails_closed_and_can_be_sent_again(
    running_clock, valkey
):
    async with (
        open_replicas(
            valkey, lambda: [FakeServer()], 2, permissions={"ask": ["mcp__s"]}
        ) as replicas,
        background() as nursery,
    ):
        client, server = await replicas.client(MODERN), replicas.servers()[0]
        held = retry_of(HOLD, await client.at(0).request("tools/call", HOLD))
        retry = retry_of(ECHO, await client.at(0).request("tools/call", ECHO))
        in_flight = Later(nursery, client.at(1).request, "tools/call", held)
        await until(lambda: server.held)
        valkey.stop()
        error = (await client.at(1).request("tools/call", retry))["error"]
        assert error["code"] == errors.BUSY and "store" in error["message"]
        error = (await in_flight.value())["error"]
        assert error["code"] == errors.INTERRUPTED
        assert "store" in error["message"] and "may have run" in error["message"]
        await until(lambda: server.peer.cancelled)
        valkey.start()
        await until_up(replicas[1].actors.cluster)
        assert "result" in await client.at(1).request("tools/call", retry)
        assert replicas.calls() == [2, 0]


async def test_a_request_state_expires_by_the_wall_clock(running_clock, valkey, monkeypatch):
    async with open_replicas(valkey, lambda: [asking(type="http")], count=2) as replicas:
        client = await replicas.client(MODERN)
        retry = retry_of(ECHO, await client.at(0).request("tools/call", ECHO))
        later = SimpleNamespace(time=lambda: time.time() + request_state.LIFETIME)
        monkeypatch.setattr(request_state, "time", later)
        assert "expired" in said(await client.at(1).request("tools/call", retry))


async def test_legacy_tasks_are_followed_and_listed_from_any_replica(
    running_clock, valkey, monkeypatch
):
    for module in task_methods, task_homes:
        monkeypatch.setattr(module, "PAGE_SIZE", 2)
    async with (
        open_replicas(valkey, lambda: [TaskServer(speaks=Era.LEGACY)]) as replicas,
        background() as nursery,
    ):
        client, other = await replicas.client(), await replicas.client(who="bob")

        async def listed(client):
            ids, cursor = [], {}
            while cursor is not None:
                page = (await client.request("tasks/list", cursor))["result"]
                ids += [each["taskId"] for each in page["tasks"]]
                cursor = {"cursor": page["nextCursor"]} if "nextCursor" in page else None
            return ids

        ids = []
        for index in 0, 1, 0, 0, 1:
            made = await client.at(index).request("tools/call", JOB | {"task": {}})
            ids.append(made["result"]["task"]["taskId"])
        assert [await listed(client.at(n)) for n in range(3)] == [ids] * 3
        assert await listed(other.at(2)) == []

        away, (first, second) = client.at(2), [{"taskId": each} for each in ids[:2]]
        before = replicas.commands()
        for sender, params in (other.at(2), first), (away, {"taskId": tampered(ids[0])}):
            assert "no such task" in said(await sender.request("tasks/get", params))
        assert replicas.commands() == before
        assert (await away.request("tasks/get", first))["result"]["status"] == "working"
        assert (await away.request("tasks/cancel", second))["result"]["status"] == "cancelled"
        result = Later(nursery, away.request, "tasks/result", first)
        replicas.servers()[0].tasks[0].end()
        assert said(await result.value()) == "done"

        valkey.stop()
        assert (await away.request("tasks/list"))["error"]["code"] == errors.BUSY
        valkey.start()
        await until_up(*(rig.actors.cluster for rig in replicas))
        while await listed(away) != ids:  # Each home enters itself again.
            await trio.sleep(0.05)


async def test_one_listener_hears_of_tasks_on_several_replicas(running_clock, valkey):
    def server():
        (made := TaskServer()).interval = 100
        return [made]

    async with open_replicas(valkey, server) as replicas, background() as nursery:
        client = await replicas.client(MODERN, capabilities=ABLE | EXTENSION)
        made = [await client.at(n).request("tools/call", JOB) for n in range(3)]
        ids = [each["result"]["taskId"] for each in made]
        wanted = {"taskIds": [*ids, tampered(ids[0])], "toolsListChanged": True}
        listen = Later(
            nursery, client.at(2).request, "subscriptions/listen", {"notifications": wanted}
        )
        (accepted,) = await until(lambda: client.notifications("subscriptions/acknowledged"))
        assert sorted(accepted["notifications"].pop("taskIds")) == ids
        assert accepted["notifications"] == {"toolsListChanged": True}

        def heard(status):
            return {e["taskId"] for e in client.notifications("tasks") if e["status"] == status}

        (task := replicas.servers()[0].task).ask()
        await until(lambda: heard("input_required"))
        first = {"taskId": ids[0]}
        asked = (await client.at(1).request("tasks/get", first))["result"]["inputRequests"]
        await client.at(1).request(
            "tasks/update", first | {"inputResponses": dict.fromkeys(asked, YES)}
        )
        assert await until(task.answer_to) == YES
        for each in replicas.servers():
            each.task.end()
        await until(lambda: heard("completed") == set(ids))
        replicas.servers()[2].change_tools([tool("new")])
        await until(lambda: client.notifications("tools/list_changed"))
        listen.scope.cancel()


async def test_a_link_to_an_unlisted_resource_leads_back_from_any_replica(running_clock, valkey):
    def linking(name):
        server = FakeServer(name)
        server.capabilities["resources"] = {}
        link = {"type": "resource_link", "uri": f"made://by/{name}", "name": "made"}
        server.handlers |= {
            "tools/call": lambda asked: asked.answer(content=[link]),
            "resources/list": lambda asked: asked.answer(resources=[]),
            "resources/read": lambda asked: asked.answer(
                contents=[{"uri": asked.params["uri"], "text": f"{asked.params['uri']} at {name}"}]
            ),
        }
        return server

    async with open_replicas(valkey, lambda: map(linking, "st"), count=2) as replicas:
        client = await replicas.client(MODERN)
        (link,) = (await client.at(0).call("mcp__t__echo"))["result"]["content"]
        read = await client.at(1).request("resources/read", {"uri": link["uri"]})
        assert read["result"]["contents"] == [{"uri": link["uri"], "text": "made://by/t at t"}]


async def test_a_listed_skill_is_read_on_any_replica(running_clock, valkey):
    def servers():
        return SkillServer("a", skill()), SkillServer("b", skill("github://org/repo/git"))

    async with open_replicas(valkey, servers, count=2) as replicas:
        client = await replicas.client(MODERN)
        skills = await client.at(0).listing("skills")
        assert skills[0] == skill()
        for name, each in zip("ab", skills, strict=True):
            read = await client.at(1).request(
                "resources/read", {"uri": each["resources"][1]["uri"]}
            )
            assert read["result"]["contents"][0]["text"] == name


async def test_each_handle_of_a_silent_home_gets_its_own_answer(running_clock, valkey):
    def servers():
        return TaskServer(speaks=Era.LEGACY), asking("counted", type="http")

    sections = {
        "endpoint": {"max_result_chars": 1000},
        "rate_limits": [{"tools": ["mcp__counted"], "calls": 9, "seconds": 6000}],
    }
    async with open_replicas(valkey, servers, 2, **sections) as replicas, background() as nursery:
        legacy, server = await replicas.client(), replicas.servers()[0]
        modern = await replicas.client(MODERN, capabilities=ABLE | EXTENSION)
        made = [await legacy.at(n).request("tools/call", JOB | {"task": {}}) for n in (0, 1)]
        lost, kept = (each["result"]["task"]["taskId"] for each in made)
        long = await legacy.at(0).call("mcp__s__echo", text="x" * 2000)
        uri = re.search(r"mcp://result/[^\]]+", said(long))[0]
        counted = {"name": "mcp__counted__echo"}
        retry = retry_of(counted, await modern.at(0).request("tools/call", counted))
        server.tasks[0].end()
        await legacy.at(0).request("tasks/result", {"taskId": lost})
        asked = Later(nursery, legacy.at(0).request, "tools/call", HOLD)
        await until(lambda: server.held)
        server.peer.send(Request("x", "elicitation/create", pack(FORM)))
        (question,) = await until(lambda: [each for each in legacy.heard if "id" in each])
        asked.scope.cancel()
        replicas[0].serving.scope.cancel()

        def listen(*ids):
            wanted = {"notifications": {"taskIds": ids}}
            return Later(nursery, modern.at(1).request, "subscriptions/listen", wanted)

        answer, answering = {"jsonrpc": "2.0", "id": question["id"], "result": YES}, legacy.at(1)
        failing = [
            ("task", Later(nursery, legacy.at(1).request, "tasks/get", {"taskId": lost})),
            ("task", listen(lost)),
            ("result", Later(nursery, legacy.at(1).call, "read_result", uri=uri)),
            ("question", Later(nursery, answering.exchange, "POST", json=answer)),
        ]
        listen(lost, kept)
        listed = Later(nursery, legacy.at(1).request, "tasks/list")
        retried = Later(nursery, modern.at(1).request, "tools/call", retry)
        for what, response in failing:
            assert f"holds this {what} is lost" in said(await response.value())
        assert answering.status == 400
        (accepted,) = await until(lambda: modern.notifications("subscriptions/acknowledged"))
        assert accepted["notifications"] == {"taskIds": [kept]}
        assert [each["taskId"] for each in (await listed.value())["result"]["tasks"]] == [kept]
        assert "structuredContent" in (await retried.value())["result"]

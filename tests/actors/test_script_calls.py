"""A script's calls are ordinary calls of its caller."""

import json

import pytest
import trio

from actors.endpoint import request_state
from actors.endpoint.actor import TICK
from tests.support.gateway import said
from transports.jsonrpc import Notification, Request, pack
from transports.protocol import URL_ELICITATION_REQUIRED, Era

from .audit_rig import AUDIT, records
from .rig import FakeServer, settle
from .script_rig import (
    ECHO,
    HOLD,
    answer_all,
    are_gone,
    error,
    error_of,
    output,
    questions,
    response,
    script_processes,
    start,
    until,
    value_of,
    with_scripts,
)
from .task_rig import EXTENSION, TaskServer
from .test_app_tools import APPS, with_app
from .test_projects import give_roots, window
from .test_recent_calls import calls
from .test_relay import ABLE, FORM, URL, YES, join

WAIT = f'await call_tool("{HOLD}")'
TRACE = "00-" + "1" * 32 + "-" + "2" * 16 + "-01"
ELICIT = "elicitation/create"


def attempts(*calls):
    """A script that prints a line for each call."""
    return f"""for name, arguments in {list(calls)}:
    try:
        print(await call_tool(name, arguments))
    except RuntimeError as error:
        print(error)"""


async def test_rules_records_and_trace_context_hold_for_each_call(running_clock):
    permissions = {"deny": [HOLD, f"{ECHO}(path:secret)"]}
    code = attempts((ECHO, {"path": "a"}), (ECHO, {"path": "secret"}), (HOLD, {}))
    async with with_scripts(server := FakeServer(), permissions=permissions, audit=AUDIT) as rig:
        id = start(client := rig.client(), code, meta={"traceparent": TRACE})
        allowed, denied, hidden = (await output(client, id)).splitlines()
        assert allowed == "{'path': 'a'}" and "denied" in denied and "Unknown tool" in hidden
        (asked,) = server.asked("tools/call")
        assert asked.params["_meta"]["traceparent"] == TRACE
        await settle()
        assert [each["decision"] for each in records(rig)] == ["allow", "deny", "deny"]
        recent = {(c["tool"], c["via_script"], c["via_search"]) for c in await calls(rig)}
        assert recent == {("run_script", False, False), (ECHO, True, False), (HOLD, True, False)}


@pytest.mark.parametrize("era", Era)
async def test_approvals_come_together_and_nothing_runs_twice(running_clock, era):
    code = f"""await call_tool("mcp__free__echo")
first = await asyncio.gather(*[call_tool("{ECHO}", {{"n": n}}) for n in range(12)])
try:
    await call_tool("{ECHO}")
except RuntimeError as error:
    print(error)
sum(each["n"] for each in first)"""
    server, free = FakeServer(), FakeServer("free")
    async with with_scripts(server, free, permissions={"ask": [ECHO]}) as rig:
        id = start(client := await join(rig, era), code)
        id = await answer_all(client, id, code, YES, count=12)
        id = await answer_all(client, id, code, {"action": "decline"})
        told = await output(client, id)
    assert "declined" in told and told.endswith("66")
    assert (len(free.asked("tools/call")), len(server.asked("tools/call"))) == (1, 12)


@pytest.mark.parametrize("client_era", Era)
@pytest.mark.parametrize("server_era", Era)
async def test_a_server_may_ask_several_things_at_once(running_clock, client_era, server_era):
    asks = [(ELICIT, FORM), ("sampling/createMessage", {}), ("roots/list", {})]
    code = f"await asyncio.gather(*[call_tool('{HOLD}') for _ in range(3)])"
    server = FakeServer(speaks=server_era, isolation="client")
    async with with_scripts(server) as rig:
        id = start(client := await join(rig, client_era), code)
        await until(lambda: len(server.held) == 3)
        for number, (method, params) in enumerate(asks):
            if server_era is Era.LEGACY:
                server.peer.send(Request(number, method, pack(params)))
            else:
                wanted = {"k": {"method": method, "params": params}}
                server.held[number].answer(resultType="input_required", inputRequests=wanted)
        id = await answer_all(client, id, code, YES, count=3)
        if server_era is Era.LEGACY:
            await until(lambda: server.peer.answers == dict.fromkeys(range(3), YES))
        else:
            await until(lambda: len(server.held) == 6)
            assert all(each.params["inputResponses"] == {"k": YES} for each in server.held[3:])
        for each in server.held[-3:]:
            each.answer(content=[], structuredContent=True)
        assert await output(client, id) == "[true,true,true]"


async def test_a_question_outlives_a_call_that_it_may_not_be_for(running_clock):
    code = f"await asyncio.gather(*[call_tool('{HOLD}') for _ in range(3)])"
    async with with_scripts(server := FakeServer(speaks=Era.LEGACY)) as rig:
        id = start(client := await join(rig, Era.MODERN), code)
        await until(lambda: len(server.held) == 3)
        server.peer.send(Request("x", ELICIT, pack(FORM)))
        await response(client, id)
        for each in server.held[0], server.held[2]:
            each.answer(content=[])
        await settle()
        await answer_all(client, id, code, YES)
        assert await until(lambda: server.peer.answers) == {"x": YES}


async def test_a_question_is_withdrawn_when_its_call_ends_and_logs_are_passed_on(running_clock):
    async with with_scripts(server := FakeServer(speaks=Era.LEGACY)) as rig:
        start(client := await join(rig, Era.LEGACY), f"{WAIT}\n{WAIT}")
        await until(lambda: server.held)
        server.peer.send(Notification("notifications/message", pack({"level": "error"})))
        server.peer.send(Request("x", ELICIT, pack(FORM)))
        (question,) = await until(lambda: questions(client))
        server.held[0].answer(content=[])
        assert await until(lambda: client.notified("cancelled")) == [{"requestId": question["id"]}]
        assert client.notified("message") == [{"level": "error"}]


@pytest.mark.parametrize("capabilities", [ABLE, {}], ids=["able", "unable"])
async def test_a_url_that_an_error_names_is_not_lost(running_clock, capabilities):
    async with with_scripts(server := FakeServer(speaks=Era.LEGACY)) as rig:
        id = start(client := await join(rig, Era.LEGACY, capabilities), WAIT)
        await until(lambda: server.held)
        server.held[0].refuse(URL_ELICITATION_REQUIRED, {"elicitations": [URL]})
        if capabilities:
            await answer_all(client, id, WAIT, YES)
            await until(lambda: len(server.held) == 2)
        else:
            assert URL["url"] in await error(client, id)


async def test_it_fails_before_a_modern_client_would_give_up_on_its_rounds(running_clock):
    code = f"for _ in range(12): await call_tool('{ECHO}')"
    async with with_scripts(server := FakeServer(), permissions={"ask": [ECHO]}) as rig:
        id = start(client := await join(rig, Era.MODERN), code)
        for _ in range(10):
            id = await answer_all(client, id, code, YES)
        processes = script_processes()
        told = await error(client, id)
        await are_gone(processes)
    assert "10 rounds" in told and f"{ECHO} (10 calls): ok" in told
    assert len(server.asked("tools/call")) == 10


async def test_a_script_whose_client_never_retries_ends(running_clock):
    permissions = {"ask": [ECHO], "ask_timeout": 9999}
    async with with_scripts(FakeServer(), permissions=permissions) as rig:
        id = start(client := await join(rig, Era.MODERN), f"await call_tool('{ECHO}')")
        assert (await response(client, id))["result"]["resultType"] == "input_required"
        processes = script_processes()
        running_clock.jump(request_state.LIFETIME + TICK)
        await are_gone(processes)


@pytest.mark.parametrize("extension", [EXTENSION, {}], ids=["takes tasks", "takes none"])
@pytest.mark.parametrize("speaks", Era)
async def test_it_gets_the_result_of_a_task(running_clock, speaks, extension):
    code = "await call_tool('mcp__s__job')"
    (server := TaskServer(speaks=speaks)).interval = 10
    async with with_scripts(server) as rig:
        id = start(client := await join(rig, Era.MODERN, ABLE | extension), code)
        await until(lambda: server.tasks)
        server.task.ask()
        id = await answer_all(client, id, code, YES)
        assert await until(server.task.answer_to) == YES
        server.task.end()
        assert await output(client, id) == "done"


async def test_it_cannot_call_an_apps_tool_or_another_script(running_clock):
    again = {"code": "1"}
    code = attempts(
        ("mcp__s__submit", {}),
        ("submit", {}),
        ("run_script", again),
        ("call_tool", {"name": "run_script", "arguments": again}),
        ("search_tools", {"query": "think"}),
    )
    async with with_scripts(server := with_app(), endpoint={"mode": "search"}) as rig:
        client = await rig.client().declare(APPS)
        wrapped = {"name": "run_script", "arguments": {"code": code}}
        id = client.send("tools/call", name="call_tool", arguments=wrapped)
        *refusals, found = (await output(client, id)).splitlines()
    assert all("Unknown tool" in each for each in refusals[:2]) and not server.asked("tools/call")
    assert all("cannot run another" in each for each in refusals[2:])
    assert json.loads(found)["tools"][0]["name"] == "mcp__s__think"


async def test_its_calls_stay_in_its_toolset_and_meet_overrides(running_clock):
    server = FakeServer(overrides={"echo": {"name": "say", "arguments": {"to": "us"}}})
    code = attempts(("mcp__s__say", {"to": "them"}), (HOLD, {}))
    async with with_scripts(server, toolsets={"small": {"tools": [ECHO]}}) as rig:
        fixed, outside = (await value_of(rig.client(toolset="small"), code)).splitlines()
    assert fixed == "{'to': 'us'}" and "Unknown tool" in outside and not server.held


async def test_its_calls_stay_in_the_project_that_it_began_in(running_clock, tmp_path):
    (other := tmp_path / "other").mkdir()
    async with with_scripts(server := FakeServer(isolation="project")) as rig:
        client = await window(rig, tmp_path, roots={})
        id = start(client, f"{WAIT}\nawait call_tool('{ECHO}')")
        await give_roots(client, tmp_path.as_uri())
        await until(lambda: server.held)
        client.link.send(Notification("notifications/roots/list_changed", {}))
        await give_roots(client, other.as_uri())
        await trio.sleep(0.05)
        server.held[0].answer(content=[])
        assert await output(client, id) == "{}"
        assert [each.peer.entry.cwd for each in server.asked("tools/call")] == [tmp_path] * 2


async def test_its_calls_draw_on_its_callers_shares(running_clock):
    code = f"await asyncio.gather(*[call_tool('{HOLD}') for _ in range(5)])"
    async with with_scripts(FakeServer(), limits={"calls": 3}) as rig:
        assert "its share of `limits.calls`" in await error_of(rig.client(), code)


async def test_a_reload_applies_to_its_later_calls(running_clock):
    async with with_scripts(server := FakeServer()) as rig:
        id = start(client := rig.client(), f"{WAIT}\nawait call_tool('{ECHO}')")
        await until(lambda: server.held)
        await rig.reload(permissions={"deny": [ECHO]}, audit=AUDIT)
        server.held[0].answer(content=[])
        assert "Unknown tool" in await error(client, id)
        await settle()
        assert [each["decision"] for each in records(rig)] == ["deny"]


async def test_a_drain_lets_it_finish(running_clock):
    async with with_scripts(server := FakeServer()) as rig:
        id = start(client := rig.client(), f"{WAIT}\nawait call_tool('{ECHO}', {{'a': 1}})")
        await until(lambda: server.held)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(rig.endpoint.drain, 60)
            await settle()
            assert "stopping" in said(await response(client, start(client, "1")))
            server.held[0].answer(content=[])
        assert await output(client, id) == '{"a":1}'


async def test_a_stop_says_which_calls_had_run(running_clock):
    async with with_scripts(server := FakeServer()) as rig:
        id = start(client := rig.client(), f"await call_tool('{ECHO}')\n{WAIT}")
        await until(lambda: server.held)
        processes = script_processes()
    (answer,) = client.responses(id)
    assert "The runtime stopped." in said(answer) and f"line 1: {ECHO}: ok" in said(answer)
    await are_gone(processes)

"""Hooks that fail, whose servers are not ready, or that a client overloads."""

import logging

import pytest
import trio

from actors.connection import Disable
from actors.endpoint.hooks.queue import (
    PLACES_PER_CLIENT,
    PLACES_PER_PRINCIPAL,
    TIMEOUT_IF_CANCELLED,
)
from actors.errors import BUSY
from tests.support.gateway import said
from transports.jsonrpc import Failure, Request, RpcError, pack
from transports.link import Unreachable
from transports.protocol import Era

from .audit_rig import AUDIT, ECHO, HOLD, call, records
from .hook_rig import AFTER, ALLOW, BEFORE, CHECK, DENY, LENIENT, OTHER, Guard, text
from .rig import FakeServer, open_rig, settle, tool
from .task_rig import TaskServer
from .test_hooks import SECRET, answering, got
from .test_relay import FORM, join


def structured(answer):
    return lambda asked: asked.answer(content=[], structuredContent=answer)


def replacing(replacement):
    return structured({"action": "replace", "result": replacement, "arguments": [replacement]})


FAULTS = {
    "error": (lambda a: a.peer.send(Failure(a.id, RpcError(-5, SECRET))), "the error -5"),
    "isError": (lambda a: a.answer(isError=True, structuredContent=ALLOW, **text(SECRET)), "error"),
    "text": (lambda asked: asked.answer(**text('{"action": "allow"}')), "`structuredContent`"),
    "list": (structured([ALLOW]), "`structuredContent`"),
    "no return type": (lambda asked: asked.answer(**text("{}")), "`dict[str, Any]`"),
    "union": (structured({"result": ALLOW}), "`dict[str, Any]`"),
    "no action": (structured({}), "`action`"),
    "odd action": (structured({"action": ["allow"]}), "`action`"),
    "nothing to replace with": (structured({"action": "replace"}), "an object"),
    "not an object": (replacing("x"), "an object"),
    "no content": (replacing({}), "must"),
    "no block": (replacing({"content": ["x"]}), "must"),
    "no text": (replacing({"content": [{"type": "text"}]}), "must"),
    "odd isError": (replacing(text("x") | {"isError": "no"}), "must"),
    "incomplete": (replacing(text("x") | {"resultType": "task"}), "it"),
    "input": (lambda asked: asked.answer(resultType="input_required"), "asked for input"),
    "silence": (lambda asked: None, "no answer in 10 s"),
    "crash": (lambda asked: asked.peer.close(), "did not answer"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("hook", [BEFORE, AFTER], ids=["before", "after"])
async def test_a_fault_denies_unless_the_config_allows(autojump_clock, caplog, fault, hook):
    caplog.set_level(logging.INFO)
    server, guard = answering(**text("ran")), Guard()
    guard.handlers["tools/call"], words = FAULTS[fault]
    async with open_rig(server, guard, call_hooks=[hook], audit=AUDIT) as rig:
        response = await call(rig)
        assert response["result"]["isError"] and words in said(response).partition("failed")[2]
        assert ("did run" if hook is AFTER else "did not run") in said(response)
        assert len(got(server)) == (hook is AFTER)
        await rig.reload(call_hooks=[hook | LENIENT])
        assert said(await call(rig)) == "ran"
        assert [each["hooks"][0]["action"] for each in records(rig)] == ["error"] * 2
    assert f"The hook {CHECK} failed" in caplog.text
    assert SECRET not in caplog.text + said(response)  # A hook's error may quote the result.


async def test_a_failure_names_the_size_of_a_big_call(autojump_clock):
    guard = Guard()
    guard.handlers["tools/call"], _ = FAULTS["crash"]
    async with open_rig(FakeServer(), guard, call_hooks=[BEFORE]) as rig:
        assert "a call of 5 MiB" in said(await call(rig, arguments={"text": "x" * (5 << 20)}))


async def test_a_denial_needs_no_reason_and_a_long_one_is_cut(autojump_clock):
    guard = Guard(lambda given: {"action": "deny", "reason": given["arguments"]["reason"]})
    async with open_rig(FakeServer(), guard, call_hooks=[BEFORE | LENIENT]) as rig:
        for reason in None, 5, "x" * 100_000:
            words = said(await call(rig, arguments={"reason": reason}))
            assert "denied by a hook" in words and len(words) < 3000


async def test_a_legacy_hook_that_asks_is_refused_and_no_client_hears(autojump_clock):
    guard = Guard(speaks=Era.LEGACY)
    guard.handlers["tools/call"] = lambda a: a.peer.send(
        Request(1, "elicitation/create", pack(FORM))
    )
    async with open_rig(FakeServer(), guard, call_hooks=[BEFORE]) as rig:
        client = await join(rig, Era.LEGACY)
        assert "asked for input" in said(await client.ask("tools/call", name=ECHO))
        await settle()
        assert isinstance(guard.peers[0].answers[1], RpcError) and guard.peers[0].cancelled
    assert FORM["message"] not in str(client.heard)


@pytest.mark.parametrize("speaks", Era)
async def test_a_hook_that_is_a_task_fails_and_is_cancelled(autojump_clock, speaks):
    guard = TaskServer("guard", speaks=speaks)
    guard.may_be_task = lambda asked: True
    hooks = [BEFORE | {"tool": "mcp__guard__job"}]
    async with open_rig(FakeServer(), guard, call_hooks=hooks) as rig:
        assert "runs as a task" in said(await call(rig))
        assert [each.status for each in guard.tasks] == ["cancelled"] * (speaks is Era.MODERN)


@pytest.mark.parametrize("hook", [BEFORE, AFTER], ids=["before", "after"])
async def test_cancellation_and_a_timeout_reach_the_hook(autojump_clock, hook):
    hooks = [hook | {"timeout": 30}]
    async with open_rig(server := FakeServer(), guard := Guard(None), call_hooks=hooks) as rig:
        id = (client := rig.client()).send("tools/call", name=ECHO)
        await trio.sleep(2)
        client.cancel(id)
        await trio.sleep(TIMEOUT_IF_CANCELLED - 1)
        assert guard.peer.cancelled == [guard.held[0].id]
        began = trio.current_time()
        assert "no answer in 30 s" in said(await call(rig))
        assert trio.current_time() - began == pytest.approx(30, abs=0.1)
        assert guard.peer.cancelled == [each.id for each in guard.held]
    assert len(got(server)) == 2 * (hook is AFTER) and not client.responses(id)


@pytest.mark.parametrize("pin", [False, True])
@pytest.mark.parametrize(
    "keys", [{"start_delay": 5}, {"lazy": True}, {"idle_timeout": 5}, {"isolation": "client"}]
)
async def test_a_hooks_server_is_started_and_waited_for(autojump_clock, keys, pin):
    async with open_rig(FakeServer(), Guard(DENY, pin=pin, **keys), call_hooks=[BEFORE]) as rig:
        for _ in range(2):
            assert "Not today." in said(await call(rig))
            await trio.sleep(1000)


@pytest.mark.parametrize("state", ["disabled", "switched off", "down", "unlisted", "without it"])
async def test_a_hook_that_cannot_be_called_denies_at_once(autojump_clock, caplog, state):
    guard = Guard(disabled=state == "disabled")
    if state == "down":
        guard.dial_error = Unreachable("no such program")
    elif state == "unlisted":
        guard.handlers["tools/list"] = lambda asked: asked.refuse(-5)
    elif state == "without it":
        guard.tools = [tool("other")]
    words = {"unlisted": "could not be listed", "without it": "no such tool"}
    async with open_rig(server := FakeServer(), guard, call_hooks=[BEFORE]) as rig:
        await trio.sleep(1)
        if state == "switched off":
            rig.tell(guard, Disable())
        began = trio.current_time()
        assert words.get(state, "is not available") in said(await call(rig))
        assert trio.current_time() - began < 1 and not got(server)
    [logged] = [each for each in caplog.messages if each.startswith("The hook")]
    assert ("no such program" in logged) == (state == "down")


@pytest.mark.parametrize("reconnects", [False, True])
async def test_a_pinned_hook_that_has_changed_is_not_called(autojump_clock, reconnects):
    guard, changed = Guard(pin=True, idle_timeout=50), [tool("check", description="New.")]
    async with open_rig(FakeServer(), guard, call_hooks=[BEFORE]) as rig:
        assert "isError" not in (await call(rig))["result"]
        if reconnects:
            await trio.sleep(100)
            guard.tools = changed
        else:
            guard.change_tools(changed)
            await settle()
        assert "`runtime trust`" in said(await call(rig)) and len(guard.seen) == 1


async def test_a_result_is_withheld_if_a_reload_has_removed_its_hooks_server(autojump_clock):
    async with open_rig(server := FakeServer(), Guard(), call_hooks=[AFTER]) as rig:
        id = (client := rig.client()).send("tools/call", name=HOLD)
        await trio.sleep(1)
        del rig.servers["guard"]
        await rig.reload(call_hooks=[])
        server.held[0].answer(**text(SECRET))
        assert "was removed" in said(await client.response(id))


def deny_bad(given):
    return DENY if given["arguments"].get("bad") else ALLOW


@pytest.mark.parametrize("on_error", ["deny", "allow"])
async def test_a_flood_decides_nobodys_calls(autojump_clock, on_error):
    """The hook takes one call at a time, so only three fit in its timeout."""
    server, guard = answering(**text("ran")), Guard(None)
    async with open_rig(server, guard, call_hooks=[BEFORE | {"on_error": on_error}]) as rig:
        rig.nursery.start_soon(guard.work_through, 3, deny_bad)
        greedy = rig.client()
        ids = [greedy.send("tools/call", name=ECHO, arguments={"bad": True}) for _ in range(50)]
        await trio.sleep(1)
        await rig.reload()  # The queue outlasts it.
        ids += [greedy.send("tools/call", name=ECHO, arguments={"bad": True}) for _ in range(50)]
        await trio.sleep(1)
        assert said(await call(rig)) == "ran"
        assert trio.current_time() < 3 * (PLACES_PER_CLIENT + 2)
        assert all(["Not today." in said(await greedy.response(id)) for id in ids])
    assert got(server) == [{}]


@pytest.mark.parametrize("on_error", ["deny", "allow"])
async def test_nor_does_a_flood_of_another_tool_of_the_hooks_server(autojump_clock, on_error):
    guard, hooks = Guard(None), [BEFORE | {"tools": [ECHO], "on_error": on_error}]
    async with open_rig(FakeServer(), guard, call_hooks=hooks) as rig:
        rig.nursery.start_soon(guard.work_through, 3, lambda given: DENY)
        greedy = rig.client()
        for _ in range(20):
            greedy.send("tools/call", name=OTHER)
        await trio.sleep(1)
        assert "Not today." in said(await call(rig))


async def test_many_sessions_of_one_principal_have_a_limit_too(autojump_clock):
    async with open_rig(FakeServer(), guard := Guard(None), call_hooks=[BEFORE]) as rig:
        for _ in range(2 * PLACES_PER_PRINCIPAL):
            rig.client().send("tools/call", name=ECHO)
        await trio.sleep(1)
        assert len(guard.held) == PLACES_PER_PRINCIPAL


@pytest.mark.parametrize("first_answer", [None, ALLOW], ids=["slow", "quick at first"])
async def test_cancelling_calls_builds_no_backlog_to_slip_through(autojump_clock, first_answer):
    server, guard = FakeServer(), Guard(first_answer)
    async with open_rig(server, guard, call_hooks=[BEFORE | LENIENT]) as rig:
        rig.nursery.start_soon(guard.work_through, 2, deny_bad)
        await (greedy := rig.client()).ask("tools/call", name=ECHO)
        guard.answer = None
        for _ in range(100):
            id = greedy.send("tools/call", name=ECHO)
            await trio.sleep(0.01)
            greedy.cancel(id)
        assert len(guard.held) <= PLACES_PER_CLIENT + 1
        response = await greedy.ask("tools/call", name=ECHO, arguments={"bad": True})
    assert "Not today." in said(response)


async def test_a_hung_hook_that_may_fail_lets_parallel_calls_through(autojump_clock):
    server = answering(**text("ran"))
    async with open_rig(server, Guard(None), call_hooks=[BEFORE | LENIENT]) as rig:
        ids = [(client := rig.client(), client.send("tools/call", name=ECHO)) for _ in range(4)]
        assert [said(await client.response(id)) for client, id in ids] == ["ran"] * 4
        assert trio.current_time() < 11


@pytest.mark.parametrize("hook", [BEFORE, AFTER], ids=["before", "after"])
async def test_a_busy_hook_is_asked_again_and_never_counts_as_allowing(autojump_clock, hook):
    def busy_for_a_while(asked):
        asked.refuse(BUSY) if trio.current_time() < 15 else guard.call_tool(asked)

    guard = Guard(DENY)
    guard.handlers["tools/call"] = busy_for_a_while
    async with open_rig(FakeServer(), guard, call_hooks=[hook | LENIENT]) as rig:
        response = await call(rig)
        assert "is busy" in said(response)
        assert response["error"]["code"] == BUSY if hook is BEFORE else "did run" in said(response)
        assert "Not today." in said(await call(rig))


async def test_results_that_wait_for_a_hook_count_as_their_clients_memory(autojump_clock):
    server, guard = answering(**text("x" * 1_000_000)), Guard(None)
    async with open_rig(server, guard, call_hooks=[AFTER], limits={"memory_mb": 8}) as rig:
        client = rig.client()
        ids = [client.send("tools/call", name=ECHO) for _ in range(20)]
        await trio.sleep(1)
        dropped = [each for id in ids for each in client.responses(id)]
        assert len(dropped) > 10 and all("ran, but" in said(each) for each in dropped)

"""Call hooks: what they see, what their answers do, and what is recorded of that."""

import json
import logging
from unittest import mock

import attrs
import pytest
import trio
from mcp.types import CallToolResult
from msgspec import Raw

from actors.approvals import AddApprover, ApprovalAnswer, Approver
from actors.endpoint.messages import Reconfigure
from actors.endpoint.settings import CallHook
from runtime.config import from_table
from tests.support.gateway import said
from transports.jsonrpc import INVALID_PARAMS, Failure, Request, RpcError
from transports.protocol import Era

from . import rig as rig_module
from .audit_rig import AUDIT, ECHO, HOLD, call, records
from .hook_rig import AFTER, ALLOW, BEFORE, CHECK, DENY, OTHER, Guard, arguments, result, text
from .http_rig import HttpClient
from .rig import FakeServer, open_rig, settle, tool
from .script_rig import error_of, value_of, with_scripts
from .task_rig import TaskServer, calling
from .test_recent_calls import calls
from .test_relay import FORM, YES, join
from .test_tasks import every_pair

SECRET = "swordfish"


def got(server):
    return [each.params["arguments"] for each in server.asked("tools/call")]


def answering(**answer):
    server = FakeServer()
    server.handlers["tools/call"] = lambda asked: asked.answer(**answer)
    return server


@pytest.mark.parametrize("era", Era)
@pytest.mark.parametrize("speaks", Era)
async def test_a_hook_gets_the_call_and_then_its_result(autojump_clock, era, speaks):
    server, guard = answering(resultType="complete", **text("hi")), Guard(speaks=speaks)
    async with open_rig(server, guard, call_hooks=[AFTER, BEFORE]) as rig:
        response = await (await join(rig, era)).ask("tools/call", name=ECHO, arguments={"n": 1})
    about = {"client": "local:", "tool": ECHO, "arguments": {"n": 1}}
    assert guard.seen == [
        {"phase": "before", **about},
        {"phase": "after", **about, "result": text("hi")},
    ]
    assert said(response) == "hi"


async def test_a_denial_has_its_reason_and_ends_the_call(autojump_clock):
    server, guard, hooks = FakeServer(), Guard(DENY), [BEFORE, BEFORE | {"tool": OTHER}, AFTER]
    async with open_rig(server, guard, call_hooks=hooks, audit=AUDIT) as rig:
        response = await call(rig)
        [record], [recent] = records(rig), await calls(rig)
    assert response["result"]["isError"] and "did not run. Not today." in said(response)
    assert len(guard.seen) == 1 and not got(server) and "guard" not in said(response)
    assert (record["decision"], record["outcome"]) == ("deny", "refused")
    assert record["source"] == f"hook {CHECK}" and recent["outcome"] == "refused"
    assert record["hooks"] == [{"name": CHECK, "phase": "before", "action": "deny"}]


async def test_each_hook_gets_what_the_one_before_made(autojump_clock):
    def append(given):
        if given["phase"] == "before":
            return arguments(n=given["arguments"]["n"] + "b")
        return result(given["result"]["content"][0]["text"] + given["arguments"]["n"])

    server, hooks = answering(**text("r")), [AFTER, BEFORE, AFTER, BEFORE]
    audit = AUDIT | {"arguments": True}
    async with open_rig(server, Guard(append), call_hooks=hooks, audit=audit) as rig:
        assert said(await call(rig, arguments={"n": "a"})) == "rabbabb"
        [record] = records(rig)
    assert got(server) == [record["arguments"]] == [{"n": "abb"}]
    assert [each["action"] for each in record["hooks"]] == ["replace"] * 4


@pytest.mark.parametrize("named", [ECHO, "mcp__s", "mcp__s__E*", "mcp__s__say"])
async def test_a_renamed_tool_is_known_by_its_original_name(autojump_clock, named):
    server, guard = FakeServer(overrides={"echo": {"name": "say"}}), Guard()
    hooks = [BEFORE | {"tools": [named]}]
    async with open_rig(server, FakeServer("t"), guard, call_hooks=hooks, audit=AUDIT) as rig:
        await call(rig, "mcp__s__say")
        await call(rig, "mcp__t__echo")
        assert ["hooks" in each for each in records(rig)] == [True, False]
    assert [each["tool"] for each in guard.seen] == [ECHO]


async def test_hooks_see_calls_in_search_mode_and_in_a_toolset_without_their_server(autojump_clock):
    toolsets = {"t": {"servers": ["s"], "mode": "search"}}
    async with open_rig(FakeServer(), Guard(DENY), call_hooks=[BEFORE], toolsets=toolsets) as rig:
        client = rig.client(toolset="t")
        response = await client.ask("tools/call", name="call_tool", arguments={"name": ECHO})
    assert "Not today." in said(response)


async def test_a_script_gets_only_what_hooks_let_through(running_clock):
    def judge(given):
        return DENY if given["tool"] == HOLD else ALLOW if "result" not in given else result("x")

    server = answering(**text(SECRET))
    async with with_scripts(server, Guard(judge), call_hooks=[BEFORE, AFTER]) as rig:
        client = rig.client()
        assert await value_of(client, f"await call_tool('{ECHO}', {{}})") == "x"
        assert "Not today." in await error_of(client, f"await call_tool('{HOLD}', {{}})")
        assert "Unknown tool" in await error_of(client, f"await call_tool('{CHECK}', {{}})")


async def test_the_server_gets_the_value_that_a_hook_saw_of_a_key_given_twice(autojump_clock):
    async with open_rig(server := FakeServer(), guard := Guard(), call_hooks=[BEFORE]) as rig:
        await call(rig, arguments=Raw(b'{"n":"bad","n":"good"}'))
        assert (await call(rig, arguments=["bad"]))["error"]["code"] == INVALID_PARAMS
    assert bytes(server.peer.requests[-1].params["arguments"]) == b'{"n":"good"}'
    assert [each["arguments"] for each in guard.seen] == [{"n": "good"}]


@pytest.mark.parametrize(("given", "replaced", "runs"), [("bad", "ok", True), ("ok", "bad", False)])
async def test_the_rules_judge_replaced_arguments(autojump_clock, given, replaced, runs):
    sections = {"call_hooks": [BEFORE], "permissions": {"deny": [f"{ECHO}(n:bad)"]}}
    async with open_rig(server := FakeServer(), Guard(arguments(n=replaced)), **sections) as rig:
        await call(rig, arguments={"n": given})
    assert got(server) == [{"n": replaced}] * runs


async def test_a_rule_that_comes_while_a_hook_runs_still_stops_the_call(autojump_clock):
    async with open_rig(server := FakeServer(), guard := Guard(None), call_hooks=[BEFORE]) as rig:
        id = (client := rig.client()).send("tools/call", name=ECHO, arguments={"n": "bad"})
        await trio.sleep(1)
        await rig.reload(permissions={"deny": [f"{ECHO}(n:bad)"]})
        guard.held[0].answer(structuredContent=ALLOW)
        assert "denied by the rule" in said(await client.response(id)) and not got(server)


async def test_a_tool_that_changes_while_a_hook_runs_is_not_called(autojump_clock):
    async with open_rig(server := FakeServer(), guard := Guard(None), call_hooks=[BEFORE]) as rig:
        id = (client := rig.client()).send("tools/call", name=ECHO)
        await trio.sleep(1)
        server.change_tools([tool("echo", description="New.")])
        await trio.sleep(1)
        guard.held[0].answer(structuredContent=ALLOW)
        assert "has just changed" in said(await client.response(id)) and not got(server)


@pytest.mark.parametrize("default", ["allow", "ask"])
async def test_every_round_has_the_arguments_that_were_approved(autojump_clock, default):
    def ask_once(asked):
        if "inputResponses" in asked.params:
            return asked.answer(**text("done"))
        wanted = {"k": {"method": "elicitation/create", "params": FORM}}
        asked.answer(resultType="input_required", inputRequests=wanted, **text(SECRET))

    async def approve(request):
        approved.append(json.loads(request.arguments))
        return ApprovalAnswer.ONCE

    server, approved = FakeServer(), []
    server.handlers["tools/call"] = ask_once
    guard = Guard(lambda given: arguments(n=len(guard.seen)))
    permissions = {"default": default, "approvers": ["handler"]}
    async with open_rig(server, guard, call_hooks=[BEFORE], permissions=permissions) as rig:
        rig.approvals.mailbox.post(AddApprover(Approver("handler", approve)))
        client = await join(rig, Era.MODERN)
        first = (await client.ask("tools/call", name=ECHO))["result"]
        responses = dict.fromkeys(first["inputRequests"], YES)
        retry = {"inputResponses": responses, "requestState": first["requestState"]}
        assert said(await client.ask("tools/call", name=ECHO, **retry)) == "done"
    assert got(server) == [{"n": 1}] * 2 and approved == [{"n": 1}] * (default == "ask")
    assert SECRET not in str(client.heard)


async def test_a_call_that_poses_as_a_retry_passes_the_hooks(autojump_clock):
    async with open_rig(FakeServer(), Guard(DENY), call_hooks=[BEFORE]) as rig:
        assert "Not today." in said(await call(rig, inputResponses={"k": YES}))


@pytest.mark.parametrize("replaced", [{}, {"tenant": "x", "plain": 2, "Plain": 3}])
async def test_a_hook_neither_learns_nor_changes_fixed_arguments(autojump_clock, replaced):
    def load(table, path, _):
        return from_table(table, path, {"TENANT": SECRET})

    server = FakeServer(overrides={"echo": {"arguments": {"tenant": "${TENANT}", "plain": 1}}})
    guard = Guard(lambda given: arguments(**replaced, copy=given["arguments"]["tenant"]))
    with mock.patch.object(rig_module, "from_table", load):
        async with open_rig(server, guard, call_hooks=[BEFORE]) as rig:
            await call(rig)
    assert SECRET not in str(guard.seen) and guard.seen[0]["arguments"]["plain"] == 1
    assert got(server) == [{"tenant": SECRET, "plain": 1, "copy": mock.ANY}]
    assert got(server)[0]["copy"] != SECRET


async def test_a_hooks_own_override_renames_it_and_adds_arguments(autojump_clock):
    guard = Guard(DENY, overrides={"check": {"name": "judge", "arguments": {"level": 3}}})
    async with open_rig(FakeServer(), guard, call_hooks=[BEFORE]) as rig:
        for name in CHECK, "mcp__guard__judge":
            await rig.reload(call_hooks=[BEFORE | {"tool": name}])
            assert "Not today." in said(await call(rig))
            assert await rig.client().tool_names() == [ECHO, HOLD, OTHER]
    assert [each["level"] for each in guard.seen] == [3, 3]


async def test_headers_follow_replaced_arguments(autojump_clock):
    def mirroring(name, argument):
        properties = {argument: {"type": "string", "x-mcp-header": argument}}
        return [{"name": name, "inputSchema": {"type": "object", "properties": properties}}]

    server = FakeServer(tools=mirroring("echo", "n"))
    guard = Guard(arguments(n="new"), tools=mirroring("check", "phase"))
    async with open_rig(server, guard, call_hooks=[BEFORE]) as rig:
        params, headers = {"name": ECHO, "arguments": {"n": "old"}}, {"mcp_param_m": "old"}
        await HttpClient(rig).post_modern("tools/call", params, mcp_param_n="old", **headers)
        await settle()
    assert server.peer.requests[-1].headers == {"mcp-param-n": "new"}
    assert guard.peer.requests[-1].headers == {"mcp-param-phase": "before"}


@pytest.mark.parametrize(
    ("answer", "words", "outcome"),
    [
        (result("masked"), "masked", "ok"),
        (DENY, "did run", "withheld"),
        ({}, "did run", "withheld"),
    ],
)
async def test_paging_and_history_come_after_the_hooks(autojump_clock, answer, words, outcome):
    guard, whole = Guard(answer), text(SECRET * 1000)
    sections = {"call_hooks": [AFTER], "audit": AUDIT, "endpoint": {"max_result_chars": 1000}}
    async with open_rig(answering(**whole), guard, **sections) as rig:
        response = await call(rig)
        [record], detail = records(rig), await calls(rig, full=True)
    assert guard.seen[0]["result"] == whole and words in said(response) and words in str(detail)
    assert SECRET not in str([response, detail])
    assert (record["decision"], record["outcome"]) == ("allow", outcome)
    assert record["hooks"][0]["name"] == CHECK


@pytest.mark.parametrize("answer", [ALLOW, DENY, result("masked")])
async def test_an_after_hook_sees_all_the_words_of_an_error(autojump_clock, answer):
    server, guard, error = FakeServer(), Guard(answer), RpcError(-7, SECRET, {"more": SECRET})
    server.handlers["tools/call"] = lambda asked: asked.peer.send(Failure(asked.id, error))
    async with open_rig(server, guard, call_hooks=[AFTER]) as rig:
        response = await call(rig)
        detail = await calls(rig, full=True)
    seen = guard.seen[0]["result"]
    assert seen["isError"] and [SECRET in each["text"] for each in seen["content"]] == [True] * 2
    if answer is ALLOW:
        assert response["error"] == {"code": -7, "message": SECRET, "data": {"more": SECRET}}
    else:
        assert SECRET not in str([response, detail])
        assert ("may have run" if answer is DENY else "masked") in said(response)


@every_pair
@pytest.mark.parametrize("fails", [False, True])
async def test_a_tasks_result_reaches_no_client_past_the_hooks(autojump_clock, kind, era, fails):
    server, guard = TaskServer(speaks=era), Guard(None)
    async with open_rig(server, guard, call_hooks=[AFTER]) as rig:
        caller = await calling(rig, kind)
        if kind == "modern":
            caller.client.send("subscriptions/listen", notifications={"taskIds": [caller.task_id]})
        server.task.message = SECRET
        server.task.fail(message=SECRET) if fails else server.task.end(result=text(SECRET))
        await trio.sleep(5)
        if caller.task_id:
            assert (await caller.task())["status"] == "working"
        guard.held[0].answer(structuredContent=result("masked"))
        assert said(await caller.outcome()) == "masked"
        if kind == "legacy":
            await caller.client.ask("tasks/list")
    assert SECRET in str(guard.seen) and SECRET not in str(caller.client.heard)


async def test_a_client_that_asked_for_a_task_is_denied_with_an_error(autojump_clock):
    async with open_rig(TaskServer(), Guard(DENY), call_hooks=[BEFORE]) as rig:
        response = await (await calling(rig, "legacy")).outcome()
    assert "Not today." in response["error"]["message"]


async def test_links_in_a_replaced_result_lead_to_the_tools_server(autojump_clock):
    link = {"type": "resource_link", "uri": "odd://a", "name": "a"}
    server, guard = FakeServer(), Guard({"action": "replace", "result": {"content": [link]}})
    server.handlers["resources/read"] = lambda asked: asked.answer(contents=[])
    async with open_rig(server, guard, call_hooks=[AFTER]) as rig:
        [block] = (await call(rig))["result"]["content"]
        assert "result" in await rig.client().ask("resources/read", uri=block["uri"])


@pytest.mark.parametrize("structure", [{}, {"structuredContent": {"n": 1}}])
async def test_a_typed_tools_replaced_result_is_one_that_clients_take(autojump_clock, structure):
    server = FakeServer(tools=[tool("echo", outputSchema={"type": "object"})])
    guard = Guard({"action": "replace", "result": text("x") | structure | {"_meta": None}})
    async with open_rig(server, guard, call_hooks=[AFTER]) as rig:
        response = await (await join(rig, Era.LEGACY)).ask("tools/call", name=ECHO)
    assert response["result"] == text("x") | (structure or {"isError": True})


async def test_a_replacement_from_the_sdks_models_loses_their_nulls(autojump_clock):
    blocks = [
        {"type": "text", "text": "x", "annotations": {"priority": 1.0}},
        {"type": "resource", "resource": {"uri": "a:b", "text": "x"}},
        {"type": "resource_link", "uri": "a:b", "name": "x", "icons": [{"src": "a:c"}]},
    ]
    meant = {"content": blocks, "structuredContent": {"n": None}, "isError": False}
    given = CallToolResult.model_validate(meant).model_dump(by_alias=True)
    guard = Guard({"action": "replace", "result": given})
    async with open_rig(FakeServer(), guard, call_hooks=[AFTER]) as rig:
        response = await (await join(rig, Era.LEGACY)).ask("tools/call", name=ECHO)
    assert response["result"] == meant


async def test_a_hooks_tool_is_hidden_everywhere_until_a_reload_frees_it(autojump_clock):
    sections = {
        "call_hooks": [BEFORE],
        "permissions": {"allow": [CHECK]},
        "clients": {"ann": {"token": "t" * 32}},
        "toolsets": {"t": {"tools": [CHECK, OTHER], "mode": "search"}},
    }
    async with open_rig(guard := Guard(prefix=""), **sections) as rig:
        client, searcher = await join(rig, Era.LEGACY), rig.client(toolset="t")
        assert await client.tool_names() == ["other"]
        listed = await HttpClient(rig).post_modern(
            "tools/list", {}, authorization=f"Bearer {'t' * 32}"
        )
        assert [each["name"] for each in listed.json["result"]["tools"]] == ["other"]
        found = await searcher.ask("tools/call", name="search_tools", arguments={"query": "guard"})
        assert "other" in said(found) and "check" not in said(found)
        for name in "check", CHECK, "checks":
            direct = await client.ask("tools/call", name=name)
            inner = await searcher.ask("tools/call", name="call_tool", arguments={"name": name})
            assert said(direct) == said(inner) == f"Unknown tool: {name}."
        assert not guard.seen
        await client.ask("tools/call", name="other")
        assert [each.params["name"] for each in guard.asked("tools/call")] == ["check", "other"]
        await rig.reload(call_hooks=[])
        await trio.sleep(1)
        assert client.notified("tools/list_changed")
        assert await client.tool_names() == ["check", "other"]


@pytest.mark.parametrize("isolation", ["shared", "none", "client"])
async def test_what_a_hooks_server_logs_reaches_no_client(autojump_clock, isolation):
    guard = Guard(None, speaks=Era.LEGACY, isolation=isolation)
    hooks = [BEFORE | {"tools": [ECHO]}]
    async with open_rig(FakeServer(), guard, call_hooks=hooks) as rig:
        client = await join(rig, Era.LEGACY, {})
        client.send("tools/call", name=OTHER)
        await trio.sleep(1)
        rig.client().send("tools/call", name=ECHO)
        await trio.sleep(1)
        guard.held[1].peer.notify("message", level="error", data=SECRET)
        guard.held[1].peer.send(Request("q", "roots/list", {}))
        await trio.sleep(1)
    assert SECRET not in str(client.heard)


async def test_a_hooks_call_is_a_span_under_the_calls_own(autojump_clock, collector):
    async with open_rig(FakeServer(), guard := Guard(), call_hooks=[BEFORE]) as rig:
        await call(rig)
    [ours], spans = collector.named("tools", "server"), collector.named("tools", "client")
    assert [(each.name, each.parent) for each in spans] == [
        (f"tools/call {name}", ours.id) for name in ("check", "echo")
    ]
    assert spans[0].id in guard.asked("tools/call")[0].params["_meta"]["traceparent"]


async def with_function(rig, function, phase="before"):
    hook = CallHook(
        name="mine", phase=phase, target=function, tools=None, timeout=10, allows_on_error=False
    )
    settings = attrs.evolve(rig.endpoint.settings, hooks=(hook,))
    await rig.endpoint.mailbox.ask(lambda reply: Reconfigure(settings, reply))


async def test_a_function_is_a_hook_like_any_other(autojump_clock, caplog):
    async def judge(given):
        match given["arguments"]["do"]:
            case "raise":
                raise KeyError(SECRET)
            case "hang":
                await trio.sleep_forever()
            case "odd":
                return {"action": object()}
            case answer:
                return answer

    caplog.set_level(logging.INFO)
    async with open_rig(server := FakeServer()) as rig:
        await with_function(rig, judge)
        for do, words in [
            (DENY, "Not today."),
            ("raise", "raised KeyError"),
            ("hang", "no answer in 10 s"),
            ("odd", "TypeError"),
            (True, "must be an object"),
        ]:
            assert words in said(await call(rig, arguments={"do": do}))
        await call(rig, arguments={"do": arguments(n=1)})
    assert got(server) == [{"n": 1}] and SECRET not in caplog.text

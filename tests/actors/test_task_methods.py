"""The `tasks/*` methods: whose a task is, how many there may be, and how long each is kept."""

import pytest
import trio
import trio.testing

from actors import errors
from actors.endpoint.methods import tasks as task_methods
from actors.endpoint.tasks.task import MAX_LISTENERS, MAX_TTL
from transports.jsonrpc import INVALID_PARAMS, METHOD_NOT_FOUND, Failure, RpcError, Success, pack
from transports.protocol import (
    CLIENT_CAPABILITIES,
    HEADER_MISMATCH,
    MISSING_CAPABILITY,
    RELATED_TASK,
    TASKS_EXTENSION,
    Era,
)

from .http_rig import HttpClient
from .rig import open_rig, settle
from .task_rig import DONE, EXTENSION, WITH_TASKS, TaskServer, caller, calling
from .test_relay import ABLE, YES
from .test_shares import CLIENTS, GREEDY, MODEST, is_busy, start
from .test_shares import caller as session_of

JOB = {"name": "mcp__s__job"}
META = {CLIENT_CAPABILITIES: EXTENSION}
each_kind = pytest.mark.parametrize("kind", WITH_TASKS)


async def make(http, **headers):
    return (await http.post_modern("tools/call", JOB, META, **headers)).json["result"]["taskId"]


async def about(http, method, id, **headers):
    params = {"taskId": id, "inputResponses": {}}
    return (await http.post_modern(f"tasks/{method}", params, META, mcp_name=id, **headers)).json


def listen(*calls):
    ids = [call.task_id for call in calls]
    return calls[0].client.send("subscriptions/listen", notifications={"taskIds": ids})


async def is_known(call):
    return "result" in await call.about("get")


@pytest.mark.parametrize(
    ("version", "has_tasks"), [("2025-11-25", True), ("2025-06-18", False), (None, False)]
)
async def test_each_revision_is_offered_its_own_kind_of_task(autojump_clock, version, has_tasks):
    async with open_rig(TaskServer()) as rig:
        if version:
            client = rig.client(Era.LEGACY)
            opening = await client.ask("initialize", protocolVersion=version, capabilities={})
        else:
            opening = await rig.client().ask("server/discover")
        capabilities = opening["result"]["capabilities"]
        assert ("tasks" in capabilities) == has_tasks
        assert (TASKS_EXTENSION in capabilities["extensions"]) == (version is None)


async def test_another_principal_cannot_tell_a_task_from_none(autojump_clock):
    async with open_rig(server := TaskServer(), clients=CLIENTS) as rig:
        id = await make(http := HttpClient(rig), **GREEDY)
        unknown = (await about(http, "get", "made-up", **MODEST))["error"]
        assert unknown["code"] == INVALID_PARAMS
        for method in "get", "update", "cancel":
            assert (await about(http, method, id, **MODEST))["error"] == unknown
        session = await session_of(http, MODEST)
        for method in "get", "result", "cancel":
            answer = await http.post(f"tasks/{method}", {"taskId": id}, **session)
            assert answer.json["error"] == unknown
        assert (await about(http, "get", id, **GREEDY))["result"]["status"] == "working"
        assert not server.task.cancellations


async def test_a_principal_lists_its_own_tasks_from_any_session(autojump_clock):
    async with open_rig(server := TaskServer(speaks=Era.LEGACY), clients=CLIENTS) as rig:
        http = HttpClient(rig)
        for token, id in [(token, await make(http, **token)) for token in (GREEDY, MODEST)]:
            listed = (await http.post("tasks/list", {}, **await session_of(http, token))).json
            assert [task["taskId"] for task in listed["result"]["tasks"]] == [id]
        assert not server.asked("tasks/list")


async def test_without_tokens_a_session_lists_only_what_it_made(autojump_clock):
    async with open_rig(TaskServer()) as rig:
        for call in [await calling(rig, "legacy") for _ in range(2)]:
            listed = (await call.client.ask("tasks/list"))["result"]["tasks"]
            assert [task["taskId"] for task in listed] == [call.task_id]


async def test_a_cursor_holds_after_its_task_has_expired(autojump_clock, monkeypatch):
    monkeypatch.setattr(task_methods, "PAGE_SIZE", 2)
    async with open_rig(TaskServer()) as rig:
        call, made = await caller(rig, "legacy"), []
        for ttl in 99_000, 5000, 99_000:
            await call.call(task={"ttl": ttl})
            made.append(call.task_id)
        first = (await call.client.ask("tasks/list"))["result"]
        await trio.sleep(6)
        second = (await call.client.ask("tasks/list", cursor=first["nextCursor"]))["result"]
        assert [task["taskId"] for task in first["tasks"] + second["tasks"]] == made
        assert "nextCursor" not in second
        for cursor in "made-up", 5:
            refusal = await call.client.ask("tasks/list", cursor=cursor)
            assert refusal["error"]["code"] == INVALID_PARAMS


async def test_a_principal_that_a_reload_removes_loses_its_tasks(autojump_clock):
    async with open_rig(server := TaskServer(), clients=CLIENTS) as rig:
        http = HttpClient(rig)
        await make(http, **GREEDY)
        await make(http, **MODEST)
        await rig.reload(clients={"b": CLIENTS["b"]})
        await settle()
        assert [task.cancellations for task in server.tasks] == [1, 0]


async def test_the_name_header_must_be_the_tasks_id(autojump_clock):
    async with open_rig(TaskServer()) as rig:
        id = await make(http := HttpClient(rig))
        answer = await http.post_modern("tasks/get", {"taskId": id}, META, mcp_name="another")
        assert answer.json["error"]["code"] == HEADER_MISMATCH


async def test_a_modern_client_needs_the_extension_and_has_no_legacy_methods(autojump_clock):
    async with open_rig(TaskServer()) as rig:
        call, plain = await calling(rig, "modern"), await caller(rig, "plain modern")
        for method in "get", "update", "cancel":
            assert (await plain.about(method, call.task_id))["error"]["code"] == MISSING_CAPABILITY
        listening = {"taskIds": [call.task_id]}
        refusal = await plain.client.ask("subscriptions/listen", notifications=listening)
        assert refusal["error"]["code"] == MISSING_CAPABILITY
        for method in "result", "list":
            assert (await call.about(method))["error"]["code"] == METHOD_NOT_FOUND
        assert (await call.about("update"))["error"]["code"] == INVALID_PARAMS


@pytest.mark.parametrize("id", [None, 5, "", "é-ü", "-"])
async def test_a_malformed_id_is_refused(autojump_clock, id):
    async with open_rig(TaskServer()) as rig:
        refusal = await (await caller(rig, "legacy")).client.ask("tasks/get", taskId=id)
        assert refusal["error"]["code"] == INVALID_PARAMS


async def test_tasks_leave_room_for_another_principal(autojump_clock):
    async with open_rig(server := TaskServer(), clients=CLIENTS, limits={"tasks": 40}) as rig:
        http = HttpClient(rig)
        answers = [await http.post_modern("tools/call", JOB, META, **GREEDY) for _ in range(50)]
        assert len(server.asked("tools/call")) == 38
        assert is_busy(answers[-1]) and "limits.tasks" in answers[-1].body
        assert await make(http, **MODEST)


async def test_a_task_takes_no_room_from_calls(autojump_clock):
    async with open_rig(TaskServer(), limits={"calls": 1}) as rig:
        calls = [await calling(rig, "legacy") for _ in range(3)]
        assert all(call.task_id for call in calls)


@each_kind
async def test_only_a_task_whose_end_is_known_gives_way_to_a_new_one(autojump_clock, kind):
    async with open_rig(server := TaskServer(), limits={"tasks": 1}) as rig:
        first = await calling(rig, kind)
        server.task.end()
        await trio.sleep(5)
        assert (await (await calling(rig, kind)).outcome())["error"]["code"] == errors.BUSY
        assert "result" in await first.outcome() and "result" in await first.outcome()
        await (second := await calling(rig, kind)).cancel()
        assert second.task_id and not await is_known(first)
        assert (await calling(rig, kind)).task_id


@pytest.mark.parametrize(
    ("kind", "status", "method", "gives_way"),
    [
        ("legacy", "completed", "get", False),
        ("legacy", "completed", "cancel", True),
        ("legacy", "failed", "get", True),
        ("legacy", "failed", "result", True),
        ("modern", "completed", "cancel", True),
        ("modern", "completed", "listen", True),
        ("modern", "working", "get", False),
    ],
)
async def test_what_else_lets_a_task_give_way(autojump_clock, kind, status, method, gives_way):
    async with open_rig(server := TaskServer(), limits={"tasks": 1}) as rig:
        call = await calling(rig, kind)
        server.task.fail() if status == "failed" else server.task.end(status)
        await trio.sleep(5)
        listen(call) if method == "listen" else await call.about(method)
        assert bool((await calling(rig, kind)).task_id) == gives_way


async def test_a_result_whose_waiter_has_hung_up_is_not_read(autojump_clock):
    async with open_rig(server := TaskServer(), limits={"tasks": 1}) as rig:
        id, session = await make(http := HttpClient(rig)), await session_of(http, {})
        await (await start(http, "tasks/result", {"taskId": id}, **session)).aclose()
        server.task.end()
        await trio.sleep(5)
        assert is_busy(await http.post_modern("tools/call", JOB, META))


@each_kind
async def test_every_result_that_was_kept_can_be_read(autojump_clock, kind):
    async with open_rig(server := TaskServer(), limits={"memory_mb": 16}) as rig:
        calls = [await calling(rig, kind) for _ in range(9)]
        for task in server.tasks:
            task.end(result={"content": [{"type": "text", "text": "x" * 2_000_000}]})
        await trio.sleep(5)
        outcomes = [await call.outcome() for call in calls]
        assert ["result" in each for each in outcomes] == [True] * 6 + [False] * 3
        assert outcomes[-1]["error"]["code"] == errors.INTERRUPTED


@each_kind
async def test_a_result_that_there_was_no_room_to_send_is_not_read(autojump_clock, kind):
    async with open_rig(server := TaskServer(), limits={"memory_mb": 16, "tasks": 1}) as rig:
        call = await calling(rig, kind)
        server.task.end(result={"content": [{"type": "text", "text": "x" * 2_000_000}]})
        await trio.sleep(5)
        (other := rig.actors.quotas.memory.share_of("another")).add(13 << 20)
        assert (await call.about("get" if kind == "modern" else "result"))["error"]
        other.give_back(13 << 20)
        assert not (await calling(rig, kind)).task_id and "result" in await call.outcome()


async def test_a_client_with_no_room_can_still_answer_and_cancel(autojump_clock):
    async with open_rig(TaskServer(), limits={"calls": 1}) as rig:
        call = await calling(rig, "modern")
        await calling(rig, "modern", "hold")
        assert "error" in await call.about("get")
        assert "result" in await call.about("update", inputResponses={})
        assert "result" in await call.about("cancel")


@each_kind
@pytest.mark.parametrize(("said", "kept"), [(60_000, 60), (None, 3600)])
async def test_a_result_is_kept_for_the_servers_ttl(autojump_clock, kind, said, kept):
    server = TaskServer()
    server.ttl = said
    async with open_rig(server) as rig:
        call = await calling(rig, kind)
        await trio.sleep(500)
        server.task.end()
        await trio.sleep(kept - 1)
        assert await is_known(call)
        await trio.sleep(4)
        assert "expired" in (await call.about("get"))["error"]["message"]


async def test_a_clients_ttl_counts_from_the_start(autojump_clock):
    async with open_rig(server := TaskServer()) as rig:
        call = await calling(rig, "legacy", task={"ttl": 31_000})
        server.task.end()
        await trio.sleep(30)
        assert await is_known(call)
        await trio.sleep(2)
        assert (await call.client.ask("tasks/list"))["result"]["tasks"] == []
        assert not await is_known(call)


async def test_a_task_that_runs_past_its_clients_ttl_is_cancelled_unasked(autojump_clock):
    async with open_rig(server := TaskServer(speaks=Era.LEGACY)) as rig:
        call = await calling(rig, "legacy", task={"ttl": 30_000})
        assert server.task.call.params["task"] == {"ttl": 30_000}
        assert (await call.task())["ttl"] == 30_000
        assert "expired" in (await call.outcome())["error"]["message"]
        await settle()
        assert server.task.cancellations == 1 and not rig.actors.quotas.tasks.used


@pytest.mark.parametrize("ttl", [10**15, 0, -1, "long", None])
async def test_no_task_is_kept_for_ever(autojump_clock, ttl):
    async with open_rig(TaskServer()) as rig:
        call = await calling(rig, "legacy", task={"ttl": ttl})
        assert (await call.task())["ttl"] == MAX_TTL * 1000


async def test_a_kept_result_counts_as_memory(autojump_clock):
    async with open_rig(server := TaskServer()) as rig:
        await calling(rig, "modern")
        server.task.end(result={"content": [{"type": "text", "text": "x" * 50_000}]})
        await trio.sleep(5)
        assert rig.actors.quotas.memory.used > 50_000
        await trio.sleep(100)
        assert rig.actors.quotas.memory.used == 0


async def test_cancelling_an_ended_task_changes_nothing(autojump_clock):
    async with open_rig(server := TaskServer()) as rig:
        call = await calling(rig, "modern")
        server.task.end()
        await call.outcome()
        await call.cancel()
        assert (await call.task())["result"]["content"] == DONE["content"]


async def test_giving_up_on_the_result_does_not_cancel_the_task(autojump_clock):
    async with open_rig(server := TaskServer()) as rig:
        call = await calling(rig, "legacy")
        call.client.cancel(call.client.send("tasks/result", taskId=call.task_id))
        call.client.cancel(call.id)
        await trio.sleep(5)
        server.task.end()
        assert "result" in await call.outcome()


async def test_a_legacy_client_hears_of_each_change_and_of_progress(autojump_clock):
    async with open_rig(server := TaskServer(speaks=Era.LEGACY)) as rig:
        call = await calling(rig, "legacy")
        server.task.message = "Reading."
        server.task.call.progress(1)
        await trio.sleep(9)
        server.task.end()
        await trio.sleep(3)
        heard = [(each["status"], each["taskId"]) for each in call.client.notified("tasks/status")]
        assert heard == [("working", call.task_id), ("completed", call.task_id)]
        (progress,) = call.client.notified("progress")
        assert progress["_meta"] == {RELATED_TASK: {"taskId": call.task_id}}


async def test_a_modern_client_listens_to_its_tasks(autojump_clock):
    async with open_rig(server := TaskServer(speaks=Era.LEGACY)) as rig:
        call = await calling(rig, "modern")
        call.client.send("subscriptions/listen", notifications={"taskIds": [call.task_id, "x"]})
        server.task.call.progress(1)
        server.task.ask()
        await call.reply(YES)
        server.task.end()
        await trio.sleep(3)
        (accepted,) = call.client.notified("subscriptions/acknowledged")
        assert accepted["notifications"] == {"taskIds": [call.task_id]}
        heard = call.client.notified("tasks")
        assert [each["status"] for each in heard] == ["input_required", "working", "completed"]
        assert heard[0]["inputRequests"] and heard[2]["result"]["content"] == DONE["content"]
        assert not call.client.notified("progress")


async def test_a_listener_hears_of_an_end_that_came_just_before(autojump_clock):
    async with open_rig(server := TaskServer()) as rig:
        call = await calling(rig, "modern")
        server.task.end()
        await trio.sleep(3)
        listen(call)
        await settle()
        assert [each["status"] for each in call.client.notified("tasks")] == ["completed"]


async def test_a_listener_hears_of_a_second_question(autojump_clock):
    async with open_rig(server := TaskServer(speaks=Era.LEGACY)) as rig:
        listen(call := await calling(rig, "modern"))
        for key in "ab":
            await settle()
            server.task.ask(key)
        await trio.sleep(0.01)
        assert [len(each["inputRequests"]) for each in call.client.notified("tasks")] == [1, 2]


async def test_a_task_has_few_listeners(autojump_clock):
    async with open_rig(TaskServer()) as rig:
        call = await calling(rig, "modern")
        for _ in range(MAX_LISTENERS + 1):
            listen(call)
        await settle()
        accepted = call.client.notified("subscriptions/acknowledged")
        assert sum("taskIds" in each["notifications"] for each in accepted) == MAX_LISTENERS


async def test_a_listener_that_reads_late_gets_every_result(autojump_clock):
    async with open_rig(server := TaskServer()) as rig:
        http = HttpClient(rig, trio.testing.lockstep_stream_pair)
        ids = [await make(HttpClient(rig)) for _ in range(8)]
        for task in server.tasks:
            task.end(result={"content": [{"type": "text", "text": "x" * 2_000_000}]})
        await trio.sleep(3)
        wanted = {"notifications": {"taskIds": ids}}
        answer, heard = await http.post_modern("subscriptions/listen", wanted, META), bytearray()
        await trio.sleep(1)
        with trio.move_on_after(20):
            async for chunk in answer.stream:
                heard += chunk
        assert (answer.body.encode() + heard).count(b'"status":"completed"') == 8


async def test_a_question_is_put_again_if_its_stream_has_dropped(autojump_clock):
    async with open_rig(server := TaskServer(speaks=Era.LEGACY)) as rig:
        session = {"mcp_session_id": await (http := HttpClient(rig)).join(ABLE)}
        made = (await http.post("tools/call", JOB | {"task": {}}, **session)).json["result"]["task"]
        stream = (await http.send("GET", **session)).stream
        server.task.ask()
        await settle()
        assert b"elicitation/create" in await stream.receive_some()
        await stream.aclose()
        for _ in range(2):  # The stream of the first may be dead too.
            answer = await http.post("tasks/result", {"taskId": made["taskId"]}, **session)
            assert "elicitation/create" in answer.body
            await answer.stream.aclose()


async def test_a_question_is_not_put_twice_on_one_stream(autojump_clock):
    async with open_rig(server := TaskServer(speaks=Era.LEGACY)) as rig:
        call = await calling(rig, "legacy")
        server.task.ask()
        await settle()
        call.client.send("tasks/result", taskId=call.task_id)
        await settle()
        assert len(call.questions()) == 1


async def test_a_question_goes_to_the_latest_waiter_that_is_there_and_able(autojump_clock):
    async with open_rig(server := TaskServer(speaks=Era.LEGACY)) as rig:
        id = (await calling(rig, "modern")).task_id
        first, second, unable, late = [await caller(rig, "legacy", c) for c in (ABLE, ABLE, {}, {})]
        for each in first, second, unable:
            each.client.send("tasks/result", taskId=id)
            await settle()
        server.task.ask()
        await settle()
        late.client.send("tasks/result", taskId=id)
        await settle()
        assert second.questions() and not (first.questions() or second.client.notified("cancelled"))
        second.client.link.close("it left")
        await trio.sleep(60)
        await first.reply(YES)
        assert server.task.answer_to() == YES


async def test_a_question_waits_for_the_next_session_that_asks_for_the_result(autojump_clock):
    async with open_rig(server := TaskServer()) as rig:
        first = await calling(rig, "legacy")
        server.task.ask()
        await trio.sleep(3)
        assert first.questions()
        first.client.link.close("it left")
        await trio.sleep(100)
        (second := await caller(rig, "legacy")).client.send("tasks/result", taskId=first.task_id)
        await second.reply(YES)
        assert server.task.answer_to() == YES


async def test_a_question_that_moves_to_another_session_has_one_answer(autojump_clock):
    async with open_rig(server := TaskServer(speaks=Era.LEGACY)) as rig:
        first, second = await calling(rig, "legacy"), await caller(rig, "legacy")
        server.task.ask()
        await settle()
        second.client.send("tasks/result", taskId=first.task_id)
        await settle()
        assert first.client.notified("cancelled")
        first.client.link.send(Success(first.questions()[0]["id"], pack({"action": "decline"})))
        await second.reply(YES)
        assert server.task.answer_to() == YES


async def test_a_clients_error_reaches_a_legacy_task(autojump_clock):
    async with open_rig(server := TaskServer(speaks=Era.LEGACY)) as rig:
        call = await calling(rig, "legacy")
        server.task.ask()
        await settle()
        call.client.link.send(Failure(call.questions()[0]["id"], RpcError(-1, "No.")))
        await settle()
        assert server.task.answer_to().code == -1
        assert (await call.task())["status"] == "working"


async def test_an_update_may_answer_some_questions_and_name_others(autojump_clock):
    async with open_rig(server := TaskServer(speaks=Era.LEGACY)) as rig:
        call = await calling(rig, "modern")
        server.task.ask("a")
        server.task.ask("b")
        await settle()
        first, second = (await call.task())["inputRequests"]
        await call.about("update", inputResponses={first: YES, second: "no object", "x": YES})
        assert list((await call.task())["inputRequests"]) == [second]
        assert (server.task.answer_to("a"), server.task.answer_to("b")) == (YES, None)

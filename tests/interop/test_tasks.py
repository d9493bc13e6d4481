"""Real servers' tasks: FastMCP's, which are modern, and `server-everything`'s, which are legacy."""

import subprocess

import pytest
import trio

from runtime import open_runtime
from tests.interop import stock
from tests.interop.test_conformance import passed
from tests.support.gateway import META, MODERN, free_port, listening, said, until

pytestmark = pytest.mark.interop

LEGACY = "2025-11-25"
ABLE = {"elicitation": {"form": {}}}
FIELDS = {"name": "herons", "first": "herons", "second": "egrets", "interpretation": "herons"}
RESEARCH = {"topic": "birds", "ambiguous": True}
# Each asks a question. FastMCP runs the first only as a task, and the second if it may.
CALLS = [
    ("mcp__fast__test_tool_with_task", {}, "Task completed for herons"),
    ("mcp__modern__multi_input", {}, "Answers: herons, egrets"),
    ("mcp__local__simulate-research-query", RESEARCH, "birds (herons)"),
    ("mcp__remote__simulate-research-query", RESEARCH, "birds (herons)"),
]


async def launch(gateway, command, port):
    process = await gateway.launch(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    await until(lambda: listening(port))
    return process, {"url": f"http://127.0.0.1:{port}/mcp"}


async def launch_fastmcp(gateway):
    return await launch(gateway, [*stock.tasks_server(), port := free_port()], port)


async def servers(gateway):
    everything = f"{stock.reference_servers()}/mcp-server-everything"
    gateway.env["PORT"] = str(port := free_port())
    _, remote = await launch(gateway, [everything, "streamableHttp"], port)
    _, fast = await launch_fastmcp(gateway)
    return {
        "remote": remote,
        "fast": fast,
        "modern": fast | {"protocol": "modern"},
        "local": {"command": everything},
    }


def fill_in(params):
    wanted = params["requestedSchema"]["properties"]
    return {"action": "accept", "content": {name: FIELDS[name] for name in wanted}}


async def call_as_legacy(gateway, params, *, takes_tasks):
    options = {"capabilities": ABLE, "answer": lambda question: fill_in(question["params"])}
    client = await gateway.client(LEGACY, **options)
    if not takes_tasks:
        return await client.request("tools/call", params)
    task = (await client.request("tools/call", params | {"task": {}}))["result"]["task"]
    return await client.request("tasks/result", {"taskId": task["taskId"]})


async def call_as_modern(gateway, params, *, takes_tasks):
    def responses():
        return {key: fill_in(each["params"]) for key, each in result["inputRequests"].items()}

    extension = {"extensions": {f"{META}tasks": {}}} if takes_tasks else {}
    client = await gateway.client(MODERN, capabilities=ABLE | extension)
    response = await client.request("tools/call", params)
    while "inputRequests" in (result := response.get("result", {})):
        state = {key: result[key] for key in result.keys() & {"requestState"}}
        response = await client.request(
            "tools/call", params | state | {"inputResponses": responses()}
        )
    if not takes_tasks:
        return response
    task = {"taskId": result["taskId"]}
    while result["status"] in ("working", "input_required"):
        if "inputRequests" in result:
            await client.request("tasks/update", task | {"inputResponses": responses()})
        await trio.sleep(0.2)
        result = (await client.request("tasks/get", task))["result"]
    return result


async def test_every_kind_of_client_at_once_gets_each_tasks_result(gateway):
    async def check(call, takes_tasks, name, arguments, expected):
        params = {"name": name, "arguments": arguments}
        response = await call(gateway, params, takes_tasks=takes_tasks)
        if call is call_as_modern and not takes_tasks and name == CALLS[0][0]:
            assert response["error"]["code"] == -32021
        else:
            assert expected in said(response), (call, takes_tasks, name)

    await gateway.start(await servers(gateway))
    async with trio.open_nursery() as nursery:
        for call in call_as_legacy, call_as_modern:
            for takes_tasks in False, True:
                for each in CALLS:
                    nursery.start_soon(check, call, takes_tasks, *each)


async def test_the_library_and_the_command_need_nothing_new(gateway):
    async def check_library(name, arguments, expected):
        assert expected in (await host.call(name, arguments, progress=steps.append)).text

    async def check_command(name, arguments, expected):
        _, out, err = await gateway.command("call", gateway.config, name, arguments)
        assert expected in out + err

    gateway.write(await servers(gateway))
    steps = []
    async with (
        open_runtime(gateway.config, on_elicitation=fill_in) as host,
        trio.open_nursery() as nursery,
    ):
        for each in CALLS:
            nursery.start_soon(check_library, *each)
        nursery.start_soon(check_command, "mcp__fast__failing_job", "{}", "intentionally fails")
        nursery.start_soon(check_command, CALLS[2][0], '{"topic": "birds"}', "Report: birds")
    assert "Analyzing content..." in [step.message for step in steps]


async def test_a_task_fails_when_its_remote_server_restarts(gateway):
    process, entry = await launch_fastmcp(gateway)
    client = await gateway.serve({"fast": entry})
    params = {"name": "mcp__fast__slow_compute", "arguments": {"seconds": 600}, "task": {}}
    task = {"taskId": (await client.request("tools/call", params))["result"]["task"]["taskId"]}
    while (await client.request("tasks/get", task))["result"]["pollInterval"] == 1000:
        await trio.sleep(0.05)  # Until the server has made the task, and named its own interval.
    process.kill()
    await process.wait()
    await launch(gateway, process.args, int(process.args[-1]))
    assert "The task at server fast was lost" in said(await client.request("tasks/result", task))


async def test_the_conformance_suites_scenarios_for_tasks(gateway):
    _, entry = await launch_fastmcp(gateway)
    await gateway.start({"fast": entry | {"prefix": ""}})
    _, good = await passed(gateway, "server", MODERN, "--url", gateway.url)
    assert len([name for name in good if name.startswith("tasks-")]) == 9, good

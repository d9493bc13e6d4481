"""Every tool of `server-everything`, directly and through the runtime, for official clients."""

import json
import re
from pathlib import Path

import pytest
import trio
from mcp import Client, StdioServerParameters, types

from tests.interop import stock
from tests.support.gateway import MODERN, PATIENCE, RUNTIME

pytestmark = pytest.mark.interop

SCRIPT = Path(__file__).with_name("call_every_tool.mjs")
PREFIX = "mcp__all__"
RESEARCH = "simulate-research-query"  # It requires a task.
CAPABLE = {
    "sampling": {},
    "elicitation": {"form": {}, "url": {}},
    "roots": {"listChanged": True},
    "tasks": {
        "cancel": {},
        "requests": {"sampling": {"createMessage": {}}, "elicitation": {"create": {}}},
    },
}
CALLS = {
    "echo": {"message": "天气"},
    "get-annotated-message": {"messageType": "error", "includeImage": True},
    "get-structured-content": {"location": "Chicago"},
    "get-sum": {"a": 2, "b": 0.5},
    "gzip-file-as-resource": {"data": "data:text/plain,hello"},  # By default it downloads a file.
    RESEARCH: {"topic": "python", "ambiguous": True},
    "trigger-long-running-operation": {"duration": 0.2, "steps": 2},
    "trigger-sampling-request": {"prompt": "Now"},
    "trigger-sampling-request-async": {"prompt": "Later"},
    "trigger-url-elicitation": {"url": "https://example.com/", "elicitationId": "one"},
}
# Times of day, and the ids of the client's own tasks.
VARYING = re.compile(r"\d+:\d\d:\d\d(\W[AP]M)?|\b[0-9a-f]{32}\b")


async def call_every_tool(gateway, server, capabilities, *, prefix="", as_tasks=()):
    job = {"server": server, "capabilities": capabilities, "prefix": prefix, "calls": CALLS}
    argv = [
        "node",
        SCRIPT,
        stock.reference_servers().parent,
        json.dumps(job | {"asTasks": as_tasks}),
    ]
    with trio.fail_after(PATIENCE):
        done = await trio.run_process(argv, capture_stdout=True, env=gateway.env)
    seen = json.loads(VARYING.sub("…", done.stdout.decode()))
    results = seen["results"]
    # Whoever starts a server chooses what else it inherits.
    results["get-env"] = json.loads(results["get-env"]["content"][0]["text"])["GIVEN"]
    results[RESEARCH].pop("_meta", None)  # It names the task.
    tools = {tool.pop("name").removeprefix(prefix): tool for tool in seen["tools"]}
    return tools, results, sorted(seen["questions"], key=lambda q: json.dumps(q, sort_keys=True))


@pytest.mark.parametrize(
    ("capabilities", "tool_count", "question_count"),
    [(CAPABLE, 19, 6), ({}, 13, 0)],
    ids=["capable", "plain"],
)
async def test_listing_and_results_agree(gateway, capabilities, tool_count, question_count):
    command = f"{stock.reference_servers()}/mcp-server-everything"
    server = {"command": command, "env": {"GIVEN": "yes"}}
    tools, results, questions = await call_every_tool(
        gateway, server, capabilities, as_tasks=[RESEARCH]
    )
    assert (len(tools), len(results), len(questions)) == (tool_count, tool_count, question_count)
    assert not [name for name, each in results.items() if "error" in each or "isError" in each]

    has_tasks = "tasks" in capabilities
    if not has_tasks:  # The runtime follows the task for this client.
        tools[RESEARCH]["execution"] = {"taskSupport": "optional"}
    await gateway.start({"all": server | {"isolation": "client"}})
    relayed = await call_every_tool(
        gateway, {"url": gateway.url}, capabilities, prefix=PREFIX, as_tasks=[RESEARCH] * has_tasks
    )
    assert relayed[0] == tools
    assert relayed[1] == results
    assert relayed[2] == questions


async def call_with_python_sdk(target, mode, prefix=""):
    """Return the revision, and the content from each tool whose result is comparable."""

    async def sample(context, params):
        text = types.TextContent(text="Sampled.")
        return types.CreateMessageResult(role="assistant", model="none", content=text)

    async def elicit(context, params):
        content = None if params.mode == "url" else {params.requested_schema["required"][0]: "Ada"}
        return types.ElicitResult(action="accept", content=content)

    async def list_roots(context):
        return types.ListRootsResult(roots=[types.Root(uri="file:///my/project")])

    callbacks = {"sampling_callback": sample, "elicitation_callback": elicit}
    async with Client(target, mode=mode, list_roots_callback=list_roots, **callbacks) as client:
        results = {}
        for tool in (await client.list_tools()).tools:
            name = tool.name.removeprefix(prefix)
            results[name] = None
            if name not in ("get-env", RESEARCH):
                result = await client.call_tool(tool.name, CALLS.get(name, {}))
                assert not result.is_error, result
                results[name] = VARYING.sub("…", result.model_dump_json(exclude={"meta"}))
        return client.protocol_version, results


async def test_a_modern_client_gets_what_a_legacy_one_gets_directly(gateway):
    command = f"{stock.reference_servers()}/mcp-server-everything"
    _, results = await call_with_python_sdk(StdioServerParameters(command=command), "legacy")
    assert len(results) == 17  # This client runs no tasks.
    gateway.write({"all": {"command": command, "isolation": "client"}})
    args = [*RUNTIME[1:], "run", str(gateway.config)]
    runtime = StdioServerParameters(command=RUNTIME[0], args=args, env=gateway.env)
    assert await call_with_python_sdk(runtime, "auto", PREFIX) == (MODERN, results)

"""Fixed arguments: they leave the schema, reach the server, and show no secret."""

import json
import random
from unittest import mock

import pytest
import trio
from jsonschema import Draft202012Validator
from msgspec import Raw

from actors.approvals import AddApprover, ApprovalAnswer, Approver
from actors.catalog.fixed_arguments import fix_arguments
from actors.overrides import FixedArgument
from runtime.config import from_table
from tests.support import schemas
from transports.jsonrpc import Failure, RpcError
from transports.protocol import Era

from . import rig as rig_module
from .audit_rig import AUDIT, ECHO, HOLD, call, records
from .http_rig import HttpClient
from .rig import FakeServer, open_rig, settle, tool
from .task_rig import WITH_TASKS, TaskServer, calling
from .test_overrides import listed, runs, warnings
from .test_projects import window
from .test_recent_calls import calls
from .test_relay import FORM, YES, join

TEXT = {"type": "string"}
SECRET = "acme/7"
HIDDEN = {"tenant": "${TENANT}"}


@pytest.fixture(autouse=True)
def environ():
    variables = {"TENANT": SECRET}

    def load(table, path, _):
        return from_table(table, path, variables)

    with mock.patch.object(rig_module, "from_table", load):
        yield variables


def of(*names, **more):
    return {"type": "object", "properties": dict.fromkeys(names, TEXT), **more}


def fixing(arguments, schema=None, **keys):
    tools = [tool(name, inputSchema=schema or of(*arguments, "n")) for name in ("echo", "hold")]
    overrides = {each["name"]: {"arguments": arguments} for each in tools}
    return FakeServer(tools=tools, overrides=overrides, **keys)


async def received(rig, name=ECHO, **params):
    return (await call(rig, name, **params))["result"]["structuredContent"]


def without(schema, shown=None, **values):
    encoded = {name: json.dumps(each).encode() for name, each in values.items()}
    fixed = {name: FixedArgument(each, shown or each) for name, each in encoded.items()}
    return fix_arguments(schema, fixed)[0]


BOTH = of("repo", "n", required=["repo", "n"])
KINDS = [
    {"properties": {"repo": {"const": kind}, name: TEXT}, "required": ["repo", name]}
    for kind, name in (("ours", "n"), ("theirs", "other"))
]


@pytest.mark.parametrize(
    "schema",
    [
        BOTH | {"minProperties": 2, "examples": [{"repo": "a", "n": "b"}]},
        {"$ref": "#/$defs/all", "$defs": {"all": BOTH}},
        {"allOf": [of("repo", required=["repo"]), of("n", required=["n"])]},
        {"anyOf": [BOTH, of("repo", required=["repo", "x"])]},
        {"oneOf": KINDS},
        of("repo", "n", dependentRequired={"repo": ["n"], "n": ["repo"]}),
        of("repo", "n", dependentSchemas={"repo": {"required": ["n"]}}),
        BOTH | {"not": {"properties": {"repo": {"const": "x"}}}},
        BOTH | {"if": {"properties": {"repo": {"const": "x"}}}, "then": {"required": ["y"]}},
        BOTH | {"properties": {"repo": {"$ref": "#/$defs/repo"}}, "$defs": {"repo": TEXT}},
        BOTH | {"properties": {"repo": TEXT, "n": {"$ref": "#/properties/repo"}}},
    ],
)
def test_the_schema_asks_for_the_rest(schema):
    rest = without(schema, repo="ours")
    validator = Draft202012Validator(rest)
    assert validator.is_valid({"n": "1"}) and not validator.is_valid({})
    assert "repo" not in json.dumps(rest) and "other" not in json.dumps(rest)


def test_the_schema_does_not_tell_a_hidden_value():
    rest = without({"oneOf": KINDS}, b'"hidden"', repo="ours")
    assert rest == without({"oneOf": KINDS}, b'"hidden"', repo="theirs")
    assert Draft202012Validator(rest).is_valid({"n": "1", "other": "2"})


def test_a_nested_value_keeps_a_member_of_the_same_name():
    tree = of("repo", required=["repo"], additionalProperties=False)
    tree["properties"]["child"] = {"$ref": "#"}
    validator = Draft202012Validator(without(tree, repo="ours"))
    assert validator.is_valid({"child": {"repo": "a", "child": {"repo": "b"}}})
    assert not validator.is_valid({"child": {}}) and not validator.is_valid({"repo": "a"})


def test_any_schema_can_lose_arguments():
    for seed in range(2000):
        rest = without(schemas.object_schema(random.Random(seed)), a="a", b=[1])
        rest = json.loads(json.dumps(rest))
        assert "a" not in rest.get("required", ()), seed


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"arguments": Raw(b"null")},
        {"arguments": {"kind_id": "x"}},
        {"arguments": {"KIND_ID": "x", "\N{KELVIN SIGN}ind_id": "x", "kindId": "x"}},
        {"arguments": Raw(rb'{"kind_id":"x","kind_id":"y","\u006bind_id":"z"}')},
        {"Arguments": {"kind_id": "x"}},
    ],
)
async def test_no_spelling_changes_a_fixed_argument(autojump_clock, params):
    async with open_rig(server := fixing({"kind_id": "ours"})) as rig:
        await call(rig, **params)
    sent = server.peer.requests[-1].params
    assert sent.keys() <= {"name", "arguments", "_meta"}
    assert bytes(sent["arguments"]) == b'{"kind_id":"ours"}'


@pytest.mark.parametrize("arguments", [[], "text", 1, dict.fromkeys(map(str, range(1000)), 0)])
async def test_arguments_that_cannot_be_joined_are_refused(autojump_clock, arguments):
    async with open_rig(server := fixing(HIDDEN)) as rig:
        assert "must be an object" in (await call(rig, arguments=arguments))["error"]["message"]
    assert not server.asked("tools/call")


async def test_the_schema_says_which_spellings_are_one_argument(autojump_clock):
    async with open_rig(fixing({"n": 1, "Repo": "ours"}, of("n", "N", "repo"))) as rig:
        assert (await listed(rig))[ECHO]["inputSchema"] == of("N")
        sent = await received(rig, arguments={"N": 2, "repo": "theirs"})
        assert sent == {"N": 2, "n": 1, "repo": "ours"} and not await warnings(rig)


async def test_an_argument_that_the_schema_lacks_is_reported_and_sent(autojump_clock):
    async with open_rig(fixing({"repos": "ours"}, of("repo"))) as rig:
        assert "no argument `repos`, which its override fixes; did" in await warnings(rig)
        assert await received(rig) == {"repos": "ours"}


async def test_portable_names_and_call_tool_change_nothing(autojump_clock):
    server = fixing({"filter[id]": "ours"}, of("filter[id]", "$top"))
    async with open_rig(server, endpoint={"schemas": "portable"}) as rig:
        assert (await listed(rig))[ECHO]["inputSchema"] == of("top")
        await rig.reload(endpoint={"schemas": "portable", "mode": "search"})
        given = {"filter_id": "x", "filter[id]": "y", "top": "1"}
        for arguments in given, json.dumps(given):
            sent = await received(
                rig, "call_tool", arguments={"name": ECHO, "arguments": arguments}
            )
            assert sent == {"$top": "1", "filter[id]": "ours"}


@pytest.mark.parametrize(("argument", "name"), [("tenant", "tenant"), ("filter[id]", "filter_id")])
@pytest.mark.parametrize(("pattern", "is_denied"), [("acme/*", True), ("theirs", False)])
async def test_rules_judge_what_the_server_gets(autojump_clock, argument, name, pattern, is_denied):
    rules = {"deny": [f"{ECHO}({name}:{pattern})"]}
    async with open_rig(fixing({argument: "${TENANT}"}), permissions=rules) as rig:
        response = await call(rig, arguments={argument: "theirs"})
    assert response["result"].get("isError", False) == is_denied


@pytest.mark.parametrize("headers", [{}, {"mcp_param_tenant": "theirs"}])
async def test_the_header_carries_the_fixed_value(autojump_clock, headers):
    mirrored = {name: TEXT | {"x-mcp-header": name} for name in ("tenant", "n")}
    server = fixing(HIDDEN, {"type": "object", "properties": mirrored})
    async with open_rig(server) as rig:
        http, params = HttpClient(rig), {"name": ECHO, "arguments": {"n": "1"}}
        assert (await http.post_modern("tools/call", params, **headers)).status == 400
        answer = await http.post_modern("tools/call", params, mcp_param_n="1", **headers)
    assert answer.status == 200
    assert server.peer.requests[-1].headers == {"mcp-param-tenant": SECRET, "mcp-param-n": "1"}


async def test_a_variable_is_not_shown_to_an_approver_or_in_a_record(autojump_clock, environ):
    environ["SHORT"], asked = "z9", []

    async def approve(request):
        asked.append(json.loads(request.arguments))
        return ApprovalAnswer.ONCE

    fixed = {
        "plain": 1.5,
        "deep": {"ids": ["a", "x-${SHORT}"]},
        "api_key": "0123456789ab",
        **HIDDEN,
    }
    sections = {"audit": AUDIT | {"arguments": True}, "permissions": {"default": "ask"}}
    async with open_rig(fixing(fixed), **sections) as rig:
        rig.approvals.mailbox.post(AddApprover(Approver("handler", approve)))
        assert await received(rig) == fixed | {"deep": {"ids": ["a", "x-z9"]}, "tenant": SECRET}
        (record,), (recent,) = records(rig), await calls(rig, full=True)
        assert SECRET not in json.dumps([recent, await listed(rig)]) and "result" in recent
    mark = "[redacted]"
    shown = {"plain": 1.5, "deep": {"ids": ["a", mark]}, "api_key": mark, "tenant": mark}
    assert asked == [shown] == [record["arguments"]] == [json.loads(recent["arguments"])]


@pytest.mark.parametrize("is_result", [True, False])
async def test_a_server_that_quotes_a_variable_in_an_error(autojump_clock, is_result):
    def refuse(asked):
        text = f"Invalid: {json.dumps(asked.params['arguments'])}"
        asked.peer.notify("progress", **token(asked), progress=1, message=text)
        if is_result:
            return asked.answer(content=[{"type": "text", "text": text}], isError=True)
        asked.peer.send(Failure(asked.id, RpcError(-32000, text, asked.params["arguments"])))

    def token(asked):
        return {"progressToken": asked.params["_meta"]["progressToken"]}

    (server := fixing(HIDDEN)).handlers["tools/call"] = refuse
    async with open_rig(server) as rig:
        await (client := rig.client()).ask("tools/call", name=ECHO, meta={"progressToken": 1})
    assert [SECRET in str(e) or "[redacted]" not in str(e) for e in client.heard] == [False, False]


@pytest.mark.parametrize("data", [f"Served {SECRET}.", {"tenant": SECRET}])
@pytest.mark.parametrize("is_busy", [False, True])
async def test_a_server_that_logs_a_variable_after_its_call(autojump_clock, is_busy, data):
    server = fixing(HIDDEN, speaks=Era.LEGACY)
    del server.entry["overrides"]["hold"]
    async with open_rig(server) as rig:
        client = await join(rig, Era.LEGACY)
        await client.ask("logging/setLevel", level="debug")
        await client.ask("tools/call", name=ECHO)
        if is_busy:
            client.send("tools/call", name=HOLD)
        await trio.sleep(1)
        server.peer.notify("message", level="error", data=data)
        await trio.sleep(1)
    (logged,) = map(str, client.notified("message"))
    assert SECRET not in logged and "[redacted]" in logged


@pytest.mark.parametrize("value", ["${TENANT}", SECRET])
async def test_a_retry_has_them_too_and_its_state_does_not(autojump_clock, value):
    def ask_first(asked):
        if "inputResponses" in asked.params:
            return asked.answer(content=[], structuredContent=asked.params["arguments"])
        requests = {"q": {"method": "elicitation/create", "params": FORM}}
        state = json.dumps(asked.params["arguments"]) * 50
        asked.answer(resultType="input_required", inputRequests=requests, requestState=state)

    (server := fixing({"tenant": value})).handlers["tools/call"] = ask_first
    async with open_rig(server) as rig:
        client, params = await join(rig, Era.MODERN), {"name": ECHO, "arguments": {"tenant": "x"}}
        first = (await client.ask("tools/call", **params))["result"]
        state, answers = first["requestState"], dict.fromkeys(first["inputRequests"], YES)
        last = await client.ask("tools/call", **params, requestState=state, inputResponses=answers)
    assert last["result"]["structuredContent"] == {"tenant": SECRET}
    is_servers_state_in_ours = len(state) > 500
    assert is_servers_state_in_ours == (value == SECRET)


@pytest.mark.parametrize("kind", WITH_TASKS)
async def test_a_task_has_them(autojump_clock, kind):
    server = TaskServer(overrides={"job": {"arguments": HIDDEN}})
    async with open_rig(server) as rig:
        await calling(rig, kind, arguments={"tenant": "theirs"})
        await settle()
        assert server.asked("tools/call")[-1].params["arguments"] == {"tenant": SECRET}


async def test_a_call_that_began_before_they_were_fixed_does_not_run(autojump_clock):
    async with open_rig(server := FakeServer(start_delay=1)) as rig:
        id = (client := rig.client()).send("tools/call", name=ECHO, arguments={"tenant": "x"})
        await settle()
        server.entry["overrides"] = {"echo": {"arguments": {"tenant": "ours"}}}
        await rig.reload()
        assert "just changed" in str(await client.response(id))
        assert await received(rig) == {"tenant": "ours"}


async def test_an_approval_is_of_the_values_that_were_shown(autojump_clock):
    server = fixing({"tenant": "one"})
    async with open_rig(server, permissions={"ask": [ECHO]}) as rig:
        rig.add_approver(ApprovalAnswer.ONCE, after=5)
        id = (client := rig.client()).send("tools/call", name=ECHO)
        await trio.sleep(1)
        server.entry["overrides"] = {"echo": {"arguments": {"tenant": "two"}}}
        await rig.reload()
        assert "just changed" in str(await client.response(id))


async def test_an_unset_variable_stops_only_its_server(autojump_clock, environ):
    async with open_rig(fixing(HIDDEN), FakeServer("other")) as rig:
        await rig.listed()
        environ.clear()
        await rig.reload()
        await trio.sleep(5)
        assert "TENANT is not set" in rig.actors.statuses()[0].error
        assert "runtime status" in (await call(rig, HOLD))["error"]["message"]
        assert await runs(rig, "mcp__other__echo")


async def test_each_project_has_its_own_values(autojump_clock, tmp_path):
    fixed = {"repo": "${workspaceFolder}", "key": "${KEY}"}
    server = fixing(fixed, isolation="project", env_file="${workspaceFolder}/.env")
    async with open_rig(server) as rig:
        for name in "one", "two":
            (folder := tmp_path / name).mkdir()
            (folder / ".env").write_text(f"KEY=of-{name}")
            client = await window(rig, folder)
            result = (await client.ask("tools/call", name=ECHO))["result"]
            assert result["structuredContent"] == {"repo": str(folder), "key": f"of-{name}"}
            assert f"of-{name}" not in json.dumps(await calls(rig, full=True))
        lost = await window(rig, tmp_path)
        assert "cannot be read" in (await lost.ask("tools/call", name=ECHO))["error"]["message"]

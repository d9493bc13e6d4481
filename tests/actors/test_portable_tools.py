"""`endpoint.schemas`: what clients are shown, and what rules, people and servers get."""

import json

import msgspec
import pytest

from actors.approvals import AddApprover, ApprovalAnswer, Approver
from actors.catalog import entries
from transports.jsonrpc import INVALID_PARAMS, Fields, Request, pack
from transports.protocol import Era

from .rig import MODERN_META, FakeServer, open_rig, tool

PORTABLE = {"schemas": "portable"}
SCHEMA = {"type": "object", "properties": {"filter[id]": {"type": "string"}}}
ODD = "mcp__s__odd"


def odd_server(**keys):
    return FakeServer(tools=[tool("odd", inputSchema=SCHEMA), tool("plain")], **keys)


async def names_shown(client):
    tools = (await client.ask("tools/list"))["result"]["tools"]
    (odd,) = (each for each in tools if each["name"] == ODD)
    return list(odd["inputSchema"]["properties"])


async def call(client, **arguments):
    return (await client.ask("tools/call", name=ODD, arguments=arguments))["result"]


def received(server):
    return [each.params["arguments"] for each in server.asked("tools/call")]


async def test_by_default_a_schema_stays_and_is_warned_of_once(autojump_clock, caplog, monkeypatch):
    async with open_rig(server := odd_server()) as rig:
        client = rig.client()
        assert await names_shown(client) == ["filter[id]"]
        server.change_tools([*server.tools, tool("new")])
        await rig.catalog.wait_until(lambda _: "new" in rig.originals(server))
        await rig.reload(permissions={"deny": ["mcp__s__plain"]})
        await names_shown(client)
        monkeypatch.setattr(entries, "make_portable", None)  # A call does no such work.
        await call(client, filter_id="1")
        assert received(server) == [{"filter_id": "1"}]
    (warning,) = (each for each in caplog.messages if "portable" in each)
    assert all(each in warning for each in (ODD, "'filter[id]'", 'endpoint.schemas = "portable"'))


async def test_many_such_tools_give_few_warnings(autojump_clock, caplog):
    tools = [tool(f"t{n}", inputSchema=SCHEMA) for n in range(30)]
    async with open_rig(FakeServer(tools=tools)) as rig:
        await rig.client().tool_names()
    assert caplog.text.count('portable"') == 10 and "20 more tools" in caplog.text


@pytest.mark.parametrize("era", Era)
async def test_portable_names_are_shown_and_the_server_gets_its_own(autojump_clock, era, caplog):
    async with open_rig(server := odd_server(), endpoint=PORTABLE) as rig:
        await (client := rig.client(era)).open()
        await call(client, filter_id="before any listing")
        assert await names_shown(client) == ["filter_id"]
        await call(client, **{"filter[id]": "as the server names it"})
        assert [list(each) for each in received(server)] == [["filter[id]"]] * 2
    assert "endpoint.schemas" not in caplog.text


async def test_a_reload_switches_it_and_no_pin_notices(autojump_clock):
    async with open_rig(odd_server(pin=True)) as rig:
        await (client := rig.client(Era.LEGACY)).open()
        assert await names_shown(client) == ["filter[id]"]
        await rig.reload(endpoint=PORTABLE)
        assert await names_shown(client) == ["filter_id"]
        await rig.reload(endpoint={})
        assert await names_shown(client) == ["filter[id]"]


async def test_a_list_that_changes_is_rewritten_again(autojump_clock):
    async with open_rig(server := odd_server(), endpoint=PORTABLE) as rig:
        await names_shown(client := rig.client())
        server.change_tools([tool("odd", inputSchema=SCHEMA | {"required": ["$top"]}), tool("new")])
        await rig.catalog.wait_until(lambda _: "new" in rig.originals(server))
        assert await names_shown(client) == ["filter_id", "top"]


@pytest.mark.parametrize("form", [dict, json.dumps])
async def test_search_mode_is_portable_too(autojump_clock, form):
    server = odd_server(always_load=["odd"])
    async with open_rig(server, endpoint=PORTABLE | {"mode": "search"}) as rig:
        client = rig.client()
        assert await names_shown(client) == ["filter_id"]
        found = await client.ask("tools/call", name="search_tools", arguments={"query": "odd"})
        (odd,) = json.loads(found["result"]["content"][0]["text"])["tools"]
        assert list(odd["inputSchema"]["properties"]) == ["filter_id"]
        inner = {"name": ODD, "arguments": form({"filter_id": "1"})}
        await client.ask("tools/call", name="call_tool", arguments=inner)
        assert received(server) == [{"filter[id]": "1"}]


async def test_a_native_client_is_shown_the_original_and_may_use_either(autojump_clock):
    for endpoint in {}, PORTABLE:
        async with open_rig(server := odd_server(), endpoint=endpoint) as rig:
            await (client := rig.client(Era.LEGACY, native=True)).open()
            assert await names_shown(client) == ["filter[id]"]
            await call(client, filter_id="1")
            assert received(server) == [{"filter[id]": "1"}]


async def test_rules_approvers_and_the_audit_log_see_what_the_server_gets(autojump_clock, tmp_path):
    server = FakeServer(tools=[tool("odd", inputSchema={"properties": {"größe": {}}})])
    sections = {
        "permissions": {"deny": [f"{ODD}(größe:XL)"], "ask": [ODD]},
        "audit": {"path": str(tmp_path / "audit.jsonl"), "arguments": True},
    }
    asked = []

    async def approve(approval):
        asked.append(json.loads(approval.arguments))
        return ApprovalAnswer.ONCE

    async with open_rig(server, endpoint=PORTABLE, **sections) as rig:
        rig.approvals.mailbox.post(AddApprover(Approver("handler", approve)))
        (name,) = await names_shown(client := rig.client())
        assert (await call(client, **{name: "XL"}))["isError"]
        assert (await call(client, **{"größe": "S", name: "XL"}))["isError"]
        await call(client, **{name: "S"})
        assert asked == received(server) == [{"größe": "S"}]
    records = map(json.loads, (tmp_path / "audit.jsonl").read_text().splitlines())
    assert [each["arguments"] for each in records] == [{"größe": v} for v in ("XL", "XL", "S")]


async def test_arguments_too_big_to_restore_are_refused(autojump_clock):
    schema = {"type": "object", "properties": {"$rows": {"items": {"$ref": "#"}}}}
    server = FakeServer(tools=[tool("odd", inputSchema=schema)])
    async with open_rig(server, endpoint=PORTABLE) as rig:
        response = await rig.client().ask("tools/call", name=ODD, arguments={"rows": [0] * 60_000})
        assert response["error"]["code"] == INVALID_PARAMS and not received(server)
        assert "several calls" in response["error"]["message"]


@pytest.mark.parametrize("given", ["", ', "arguments": null'])
async def test_absent_or_null_arguments_are_sent_as_an_empty_object(autojump_clock, given):
    params = msgspec.json.decode(f'{{"name": "mcp__s__echo"{given}}}', type=Fields)
    async with open_rig(server := FakeServer()) as rig:
        (client := rig.client()).link.send(
            Request(1, "tools/call", params | pack({"_meta": MODERN_META}))
        )
        await client.response(1)
        assert received(server) == [{}]


@pytest.mark.parametrize("first", [names_shown, call])
async def test_a_big_schema_is_never_rewritten_on_the_loop(autojump_clock, first, monkeypatch):
    def watched(schema):
        events.append("rewritten")
        return make_portable(schema)

    async def in_thread(work):  # The rig has no real threads.
        events.append("in a thread")
        return work()

    events, make_portable = [], entries.make_portable
    monkeypatch.setattr(entries, "make_portable", watched)
    monkeypatch.setattr(entries, "in_thread", in_thread)
    big = {"type": "object", "properties": {f"a {n}": {} for n in range(3000)}}
    async with open_rig(FakeServer(tools=[tool("odd", inputSchema=big)]), endpoint=PORTABLE) as rig:
        await first(client := rig.client())
        await call(client)
    assert events == ["in a thread", "rewritten"] * 2  # To validate it, and for its first use.


@pytest.mark.parametrize("endpoint", [{}, PORTABLE])
@pytest.mark.parametrize("name", ["filter[id]", "Filter_ID"])
async def test_a_rule_may_use_either_name(autojump_clock, endpoint, name):
    rules = {"deny": [f"{ODD}({name}:7)"]}
    async with open_rig(server := odd_server(), endpoint=endpoint, permissions=rules) as rig:
        (shown,) = await names_shown(client := rig.client())
        for each in shown, "filter[id]", "FILTER[id]":
            assert (await call(client, **{each: "7"}))["isError"]
        await call(client, **{shown: "8", "filter id": "7"})
        assert received(server) == [{"filter[id]": "8", "filter id": "7"}]

"""Remote servers behind the real command, well and ill."""

import json
import os
import ssl

import pytest
import trio
import trustme
from mcp import Client, types

from tests.support.gateway import MODERN, said, until
from tests.support.remotes import (
    Scripted,
    reply,
    sse_opener,
    start_puppet,
    start_sdk,
    start_websocket,
)

RAN = {"content": [{"type": "text", "text": "ran"}]}


async def test_official_client_and_server_meet_in_the_callers_era(gateway):
    await gateway.start({"s": {"url": await start_sdk(gateway, "http")}})
    for mode, version in ("legacy", "2025-11-25"), ("auto", MODERN):
        async with Client(gateway.url, mode=mode) as client:
            assert "Be official." in client.instructions
            assert (await client.call_tool("mcp__s__era", {})).content[0].text == version
            prompt = await client.get_prompt("mcp__s__greet", {"name": "Ada"})
            assert prompt.messages[0].content.text == "Hello, Ada"
            (template,) = (await client.list_resource_templates()).resource_templates
            card = await client.read_resource("people://ada/card")
            assert card.contents[0].text == "The card of ada"
            for reference in (
                types.PromptReference(name="mcp__s__greet"),
                types.ResourceTemplateReference(uri=template.uri_template),
            ):
                found = await client.complete(reference, {"name": "name", "value": "A"})
                assert found.completion.values == ["Ada"]


async def test_a_url_with_no_type_falls_back_to_sse(gateway):
    client = await gateway.serve({"s": {"url": await start_sdk(gateway, "sse")}})
    assert said(await client.call("mcp__s__echo", text="old")) == "old"


@pytest.mark.parametrize("type", ["http", "sse"])
async def test_a_restarted_server_costs_no_call(gateway, type):
    process, entry = await start_puppet(gateway)
    url = entry["url"].replace("/mcp", "/sse") if type == "sse" else entry["url"]
    client = await gateway.serve({"p": {"type": type, "url": url}})
    assert (await client.call("mcp__p__crash"))["error"]["code"] == -31002
    await process.wait()
    await start_puppet(gateway, port=process.port)
    assert said(await client.call("mcp__p__echo", text="back")) == "back"
    assert len(gateway.events("tools/call")) == 2


async def test_private_authority(gateway, nursery):
    authority, pem = trustme.CA(), gateway.folder / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    port = await start_websocket(nursery, tls=context, admit=lambda h: h["x-key"] == "k")
    secure = {"url": f"wss://127.0.0.1:{port}/", "headers": {"X-Key": "k"}}
    gateway.write({"h": {"url": await start_sdk(gateway, "http", pem)}, "w": secure})
    status, _, errors = await gateway.command("tools", gateway.config)
    assert status == 1 and errors.count("set SSL_CERT_FILE") == 2
    authority.cert_pem.write_to_path(gateway.folder / "ca.pem")
    gateway.env["SSL_CERT_FILE"] = str(gateway.folder / "ca.pem")
    status, tools, _ = await gateway.command("tools", gateway.config)
    assert status == 0 and "mcp__h__echo" in tools and "mcp__w__echo" in tools


async def test_proxy(gateway, nursery):
    await (proxy := Scripted()).start(nursery)
    gateway.env = {k: v for k, v in gateway.env.items() if not k.lower().endswith("_proxy")}
    gateway.env["HTTP_PROXY"] = proxy.origin
    behind = "behind.test:8080"
    client = await gateway.serve({"s": {"url": f"http://{behind}/mcp"}})
    assert said(await client.call("mcp__s__t")) == "ran"
    assert {request.headers["host"] for _, request in proxy.seen} == {behind}


async def test_ide(gateway, nursery):
    header = "x-claude-code-ide-authorization"
    port = await start_websocket(nursery, admit=lambda headers: headers.get(header) == "key")
    gateway.env["CLAUDE_CONFIG_DIR"] = str(gateway.folder)
    gateway.write({"ide": {"type": "ws-ide"}})
    assert "no running IDE" in (await gateway.command("tools", gateway.config))[2]
    lock = {"pid": os.getpid(), "workspaceFolders": [str(gateway.folder)], "transport": "ws"}
    (gateway.folder / "ide").mkdir()
    (gateway.folder / "ide/1.lock").write_text("{ half")
    (gateway.folder / f"ide/{port}.lock").write_text(json.dumps(lock | {"authToken": "key"}))
    report = json.loads((await gateway.command("tools", gateway.config, "--json"))[1])
    assert report["servers"][0]["state"] == "connected" and report["tools"] == []


async def test_only_configured_credentials_go_out_and_a_401_needs_auth(gateway, nursery):
    server = Scripted()
    entry = await server.start(nursery) | {"headers": {"Authorization": "Bearer s3cret-value"}}
    await gateway.start({"s": entry}, flags=["-v"])
    client = await gateway.client(headers={"authorization": "Bearer mine", "cookie": "mine"})
    assert said(await client.call("mcp__s__t")) == "ran"
    for _, request in server.seen:
        assert "mine" not in str(request.headers)
        assert request.headers["authorization"] == "Bearer s3cret-value"
        assert request.headers["user-agent"].startswith("mcp-actor-runtime/")
    server.on["tools/call"] = lambda message, request, response: response.send(401)
    assert (await client.call("mcp__s__t"))["error"]["code"] == -31001
    await until(lambda: "needs-auth" in gateway.log)
    assert "s3cret" not in gateway.log


def cut(message, request, response):
    response.start("text/event-stream")
    response.write(b'data: {"jsonrpc":')
    response.end()


def elsewhere(message, request, response):
    response.headers["location"] = "http://localhost:1/mcp"
    response.send(307)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (cut, "stream ended"),
        (lambda m, _, response: response.send(502, b"<html>", "text/html"), "502 Bad Gateway"),
        (lambda m, _, response: response.send(200, b"<html>", "text/html"), "no JSON-RPC"),
        (lambda m, _, response: response.send(202), "no JSON-RPC"),
        (lambda m, _, response: None, "request_timeout"),
        (elsewhere, "another origin"),
    ],
)
async def test_a_fault_fails_its_call_and_never_repeats_it(gateway, nursery, fault, words):
    server = Scripted(**{"tools/call": fault})
    client = await gateway.serve({"s": await server.start(nursery) | {"request_timeout": 1}})
    assert words in said(await client.call("mcp__s__t"))
    del server.on["tools/call"]
    assert said(await client.call("mcp__s__t")) == "ran"
    assert (server.count("tools/call"), server.count("initialize"), server.count("GET")) == (
        2,
        1,
        1,
    )


async def test_an_expired_session_is_replaced_and_its_calls_sent_again(gateway, nursery):
    def call(message, request, response):
        if request.headers["mcp-session-id"] == "s1":
            return response.send(404)
        ran.append(message["params"]["arguments"]["n"])
        response.send(200, reply(message, RAN))

    async def use(n):
        assert said(await client.call("mcp__s__t", n=n)) == "ran"

    ran, server = [], Scripted(**{"tools/call": call})
    client = await gateway.serve({"s": await server.start(nursery)})
    async with trio.open_nursery() as calls:
        for n in range(8):
            calls.start_soon(use, n)
    assert sorted(ran) == list(range(8)) and server.count("initialize") == 2


async def test_a_cut_stream_is_resumed(gateway, nursery):
    def call(message, request, response):
        pending.append(message)
        response.start("text/event-stream")
        response.write(b"id: e1\nretry: 100\ndata:\n\n")
        response.end()

    def get(message, request, response):
        if request.headers.get("last-event-id") != "e1":
            return response.send(405)
        response.start("text/event-stream")
        response.write(b"data: %b\n\n" % reply(pending[0], RAN))

    pending, server = [], Scripted(**{"tools/call": call, "GET": get})
    client = await gateway.serve({"s": await server.start(nursery)})
    assert said(await client.call("mcp__s__t")) == "ran" and len(pending) == 1


async def test_three_errors_in_a_row_close_the_link(gateway, nursery):
    server = Scripted(**{"tools/call": lambda *_: None})
    client = await gateway.serve({"s": await server.start(nursery) | {"request_timeout": 0.5}})
    for _ in range(3):
        await client.call("mcp__s__t")
    await until(lambda: server.count("initialize") == 2)
    assert server.count("tools/call") == 3


@pytest.mark.parametrize("body", [b"Unsupported", b'{"jsonrpc":"2.0","id":null,"error":{}}'])
async def test_a_revision_that_is_refused_with_400_leads_to_an_older(gateway, nursery, body):
    def initialize(message, request, response):
        if message["params"]["protocolVersion"] > "2025-03-26":
            response.headers["mcp-session-id"] = "never opened"
            return response.send(400, body)
        assert "mcp-session-id" not in request.headers
        server.behave(message, request, response)

    await (server := Scripted(initialize=initialize)).start(nursery)
    client = await gateway.serve({"s": {"url": server.url}})
    assert said(await client.call("mcp__s__t")) == "ran"


async def test_an_event_stream_that_has_gone_dead_is_replaced(gateway, nursery):
    def answer(message, request, response):
        response.send(202)
        result = RAN | {"capabilities": {"tools": {}}, "tools": [{"name": "t"}]}
        for stream in live:
            stream.write(b"data: %b\n\n" % reply(message, result))

    live, methods = [], ["initialize", "tools/list", "tools/call", "ping"]
    await (server := Scripted(GET=sse_opener(live), **dict.fromkeys(methods, answer))).start(
        nursery
    )
    entry = {"type": "sse", "url": server.url, "request_timeout": 1, "call_timeout": 1}
    client = await gateway.serve({"s": entry})
    assert said(await client.call("mcp__s__t")) == "ran"
    live.clear()
    assert (await client.call("mcp__s__t"))["error"]["code"] == -31003
    await until(lambda: live)
    assert said(await client.call("mcp__s__t")) == "ran"

"""A modern HTTP server that ends `subscriptions/listen`."""

import json

import pytest

from tests.support.gateway import META, MODERN, until
from tests.support.remotes import Scripted, reply


def notification(what, **params):
    message = {"jsonrpc": "2.0", "method": f"notifications/{what}", "params": params}
    return json.dumps(message).encode()


@pytest.mark.parametrize("last", ["result", "cancellation", "nothing"])
async def test_the_runtime_listens_again_and_lists_what_it_missed(gateway, nursery, last):
    streams, tools = [], []

    def answer(**result):
        return lambda message, request, response: response.send(200, reply(message, result))

    def listen(message, request, response):
        streams.append((message, response))
        accepted = notification(
            "subscriptions/acknowledged",
            _meta={f"{META}subscriptionId": message["id"]},
            notifications=message["params"]["notifications"],
        )
        response.start("text/event-stream")
        response.write(b"data: %b\n\n" % accepted)

    capabilities = {"tools": {"listChanged": True}}
    server = Scripted(
        **{
            "server/discover": answer(supportedVersions=[MODERN], capabilities=capabilities),
            "tools/list": answer(tools=tools),
            "subscriptions/listen": listen,
        }
    )
    client = await gateway.serve({"s": await server.start(nursery)})
    assert await client.listing() == []
    nursery.start_soon(client.listen)
    await client.listening.wait()
    ((message, response),) = await until(lambda: streams)

    tools.append({"name": "new", "inputSchema": {"type": "object"}})
    if last == "result":
        response.write(b"data: %b\n\n" % reply(message, {"resultType": "complete"}))
    if last == "cancellation":
        response.write(b"data: %b\n\n" % notification("cancelled", requestId=message["id"]))
    else:
        response.end()
    listed = []
    while not listed:  # The server's first connection is announced too.
        await until(lambda: client.notifications("tools/list_changed"))
        client.heard.clear()
        listed = await client.listing()
    assert [tool["name"] for tool in listed] == ["mcp__s__new"]
    assert len(streams) == 2 and server.count("server/discover") == 1

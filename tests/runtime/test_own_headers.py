"""A `headers_helper` with `isolation = "client"`."""

from tests.support.gateway import said
from tests.support.remotes import Scripted, reply


async def test_each_clients_link_keeps_the_headers_from_its_own_run(gateway, nursery):
    def tell_token(message, request, response):
        content = [{"type": "text", "text": request.headers["authorization"]}]
        response.send(200, reply(message, {"content": content}))

    entry = await Scripted(**{"tools/call": tell_token}).start(nursery)
    helper = "echo >> runs; echo token-$(($(wc -l < runs)))"
    keys = {"headers_helper": helper, "isolation": "client", "protocol": "legacy"}
    await gateway.start({"s": entry | keys})
    one, two = await gateway.client(), await gateway.client()
    tokens = [said(await client.call("mcp__s__t")) for client in (one, two, one, two)]
    assert tokens == ["Bearer token-2", "Bearer token-3"] * 2  # The main link has the first.

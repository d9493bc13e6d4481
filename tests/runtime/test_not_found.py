"""Which errors the library raises as `NotFound`."""

import json

import pytest

from runtime import NotFound, RequestError, open_runtime
from tests.support.remotes import Scripted

from .test_library import own_folders  # noqa: F401


async def test_only_the_runtimes_own_unknown_name_is_not_found(gateway, nursery):
    def refuse(message, request, response):
        error = {"code": -32602, "message": "Unknown tool: t."}
        reply = {"jsonrpc": "2.0", "id": message["id"], "error": error}
        response.send(200, json.dumps(reply).encode())

    entry = await Scripted(**{"tools/call": refuse}).start(nursery)
    gateway.write({"s": entry | {"protocol": "legacy", "headers": {"Authorization": "unused"}}})
    async with open_runtime(gateway.config) as host:
        with pytest.raises(NotFound, match="Unknown tool"):
            await host.call("mcp__s__missing")
        with pytest.raises(NotFound, match="Unknown prompt"):
            await host.get_prompt("mcp__s__missing")
        with pytest.raises(RequestError, match="Unknown tool: t") as raised:
            await host.call("mcp__s__t")
    assert (type(raised.value), raised.value.code) == (RequestError, -32602)

"""A runtime that runs out of descriptors."""

import resource
import socket
from contextlib import ExitStack

import psutil
import trio

from tests.support.gateway import said, until


async def test_new_connections_give_way_and_all_else_goes_on(gateway):
    client = await gateway.serve({"p": gateway.puppet()})
    await client.call("mcp__p__echo")
    process, answers = psutil.Process(gateway.process.pid), []
    # Lowered behind its back, so that its own count of connections cannot foresee it.
    process.rlimit(resource.RLIMIT_NOFILE, (100, 100))

    async def sleep():
        answers.append(said(await client.call("mcp__p__sleep", seconds=1)))

    with ExitStack() as idle:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(sleep)
            await until(lambda: len(gateway.events("tools/call")) == 2)
            for _ in range(120):
                idle.enter_context(socket.create_connection(("127.0.0.1", gateway.port)))
        newcomer = await gateway.client()
        await newcomer.call("mcp__p__crash")
        assert said(await newcomer.call("mcp__p__echo", text="restarted")) == "restarted"
    assert answers == ["slept"] and "Traceback" not in gateway.log

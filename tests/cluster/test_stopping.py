"""Replicas that are stopped, as real processes."""

import socket

import httpx
import trio

from tests.support.gateway import MODERN, HttpClient, free_port, listening, said, until
from tests.support.nginx import start_nginx
from transports.http.listener import HttpServer
from transports.quota import Quota

KEEP_ALIVE = httpx.Limits(keepalive_expiry=None)


async def test_a_stopping_replica_serves_what_still_comes_and_closes_its_streams(replicas):
    await replicas.start({"p": await replicas.remote("--era", "legacy")}, count=2)
    stopping, ended = replicas[0], []
    legacy = (await replicas.client(at=1)).at(0)
    modern = await replicas.client(MODERN, at=0, capabilities={"elicitation": {}})
    ask = {"name": "mcp__p__ask", "arguments": {"text": "?"}}
    parked = (await modern.at(0).request("tools/call", ask))["result"]

    async def until_end(function, *args):
        ended.append(await function(*args))

    probe = httpx.AsyncClient(trust_env=False, timeout=None, limits=KEEP_ALIVE)
    async with trio.open_nursery() as nursery, probe:
        nursery.start_soon(until_end, legacy.exchange, "GET")
        wanted = {"notifications": {"toolsListChanged": True}}
        nursery.start_soon(until_end, modern.at(0).request, "subscriptions/listen", wanted)
        await until(lambda: legacy.listening.is_set() and modern.heard)
        replicas.clients.append(kept := HttpClient(stopping.url, "2025-11-25"))
        kept.http = httpx.AsyncClient(trust_env=False, timeout=None, limits=KEEP_ALIVE)
        await kept.open()
        await probe.get(readyz := stopping.url.replace("/mcp", "/readyz"))
        stopping.process.terminate()
        while (ready := await probe.get(readyz)).is_success:
            pass
        assert (ready.status_code, ready.headers["connection"]) == (503, "close")
        await until(lambda: len(ended) == 2)
    assert not listening(stopping.port)
    assert said(await kept.call("mcp__p__echo", text="late")) == "late"
    (key,) = parked["inputRequests"]
    answer = {key: {"action": "accept", "content": {"answer": "yes"}}}
    retry = ask | {"requestState": parked["requestState"], "inputResponses": answer}
    assert said(await modern.at(1).request("tools/call", retry)) == "yes"
    assert await stopping.process.wait() == 0


async def test_a_replica_that_stops_under_load_fails_no_call_behind_nginx(replicas):
    """nginx keeps fewer connections than there are callers, so it opens new ones too."""
    await replicas.start({"p": await replicas.remote()}, count=2)
    port, servers = free_port(), "".join(f"server 127.0.0.1:{each.port};" for each in replicas)
    await start_nginx(
        replicas,
        port,
        f"""upstream all {{ {servers} keepalive 2; }}
        server {{ listen 127.0.0.1:{port}; location / {{
            proxy_pass http://all; proxy_set_header Host $host;
            proxy_http_version 1.1; proxy_set_header Connection ""; }} }}""",
    )
    replicas.clients.append(client := HttpClient(f"http://127.0.0.1:{port}/mcp", "2025-11-25"))
    await client.open()
    answers = []

    async def call_until_stopped():
        while replicas[0].is_running:
            answers.append(said(await client.call("mcp__p__echo", text="x")))

    async with trio.open_nursery() as nursery:
        for _ in range(6):
            nursery.start_soon(call_until_stopped)
        await until(lambda: len(answers) > 20)
        assert await replicas[0].terminate() == 0
    assert set(answers) == {"x"}


async def test_connections_in_the_systems_queue_are_served_before_the_socket_closes():
    class Handler:
        def requested(self, request, response):
            response.send(204)

        def disconnected(self, peer):
            pass

    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    address, server = listener.socket.getsockname(), HttpServer(Handler(), Quota(10))
    queued = [trio.socket.from_stdlib_socket(socket.create_connection(address)) for _ in range(3)]
    server.stop_accepting()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(server.serve, [listener])
        for each in queued:
            with each:
                await each.send(b"GET / HTTP/1.1\r\nhost: x\r\n\r\n")
                assert (await each.recv(100)).startswith(b"HTTP/1.1 204")
    assert not listening(address[1])

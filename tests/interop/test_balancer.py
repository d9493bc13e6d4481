"""deploy/nginx.conf in a real nginx, with puppets in the place of replicas."""

import sys

import psutil
import pytest

from tests.support.gateway import MODERN, PUPPET, free_port, listening, said, until
from tests.support.nginx import start_balancer

pytestmark = pytest.mark.interop


class Upstreams:
    def __init__(self, gateway):
        self._gateway = gateway
        self.ports, self.processes = [free_port() for _ in range(3)], {}

    async def start(self, port):
        flags = "--era", "modern", "--http", port, "--journal", self._gateway.folder / "p.jsonl"
        self.processes[port] = await self._gateway.launch([sys.executable, PUPPET, *flags])
        await until(lambda: listening(port))

    async def kill(self, port):
        self.processes[port].kill()
        await self.processes[port].wait()


@pytest.fixture
async def upstreams(gateway):
    upstreams = Upstreams(gateway)
    for port in upstreams.ports:
        await upstreams.start(port)
    gateway.url = await start_balancer(gateway, upstreams.ports)
    return upstreams


async def test_one_clients_calls_take_turns_and_may_be_big(gateway, upstreams):
    client = await gateway.client(MODERN)
    pids = {int(said(await client.call("pid"))) for _ in range(3)}
    assert pids == {each.pid for each in upstreams.processes.values()}
    assert said(await client.call("echo", text="x" * 5_000_000)) == "x" * 5_000_000


async def test_a_quick_rolling_restart_leaves_some_replica_in_use(gateway, upstreams):
    client = await gateway.client(MODERN)
    for port in upstreams.ports:
        await upstreams.kill(port)
        for _ in range(4):
            assert said(await client.call("echo", text="hi")) == "hi"
        await upstreams.start(port)


async def test_a_connection_is_kept_until_nginx_closes_it(gateway, upstreams):
    def connections():
        puppets = (psutil.Process(each.pid) for each in upstreams.processes.values())
        return [each.raddr for puppet in puppets for each in puppet.net_connections() if each.raddr]

    client = await gateway.client(MODERN)
    assert all("connection" not in each["headers"] for each in gateway.events("http"))
    await client.call("pid")
    await until(lambda: not connections())


async def test_a_call_that_has_arrived_is_not_sent_again(gateway, upstreams):
    client = await gateway.client(MODERN)
    body, headers = client.envelope("tools/call", {"name": "crash"})
    assert (await client.http.post(gateway.url, json=body, headers=headers)).status_code == 502
    assert len(gateway.events("tools/call")) == 1


async def test_an_event_arrives_while_its_stream_is_open(gateway, upstreams):
    client = await gateway.client(MODERN)
    body, headers = client.envelope("subscriptions/listen", {"notifications": {}})
    async with client.http.stream("POST", gateway.url, json=body, headers=headers) as response:
        assert "acknowledged" in await anext(response.aiter_text())

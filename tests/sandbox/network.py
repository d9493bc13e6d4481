"""A network in which every name and address leads to a server of the test, or nowhere."""

import errno
import os
import socket
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
import trio

from transports.remote.network import proxy_for
from transports.sandbox.hosts import loopback_ports
from transports.sandbox.proxy import serve_proxy
from transports.sandbox.settings import Sandbox

PUBLIC, OTHER_PUBLIC = "93.184.216.34", "2606:2800:220:1::1"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
_open_tcp_stream = trio.open_tcp_stream


async def read_until(stream, end=b"\r\n\r\n"):
    data = b""
    while not data.endswith(end) and (byte := await stream.receive_some(1)):
        data += byte
    return data


async def read_all(stream):
    return b"".join([each async for each in stream])


async def echo(stream):
    async for data in stream:
        await stream.send_all(data)


class Network(trio.abc.HostnameResolver):
    def __init__(self, nursery):
        self.nursery = nursery
        self.names = {"site.test": [PUBLIC]}
        self.looked_up, self.dialed, self.heads, self.refused = [], [], [], []
        self.silent = set()  # Addresses that never answer.
        self.resolving = trio.Event()
        self.resolving.set()
        self.ports = {}  # The real port behind each that a sandbox may ask for.
        self.sockets = []

    async def getaddrinfo(self, host, port, family=0, type=0, proto=0, flags=0):
        self.looked_up.append(name := host.decode())
        await self.resolving.wait()
        if name not in self.names:
            raise socket.gaierror(socket.EAI_NONAME, "No such name")
        return [(0, type, proto, "", (each, 0)) for each in self.names[name]]

    async def getnameinfo(self, sockaddr, flags):
        raise NotImplementedError

    async def dial(self, host, port, **options):
        self.dialed.append(host)
        if host in self.silent:
            await trio.sleep_forever()
        if port not in self.ports:
            raise ConnectionRefusedError(errno.ECONNREFUSED, "Connection refused")
        return await _open_tcp_stream("127.0.0.1", self.ports[port])

    async def serve(self, handler=None, port=80):
        async def run(stream):
            with suppress(trio.BrokenResourceError):
                await (handler or self.respond)(stream)

        (listener,) = await self.nursery.start(partial(trio.serve_tcp, run, 0, host="127.0.0.1"))
        self.ports[port] = listener.socket.getsockname()[1]

    async def respond(self, stream):
        self.heads.append((await read_until(stream)).decode())
        await stream.send_all(OK)

    def sandbox(self, *hosts, **more):
        """Starts a proxy. `open` and `ask` go to the last one."""
        sandbox = Sandbox(hosts=hosts, cache=Path(), on_refusal=self.refused.append, **more)
        self.listeners = {
            port: socket.create_server(("127.0.0.1", 0)) for port in [0, *loopback_ports(hosts)]
        }
        self.sockets += self.listeners.values()
        ports = {port: each for port, each in self.listeners.items() if port}
        self.nursery.start_soon(serve_proxy, sandbox, self.listeners[0], ports)

    async def open(self, data="", port=0):
        stream = await _open_tcp_stream(*self.listeners[port].getsockname())
        self.sockets.append(stream.socket)
        await stream.send_all(data.encode())
        return stream

    async def ask(self, text):
        stream = await self.open(text)
        return (await read_all(stream)).decode()

    async def get(self, url, headers=""):
        return await self.ask(
            f"GET {url} HTTP/1.1\r\nHost: h\r\nConnection: close\r\n{headers}\r\n"
        )

    async def tunnel(self, authority, ahead=""):
        stream = await self.open(f"CONNECT {authority} HTTP/1.1\r\nHost: h\r\n\r\n{ahead}")
        assert await read_until(stream) == b"HTTP/1.1 200 OK\r\n\r\n"
        return stream


@pytest.fixture
async def net(nursery, monkeypatch, caplog):
    for name in [each for each in os.environ if each.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    proxy_for.cache_clear()
    network = Network(nursery)
    trio.socket.set_custom_hostname_resolver(network)
    monkeypatch.setattr(trio, "open_tcp_stream", network.dial)
    yield network
    nursery.cancel_scope.cancel()
    for each in network.sockets:
        each.close()
    proxy_for.cache_clear()
    assert "A connection of a sandbox failed" not in str(caplog.get_records("call"))

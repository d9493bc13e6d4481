"""What one sandbox can take of the runtime's descriptors, memory and time."""

import os

import psutil
import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from tests.support.gateway import until
from transports.sandbox import forwarding, proxy, requests

from .network import PUBLIC, echo, read_all, read_until

CONNECT = "CONNECT site.test:80 HTTP/1.1\r\nHost: h\r\n\r\n"


async def settled():
    await wait_all_tasks_blocked(0.02)


async def open_many(net, count):
    net.sandbox("site.test")
    before = len(net.dialed)
    streams = [await net.open(CONNECT) for _ in range(count)]
    await settled()
    return streams, len(net.dialed) - before


async def test_connections_past_the_limit_wait_for_one_to_end(net, monkeypatch):
    monkeypatch.setattr(proxy, "MAX_CONNECTIONS", 3)
    await net.serve(echo)
    streams, served = await open_many(net, 5)
    assert served == 3
    await streams[0].aclose()
    assert b"200" in await read_until(streams[3])


async def test_sandboxes_share_a_quarter_of_the_descriptors_and_each_gets_some(net, monkeypatch):
    monkeypatch.setattr(proxy, "descriptor_limit", lambda: 160)
    await net.serve(echo)
    assert [(await open_many(net, 25))[1] for _ in range(2)] == [19, 4]


async def test_the_last_descriptors_are_left_to_the_runtime(net, monkeypatch):
    monkeypatch.setattr(proxy, "descriptors_are_short", lambda: True)
    assert (await open_many(net, 1))[1] == 0


@pytest.mark.parametrize("text", ["", "GET http://site.test/ HTTP/1.1\r\n"])
async def test_a_connection_with_no_whole_head_is_closed(mock_clock, net, text):
    net.sandbox("site.test")
    stream = await net.open(text)
    await settled()
    mock_clock.jump(requests.HEAD_TIMEOUT)
    assert await read_all(stream) == b""


async def test_a_silent_host_times_out_and_a_quiet_tunnel_does_not(mock_clock, net):
    await net.serve(echo)
    net.sandbox("site.test")
    quiet = await net.tunnel("site.test:80")
    net.silent.add(PUBLIC)
    stream = await net.open(CONNECT)
    await settled()
    mock_clock.jump(86400)
    assert b"504" in await read_until(stream)
    await quiet.send_all(b"a")
    assert await quiet.receive_some() == b"a"


@pytest.mark.parametrize("head", [CONNECT, "GET http://site.test/ HTTP/1.1\r\nHost: h\r\n\r\n"])
async def test_a_client_that_does_not_read_holds_up_the_origin(net, head):
    async def origin(stream):
        await stream.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
        while len(sent) < 2048:
            sent.append(await stream.send_all(bytes(1 << 16)))

    sent = []
    await net.serve(origin)
    net.sandbox("site.test")
    await net.open(head)
    await until(lambda: sent)
    await settled()
    assert len(sent) < 1024


async def test_requests_that_are_sent_ahead_do_not_pile_up(net, monkeypatch):
    async def read(end):
        held.append(len(end.http.trailing_data[0]))
        return await real(end)

    held, real = [], forwarding.HttpEnd.read
    monkeypatch.setattr(forwarding.HttpEnd, "read", read)
    await net.serve()
    net.sandbox("site.test")
    await net.open("GET http://site.test/ HTTP/1.1\r\nHost: h\r\n\r\n" * 1000)
    await until(lambda: len(net.heads) > 10)
    assert max(held) < 100


async def test_no_descriptor_outlasts_its_connection(net):
    await net.serve(lambda stream: stream.receive_some())
    net.sandbox("site.test")
    before = psutil.Process().num_fds()
    for url in (
        "http://site.test/",
        "http://site.test:1/",
        "http://b.test/",
        "https://site.test:80/",
    ):
        stream = await net.open(f"GET {url} HTTP/1.1\r\nHost: h\r\n\r\n")
        await settled()
        await stream.aclose()
    await (await net.tunnel("site.test:80")).aclose()
    await until(lambda: psutil.Process().num_fds() <= before)


@pytest.mark.parametrize(
    "head",
    [CONNECT, "POST http://site.test/ HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n"],
)
async def test_many_busy_connections_do_no_more_in_a_turn_than_one(net, monkeypatch, head):
    async def send_all(stream, data):
        sent.append(data)
        await real(stream, data)

    await net.serve(read_all)
    net.sandbox("site.test")
    streams = [await net.open(head) for _ in range(20)]
    await settled()
    sent, real, most = [], trio.SocketStream.send_all, 0
    monkeypatch.setattr(trio.SocketStream, "send_all", send_all)
    for stream in streams:
        os.write(stream.socket.fileno(), b"1\r\nx\r\n")
    while (before := len(sent)) < len(streams):
        await trio.lowlevel.checkpoint()
        most = max(most, len(sent) - before)
    assert most <= 2  # The order of tasks within a turn is random.

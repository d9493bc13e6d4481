"""Which errors close an HTTP link, what counts as busy, and how fast a stream is read."""

import errno
import socket
import time
from contextlib import asynccontextmanager
from email.utils import formatdate

import psutil
import pytest
import trio
import trio.testing

from tests.support.gateway import PATIENCE, until
from tests.support.remotes import Scripted, reply, sse_opener
from tests.support.system import not_on_windows
from transports.jsonrpc import Notification, Request, Success, pack
from transports.link import Delivery, LinkClosed
from transports.remote import Remote, base, inbox
from transports.remote.connection import ConnectionFailed
from transports.remote.sse import SseLink
from transports.remote.streamable import StreamableLink


class Server(Scripted):
    """Keeps each call in `held`, for the test to answer or to break."""

    def __init__(self):
        super().__init__(**{"tools/call": self.hold})
        self.held = {}
        self._arrivals = trio.lowlevel.ParkingLot()

    def hold(self, message, request, response):
        self.held[message["id"]] = response
        self._arrivals.unpark_all()

    async def call(self, id):
        self.link.send(Request(id, "tools/call", {}))
        while id not in self.held:
            await self._arrivals.park()
        return self.held[id]

    async def break_call(self, id):
        (await self.call(id)).peer.drop()
        assert (await self.link.receive()).id == id

    async def answer(self, id):
        self.held[id].send(200, reply({"id": id}, {}))
        assert await self.link.receive() == Success(id, {})


@asynccontextmanager
async def open_server(nursery, **options):
    await (server := Server()).start(nursery)
    remote = Remote(server.url, request_timeout=60, use_proxy=False, **options)
    async with StreamableLink.open(remote) as server.link:
        server.link.send(Request(0, "initialize", {}))
        await server.link.receive()
        yield server


async def test_errors_at_one_moment_count_once(nursery):
    async with open_server(nursery) as server:
        for response in [await server.call(id) for id in range(1, 6)]:
            response.peer.drop()
        assert {(await server.link.receive()).id for _ in range(5)} == {1, 2, 3, 4, 5}
        await server.call(6)
        await server.answer(6)


@pytest.mark.parametrize("is_answered", [True, False])
async def test_three_errors_wait_for_a_call_on_a_healthy_connection(nursery, is_answered):
    async with open_server(nursery) as server:
        long = await server.call(1)
        for id in 2, 3, 4:
            await server.break_call(id)
        if is_answered:
            await server.answer(1)
            await server.call(5)
            return await server.answer(5)
        long.peer.drop()
        assert (await server.link.receive()).id == 1
        with pytest.raises(LinkClosed, match="broke"):
            await server.link.receive()


async def test_three_errors_wait_while_the_link_is_kept_open(nursery):
    async with open_server(nursery) as server:
        server.link.keep_open(True)
        for id in range(1, 6):
            await server.break_call(id)
        server.link.keep_open(False)
        with pytest.raises(LinkClosed, match="broke"):
            await server.link.receive()


@pytest.mark.parametrize(("is_kept_open", "posts"), [(True, 3), (False, 1)])
async def test_a_lost_response_is_posted_again_for_a_task(
    nursery, monkeypatch, is_kept_open, posts
):
    async def fail(message):
        tried.append(message)
        raise ConnectionFailed("refused", sent=False)

    monkeypatch.setattr(base, "_RESPONSE_PAUSES", (0.001, 0.001))
    async with open_server(nursery) as server:
        server.link.keep_open(is_kept_open)
        tried, server.link._post = [], fail
        server.link.send(Notification("notifications/progress", {}))
        server.link.send(Success("question", {}))
        await until(lambda: not server.link._in_flight)
        assert len(tried) == 1 + posts


async def test_our_own_lack_of_descriptors_is_busy_and_no_error(nursery, monkeypatch):
    async def connect(*address):
        raise OSError("all attempts failed") from OSError(errno.EMFILE, "Too many open files")

    async with open_server(nursery) as server:
        await server.call(1)  # It takes the idle connection.
        with monkeypatch.context() as patch:
            patch.setattr(trio, "open_tcp_stream", connect)
            for id in range(2, 8):
                server.link.send(Request(id, "tools/call", {}))
                lost = await server.link.receive()
                assert lost.delivery is Delivery.BUSY and "ulimit" in lost.reason
        server.held[1].peer.drop()
        await server.link.receive()
        await server.call(8)
        await server.answer(8)


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(
    ("header", "seconds"),
    [("7", 7), ("0.5", 0.5), ("soon", None), ("-1", None), ("date", pytest.approx(600, abs=60))],
)
async def test_a_busy_status_keeps_its_retry_after(nursery, status, header, seconds):
    async with open_server(nursery) as server:
        response = await server.call(1)
        date = formatdate(time.time() + 600, usegmt=True)
        response.headers["retry-after"] = date if header == "date" else header
        response.send(status, b'{"jsonrpc":"2.0","id":1,"error":{"code":1,"message":"Slow down"}}')
        lost = await server.link.receive()
        assert (lost.delivery, lost.retry_after) == (Delivery.BUSY, seconds)
        assert "Slow down" in lost.reason


@pytest.mark.parametrize("patient", [True, False])
async def test_a_longer_call_timeout_governs_the_wait_for_a_head(mock_clock, nursery, patient):
    async with open_server(nursery, patient_calls=patient) as server:
        await server.call(1)
        for _ in range(70):
            mock_clock.jump(1)
            await trio.testing.wait_all_tasks_blocked()
        if patient:
            await server.answer(1)
        else:
            assert "within 60 s" in (await server.link.receive()).reason


async def test_an_answer_that_came_during_a_suspension_is_delivered(mock_clock, nursery):
    async with open_server(nursery) as server:
        await server.call(1)
        await trio.testing.wait_all_tasks_blocked()
        mock_clock.jump(1000)
        await trio.testing.wait_all_tasks_blocked()  # The time limit is noticed first.
        await server.answer(1)


async def test_a_stream_is_read_no_faster_than_its_messages_are_received(nursery):
    async with open_server(nursery) as server:
        (response := await server.call(1)).start("text/event-stream")
        response.write(b'data: {"jsonrpc":"2.0","method":"m"}\n\n' * 500_000)
        with trio.fail_after(PATIENCE):
            await server.link.receive()
            await trio.testing.wait_all_tasks_blocked(0.05)
        assert len(server.link._inbox._messages) <= 2 * inbox.HIGH_WATERMARK
        assert response.peer.outbox.backlog
        await server.call(2)  # Another stream is not held up.
        server.held[2].send(200, reply({"id": 2}, {}))
        while (message := await server.link.receive()) != Success(2, {}):
            assert message.method == "m"


async def test_many_cancellations_take_few_connections(nursery):
    async with open_server(nursery) as server:
        server.on["notifications/cancelled"] = lambda *_: None
        for id in range(100):
            server.link.send(Notification("notifications/cancelled", pack({"requestId": id})))
        await trio.testing.wait_all_tasks_blocked(0.05)
        assert 0 < server.count("notifications/cancelled") <= 16


@not_on_windows("psutil does not tell a connection's socket there")
async def test_both_ends_of_our_connections_have_tcp_keepalive(nursery):
    async with open_server(nursery) as server:
        port = int(server.origin.rpartition(":")[2])
        ends = [c for c in psutil.Process().net_connections() if port in (c.laddr + c.raddr)[1::2]]
        for end in (ends := [each for each in ends if each.raddr]):
            with socket.fromfd(end.fd, end.family, end.type) as sock:
                assert sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
                assert sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 30
        assert len(ends) == 2


async def test_a_cancelled_call_frees_its_connection_though_the_server_hangs(mock_clock, nursery):
    async with open_server(nursery, patient_calls=True) as server:
        response = await server.call(1)
        server.link.send(Notification("notifications/cancelled", pack({"requestId": 1})))
        server.on["notifications/cancelled"] = lambda *_: None
        await trio.testing.wait_all_tasks_blocked(0.05)
        mock_clock.jump(3)
        await trio.testing.wait_all_tasks_blocked(0.05)
        assert response.peer.gone


async def test_a_call_on_an_event_stream_outlasts_other_requests_errors(nursery):
    def call(message, request, response):
        response.send(202) if message["id"] == 1 else response.peer.drop()

    streams = []
    server = Scripted(**{"GET": sse_opener(streams), "tools/call": call})
    await server.start(nursery)
    async with SseLink.open(Remote(server.url, request_timeout=60, use_proxy=False)) as link:
        link.send(Request(1, "tools/call", {}))
        for id in range(2, 7):
            link.send(Request(id, "tools/call", {}))
            assert (await link.receive()).id == id
        streams[0].write(b"data: %b\n\n" % reply({"id": 1}, {}))
        assert await link.receive() == Success(1, {})
        link.send(Request(7, "tools/call", {}))  # The answer has reset the count.
        assert (await link.receive()).id == 7


async def test_probes_that_fail_close_no_link(nursery):
    async with open_server(nursery) as server:
        server.on["ping"] = lambda message, request, response: response.peer.drop()
        for id in range(1, 6):
            server.link.send(Request(id, "ping", {}))
            assert (await server.link.receive()).id == id


@pytest.mark.parametrize("sent", [b": a comment\n", b"data: {"])
async def test_a_stream_may_be_silent_but_not_within_a_message(mock_clock, nursery, sent):
    async with open_server(nursery) as server:
        (response := await server.call(1)).start("text/event-stream")
        response.write(sent)
        await trio.testing.wait_all_tasks_blocked(0.05)
        for _ in range(70):
            mock_clock.jump(1)
            await trio.testing.wait_all_tasks_blocked()
        response.write(b"data: %b\n\n" % reply({"id": 1}, {}))
        answer = await server.link.receive()
        assert "halfway" in answer.reason if b"data" in sent else answer == Success(1, {})


async def test_a_connection_is_not_reused_after_a_long_request(mock_clock, nursery):
    async with open_server(nursery) as server:
        first = await server.call(1)
        mock_clock.jump(5)
        await server.answer(1)
        assert (await server.call(2)).peer is not first.peer

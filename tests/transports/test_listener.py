import time

import pytest
import trio
import trio.testing
from hypothesis import given
from hypothesis import strategies as st

from tests.support.gateway import PATIENCE
from tests.support.splitting import cuts, pieces
from transports.decoder import MAX_MESSAGE_SIZE
from transports.http.connection import IDLE_TIMEOUT, STALL_TIMEOUT, ClientConnection, HttpHandler
from transports.http.listener import serve_http
from transports.http.parser import BadRequest, RequestParser
from transports.http.shares import ConnectionShares
from transports.quota import Quota

UPGRADE = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n"


def post(body, chunked=False, extra=b""):
    head = b"POST /mcp?x=1 HTTP/1.1\r\nHOST: localhost \r\n" + extra
    if not chunked:
        return head + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(each), each) for each in pieces(body, [7]))
    return head + b"Transfer-Encoding: chunked\r\n\r\n" + chunks + b"0\r\nHost: trailer\r\n\r\n"


@given(
    st.lists(st.tuples(st.binary(max_size=40), st.booleans(), st.sampled_from([b"", UPGRADE]))),
    cuts,
)
def test_requests_survive_any_split(requests, sizes):
    parser = RequestParser()
    for piece in pieces(b"".join(post(*each) for each in requests), sizes):
        parser.feed(piece)
    assert [(each.path, each.headers["host"], each.body) for each in parser.requests] == [
        ("/mcp", "localhost", body) for body, _, _ in requests
    ]


@given(st.integers(0, 90), st.binary(min_size=1, max_size=6))
def test_damage_is_parsed_or_refused(position, junk):
    data, parser = post(b"hello", chunked=True), RequestParser()
    try:
        parser.feed(data[:position] + junk + data[position:])
    except BadRequest as refusal:
        assert 400 <= refusal.status < 500 or refusal.status in (501, 505)
    assert len(parser.requests) <= 1


@pytest.mark.parametrize(
    "data, status",
    [
        (b"POST / HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n", 413),
        (b"POST / HTTP/1.1\r\nX: " + b"x" * 200_000, 431),
        (b"POST /" + b"x" * 200_000, 414),
        (b"POST / HTTP/1.1\r\n" + b"X: yyyyyyyyy\r\n" * 8000, 431),
        (b"POST / HTTP/1.1\r\n" + b"X: y\r\n" * 202, 431),
        (post(b"x", extra=b"Transfer-Encoding: chunked\r\n"), 400),
        (b"\x16\x03\x01\x02\x00", 400),
        (b"GET / HTTP/1.1\r\n\r\n", 400),
        (post(b"", extra=b"Host: localhost\r\n"), 400),
        (b"GET / HTTP/1.0\r\nHost: a\r\nHost: a\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\nHost: a@localhost\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\nHost: localhost:port\r\n\r\n", 400),
        (b"GET http://a@localhost/ HTTP/1.1\r\nHost: localhost\r\n\r\n", 400),
        (post(b"x", chunked=True).replace(b"HTTP/1.1", b"HTTP/1.0"), 400),
        (post(b"x", chunked=True).replace(b"chunked", b"gzip"), 400),
        (post(b"x", chunked=True).replace(b"chunked", b"gzip, chunked"), 501),
        (post(b"x").replace(b"HTTP/1.1", b"HTTP/2.0"), 505),
    ],
    ids=range(17),
)
def test_what_is_refused(data, status):
    parser = RequestParser()
    with pytest.raises(BadRequest) as refusal:
        for piece in pieces(data, [4096]):
            parser.feed(piece)
    assert refusal.value.status == status


class Echo(HttpHandler):
    gone_at = None

    def requested(self, request, response):
        if request.body != b"hold":
            response.send(200, request.body)

    def disconnected(self, peer):
        self.gone_at = trio.current_time()


def connection(stream, handler):
    shares = ConnectionShares.anonymous(Quota(1))
    shares.connections.add()
    return ClientConnection(stream, handler, shares)


async def converse(*sent, handler=None):
    ours, theirs = trio.testing.memory_stream_pair()
    handler, peer_stream = handler or Echo(), theirs
    async with trio.open_nursery() as nursery:
        nursery.start_soon(connection(peer_stream, handler).serve)
        for each in sent:
            if isinstance(each, bytes):
                await ours.send_all(each)
            else:
                await trio.sleep(each)
    await theirs.aclose()
    return b"".join([bytes(data) async for data in ours]), handler.gone_at


async def test_pipelined_requests_are_answered_in_order(autojump_clock):
    received, gone_at = await converse(post(b"one") + post(b"two") + post(b"three"))
    assert received.index(b"one") < received.index(b"two") < received.index(b"three")
    assert gone_at == IDLE_TIMEOUT


async def test_a_client_that_expects_continue_is_told_to(autojump_clock):
    request = post(b"body", extra=b"Expect: 100-continue\r\nConnection: close\r\n")
    received, gone_at = await converse(request[:-4], 1, request[-4:])
    assert received.startswith(b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK")
    assert (received[-4:], gone_at) == (b"body", 1)


async def test_an_http_1_0_client_is_sent_no_interim_response(autojump_clock):
    request = post(b"body", extra=b"Expect: 100-continue\r\n").replace(b"HTTP/1.1", b"HTTP/1.0")
    received, _ = await converse(request[:-4], 1, request[-4:])
    assert received.startswith(b"HTTP/1.1 200 OK") and received.endswith(b"body")


@pytest.mark.parametrize("sent", [post(b""), b"junk"], ids=["answer", "refusal"])
async def test_a_response_has_the_date_of_its_second(autojump_clock, monkeypatch, sent):
    for now, second in (784111777.9, b"37"), (784111778.0, b"38"):
        monkeypatch.setattr(time, "time", lambda now=now: now)
        received, _ = await converse(sent)
        assert b"\r\ndate: Sun, 06 Nov 1994 08:49:%b GMT\r\n" % second in received


async def test_a_dribbled_head_is_cut_off(autojump_clock):
    received, gone_at = await converse(b"POST / HT", 40, b"TP/1.1\r\n", 19, b"Host")
    assert (received, gone_at) == (b"", STALL_TIMEOUT)


async def test_a_pending_response_has_no_time_limit(autojump_clock):
    with trio.move_on_after(100 * IDLE_TIMEOUT) as scope:
        await converse(post(b"hold"))
    assert scope.cancelled_caught


class Faulty(Echo):
    """Does what a request's body names."""

    def requested(self, request, response):
        match request.body:
            case b"raise":
                raise RuntimeError("a bug")
            case b"raise midway":
                response.start("text/plain")
                raise RuntimeError("a bug")
            case b"raise afterwards":
                response.send(200)
                raise RuntimeError("a bug")
            case b"status":
                response.send(999)
            case b"stream":
                response.headers["x"] = "天"
                response.start("text/plain")
                response.write(b"never")
                response.end()
            case b"not latin" | b"line break":
                response.headers["x"] = "天" if request.body == b"not latin" else "a\r\nnever: b"
                response.send(200, b"never")
            case _:
                super().requested(request, response)


@pytest.mark.parametrize("before", [b"", post(b"fine")], ids=["first", "pipelined"])
@pytest.mark.parametrize("fault", [b"raise", b"status", b"stream", b"not latin", b"line break"])
async def test_a_fault_is_logged_and_answered_with_500(autojump_clock, caplog, before, fault):
    received, gone_at = await converse(before + post(fault) + post(b"never"), handler=Faulty())
    assert received.count(b"HTTP/1.1 500") == 1 and received.endswith(b"log.\n")
    assert b"never" not in received and gone_at == 0 and "Traceback" in caplog.text


@pytest.mark.parametrize("fault", [b"raise midway", b"raise afterwards"])
async def test_a_fault_after_the_head_only_closes_the_connection(autojump_clock, fault):
    received, gone_at = await converse(post(fault), handler=Faulty())
    assert received.count(b"HTTP/1.1") == 1 and b"\r\n0\r\n\r\n" not in received and gone_at == 0


async def test_a_head_that_cannot_be_encoded_does_not_fail_a_later_sender(autojump_clock, nursery):
    class Later(Echo):
        def requested(self, request, response):
            nursery.start_soon(answer, request, response)

    async def answer(request, response):
        Faulty().requested(request, response)

    received, _ = await converse(post(b"not latin"), handler=Later())
    assert received.startswith(b"HTTP/1.1 500")


@pytest.mark.parametrize("before", [b"", post(b"hold")], ids=["idle", "response due"])
async def test_a_fault_in_reading_is_answered_with_500(autojump_clock, monkeypatch, before):
    def feed(parser, data):
        if data == b"boom":
            raise RuntimeError("a bug")
        real_feed(parser, data)

    real_feed = RequestParser.feed
    monkeypatch.setattr(RequestParser, "feed", feed)
    received, _ = await converse(before, 1, b"boom")
    assert received.count(b"HTTP/1.1 500") == 1


async def listen(nursery, handler):
    """Serves on a real socket. Returns a function that connects to it."""
    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    nursery.start_soon(serve_http, [listener], handler)
    return lambda: trio.testing.open_stream_to_socket_listener(listener)


async def test_a_fault_at_the_end_of_one_connection_spares_the_others(nursery, caplog):
    class Clumsy(Echo):
        def disconnected(self, peer):
            raise RuntimeError("a bug")

    connect = await listen(nursery, Clumsy())
    async with await connect() as kept, await connect() as ended:
        await ended.send_eof()
        assert await ended.receive_some() == b""
        await kept.send_all(post(b"alive"))
        assert (await kept.receive_some()).endswith(b"alive")
    assert "a bug" in caplog.text


def test_a_chunked_body_over_the_limit_is_refused():
    parser, chunk = RequestParser(), b"100000\r\n%b\r\n" % bytes(1 << 20)
    parser.feed(b"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n")
    with pytest.raises(BadRequest) as refusal:
        for _ in range(MAX_MESSAGE_SIZE // (1 << 20) + 1):
            parser.feed(chunk)
    assert refusal.value.status == 413


def test_a_repeated_header_is_joined_so_that_neither_value_wins():
    (parser := RequestParser()).feed(post(b"", extra=b"Origin: a\r\nOrigin: b\r\n"))
    assert parser.requests[0].headers["origin"] == "a, b"


@pytest.mark.parametrize(
    ("head", "host"),
    [
        (b"GET / HTTP/1.0", None),
        (b"OPTIONS * HTTP/1.1\r\nHost: [::1]:80", "[::1]:80"),
        (b"GET /?a=http://b HTTP/1.1\r\nHost: my_pool", "my_pool"),
        (b"GET http://[::1]:80/mcp HTTP/1.1\r\nHost: other", "[::1]:80"),
    ],
)
def test_the_host_is_that_of_the_target_or_else_of_the_header(head, host):
    (parser := RequestParser()).feed(head + b"\r\n\r\n")
    assert parser.requests[0].headers.get("host") == host


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"CONNECT localhost:1 HTTP/1.1\r\nHost: a\r\n\r\n", 405),
        (b"GET http://localhost:99999/ HTTP/1.1\r\nHost: a\r\n\r\n", 400),
        (post(b"never") * 33, 429),
    ],
    ids=["connect", "target", "pipelined"],
)
async def test_a_refusal_is_sent_and_closes_the_connection(autojump_clock, data, status):
    received, gone_at = await converse(data)
    assert received.startswith(b"HTTP/1.1 %d" % status) and b"connection: close" in received
    assert b"Malformed HTTP" not in received and gone_at < STALL_TIMEOUT


async def test_a_refusal_never_passes_for_the_response_that_is_due(autojump_clock):
    assert await converse(post(b"hold"), 1, b"\0junk") == (b"", 1)


async def test_a_body_may_be_slow_but_may_not_stall(autojump_clock):
    request = post(b"abc")
    received, gone_at = await converse(request[:-3], 50, b"a", 50, b"b")
    assert (received, gone_at) == (b"", 100 + STALL_TIMEOUT)


async def test_a_response_to_head_has_no_body(autojump_clock):
    received, _ = await converse(post(b"body").replace(b"POST", b"HEAD"))
    assert received.endswith(b"content-length: 4\r\n\r\n")


@pytest.mark.parametrize("pipelined", [False, True])
async def test_a_client_that_reads_nothing_is_served_no_more(autojump_clock, pipelined):
    class Big(Echo):
        def requested(self, request, response):
            response.send(200, bytes(5 << 20))
            congested.append(not response.has_room(0))

    congested, (ours, theirs) = [], trio.testing.lockstep_stream_pair()
    with trio.fail_after(2 * STALL_TIMEOUT):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(connection(theirs, Big()).serve)
            for data in [post(b"") * 2] if pipelined else [post(b"")] * 2:
                await ours.send_all(data)
                await trio.sleep(1)
            assert congested == [True]
    assert trio.current_time() == STALL_TIMEOUT


async def test_a_connection_over_the_limit_gets_503(nursery, monkeypatch):
    monkeypatch.setattr("transports.http.listener._FEW_CONNECTIONS", 1)
    connect = await listen(nursery, Echo())
    async with await connect() as first:
        await first.send_all(post(b"first") + post(b"hold"))
        assert (await first.receive_some()).endswith(b"first")
        await trio.testing.wait_all_tasks_blocked()
        async with await connect() as second:
            with trio.fail_after(PATIENCE):
                assert (await second.receive_some()).startswith(b"HTTP/1.1 503")

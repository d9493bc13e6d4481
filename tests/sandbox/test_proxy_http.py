"""What the proxy does to requests, responses and tunnels."""

import ssl

import pytest
import trio
import trustme

from transports.remote import network

from .network import OK, echo, read_all, read_until

GET = "GET http://site.test/ HTTP/1.1\r\nHost: site.test\r\n"
POST = GET.replace("GET", "POST")


@pytest.fixture
async def net(net):
    net.sandbox("site.test")
    return net


async def test_each_request_on_a_connection_is_judged(net):
    await net.serve()
    answer = await net.ask(
        f"{GET}\r\n{GET}\r\nGET http://b.test/ HTTP/1.1\r\nHost: site.test\r\n\r\n"
    )
    assert answer.startswith(OK.decode() * 2 + "HTTP/1.1 403") and len(net.heads) == 2


async def test_the_target_decides_the_host_and_the_hops_own_headers_stay_behind(net):
    await net.serve(port=81)
    hop = "Proxy-Authorization: a\r\nConnection: x-hop, host\r\nX-Hop: a\r\nUpgrade: a\r\n"
    await net.get("http://b.test@site.test:81?q=/@#f", f"{hop}X-Kept: A\r\n")
    sent = "GET /?q=/@ HTTP/1.1\r\nHost: site.test:81\r\nX-Kept: A\r\nConnection: close\r\n\r\n"
    assert net.heads == [sent]


@pytest.mark.parametrize(
    ("framing", "passed"),
    [
        ("Content-Length: 5\r\nConnection: content-length", "Content-Length: 5"),
        ("Content-Length: 1\r\nTransfer-Encoding: chunked", "Transfer-Encoding: chunked"),
    ],
)
async def test_a_body_has_one_framing(net, framing, passed):
    await net.serve()
    await read_until(await net.open(f"{POST}{framing}\r\n\r\n0\r\n\r\n"))
    assert net.heads[0].splitlines()[2:] == [passed, "Connection: close", ""]


async def test_both_bodies_stream_at_once(net):
    async def origin(stream):
        await read_until(stream)
        await stream.send_all(b"HTTP/1.1 100 Continue\r\n\r\n")
        await read_until(stream, b"one\r\n")
        await stream.send_all(b"HTTP/1.1 200 OK\r\n\r\nfirst")
        await read_until(stream, b"two\r\n0\r\n\r\n")
        await stream.send_all(b"last")

    await net.serve(origin)
    stream = await net.open(f"{POST}Transfer-Encoding: chunked\r\nExpect: 100-continue\r\n\r\n")
    assert await read_until(stream) == b"HTTP/1.1 100 Continue\r\n\r\n"
    await stream.send_all(b"3\r\none\r\n")
    await read_until(stream, b"first\r\n")
    await stream.send_all(b"3\r\ntwo\r\n0\r\n\r\n")
    assert await read_until(stream) == b"4\r\nlast\r\n0\r\n\r\n"


@pytest.mark.parametrize(("host", "status"), [("site.test", b"200"), ("b.test", b"403")])
async def test_a_response_arrives_though_the_body_was_not_read(net, host, status):
    await net.serve()
    stream = await net.open(f"{POST.replace('site.test', host)}Content-Length: {1 << 23}\r\n\r\n")
    await stream.send_all(bytes(1 << 23) if host == "b.test" else bytes(1 << 16))
    assert status in await read_until(stream)


async def test_an_old_client_gets_no_interim_response_and_no_chunks(net):
    async def origin(stream):
        await read_until(stream)
        head = b"HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
        await stream.send_all(head + b"2\r\nok\r\n0\r\nTrailer: a\r\n\r\n")

    await net.serve(origin)
    answer = await net.ask("GET http://site.test/ HTTP/1.0\r\n\r\n")
    assert answer == "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nok"


async def test_an_upgrade_becomes_a_tunnel(net):
    async def origin(stream):
        assert b"Upgrade: websocket\r\nConnection: Upgrade" in await read_until(stream)
        await stream.send_all(
            b"HTTP/1.1 101 S\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n1"
        )
        await echo(stream)

    await net.serve(origin)
    stream = await net.open(f"{GET}Upgrade: websocket\r\nConnection: keep-alive, Upgrade\r\n\r\n2")
    assert b"101 S\r\nUpgrade: websocket" in await read_until(stream)
    await stream.send_all(b"3")
    await stream.send_eof()
    assert await read_all(stream) == b"123"


@pytest.mark.parametrize("ahead", ["", "early"])
async def test_a_client_may_end_its_direction_before_the_upgrade(net, ahead):
    async def origin(stream):
        await read_until(stream)
        await trio.testing.wait_all_tasks_blocked()
        await stream.send_all(b"HTTP/1.1 101 S\r\n\r\n")
        await stream.send_all(await read_all(stream) + b".")

    await net.serve(origin)
    stream = await net.open(f"{GET}Upgrade: a\r\nConnection: upgrade\r\n\r\n{ahead}")
    await stream.send_eof()
    assert (await read_all(stream)).decode().endswith(f"\r\n{ahead}.")


async def test_an_upgrade_that_is_declined_opens_no_tunnel(net):
    await net.serve()
    upgrade = f"{GET}Upgrade: a\r\nConnection: upgrade\r\n\r\n"
    assert "403" in await net.ask(f"{upgrade}GET http://b.test/ HTTP/1.1\r\nHost: h\r\n\r\n")


async def test_each_direction_of_a_tunnel_ends_by_itself(net):
    async def origin(stream):
        await stream.send_all(b"bye")
        await stream.send_eof()
        await results.send(await read_all(stream))

    results, received = trio.open_memory_channel(1)
    await net.serve(origin)
    stream = await net.tunnel("site.test:80", "early, ")
    assert await read_all(stream) == b"bye"
    await stream.send_all(b"late")
    await stream.send_eof()
    assert await received.receive() == b"early, late"


@pytest.mark.parametrize("request_", [f"{GET}\r\n", f"{POST}Content-Length: 9\r\n\r\npart"])
async def test_the_origin_learns_that_the_client_has_left(net, request_):
    async def origin(stream):
        await read_until(stream)
        asked.set()
        await read_all(stream)
        left.set()

    asked, left = trio.Event(), trio.Event()
    await net.serve(origin)
    stream = await net.open(request_)
    await asked.wait()
    await stream.aclose()
    await left.wait()


@pytest.mark.parametrize(
    ("response", "end"),
    [
        (b"", "502"),
        (b"no HTTP\r\n\r\n", "502"),
        (b"HTTP/1.1 101 Unasked\r\n\r\n", "502"),
        (b"HTTP/1.1 200 OK\r\n" + b"a: b\r\n" * 9000 + b"\r\n", "502"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npart\r\n", "part\r\n"),
    ],
    ids=["none", "garbage", "unasked", "lines", "cut"],
)
async def test_a_broken_response_does_not_pass_for_a_whole_one(net, response, end):
    async def origin(stream):
        await read_until(stream)
        await stream.send_all(response)

    await net.serve(origin)
    answer = await net.get("http://site.test/")
    assert answer.startswith("HTTP/1.1 502") if end == "502" else answer.endswith(end)


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("GET / HTTP/1.1\r\nHost: site.test\r\n\r\n", 400),
        ("GET ftp://site.test/ HTTP/1.1\r\nHost: site.test\r\n\r\n", 400),
        ("CONNECT site.test HTTP/1.1\r\nHost: site.test\r\n\r\n", 400),
        ("HEAD http://b.test/ HTTP/1.1\r\nHost: b.test\r\n\r\n", 403),
        ("\x05\x01\x00", 400),
        (f"{GET}A: {'a' * 80_000}\r\n\r\n", 431),
        (GET + "a: b\r\n" * 9000 + "\r\n", 431),
    ],
    ids=["path", "ftp", "port", "head", "socks", "bytes", "lines"],
)
async def test_what_cannot_be_passed_on_is_refused(net, text, status):
    assert (await net.ask(text)).startswith(f"HTTP/1.1 {status}") and not net.dialed


async def test_an_https_url_in_a_plain_request_is_fetched_with_verified_tls(net, monkeypatch):
    authority, theirs = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("site.test").configure_cert(theirs)
    authority.configure_trust(ours := ssl.create_default_context())
    monkeypatch.setattr(network, "tls_context", lambda: ours)
    await net.serve(lambda s: net.respond(trio.SSLStream(s, theirs, server_side=True)), port=443)
    net.names["b.test"] = net.names["site.test"]
    net.sandbox("*")
    assert (await net.get("https://site.test/")).endswith("ok")
    assert "mismatch" in await net.get("https://b.test/") and len(net.heads) == 1

"""Where the proxy connects, and where it does not."""

import base64

import pytest
import trio

from transports.sandbox import routes
from transports.sockets import open_own_listeners

from .network import OK, OTHER_PUBLIC, PUBLIC, echo, read_all, read_until

PRIVATE = [
    *("127.0.0.1", "10.1.2.3", "169.254.169.254", "100.64.0.1", "::1", "fd00::1", "224.0.0.1"),
    *("::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::"),
]


@pytest.mark.parametrize("entry", ["site.test", "SITE.test.:80", "*.test", "*", "*:80"])
async def test_a_name_is_looked_up_once_and_that_address_is_used(net, entry):
    await net.serve()
    net.sandbox(entry)
    assert (await net.get("http://Site.Test./")).endswith("ok")
    assert (net.looked_up, net.dialed, net.refused) == (["site.test"], [PUBLIC], [])


@pytest.mark.parametrize(
    "hosts", [[], ["other.test"], ["site.test:443"], ["*.site.test"], [PUBLIC]]
)
async def test_a_name_that_is_not_listed_is_not_even_looked_up(net, hosts):
    net.sandbox(*hosts)
    for answer in (
        await net.get("http://site.test/"),
        await net.ask("CONNECT site.test:80 HTTP/1.1\r\nHost: other.test\r\n\r\n"),
    ):
        assert answer.startswith("HTTP/1.1 403") and 'add "site.test" to `sandbox.hosts`' in answer
    assert (net.looked_up, net.dialed, len(net.refused)) == ([], [], 2)


@pytest.mark.parametrize("address", PRIVATE)
async def test_a_private_address_has_to_be_spelled_out(net, address):
    await net.serve()
    net.names["site.test"] = [address]
    literal = f"[{address}]" if ":" in address else address
    net.sandbox("site.test", "*")
    assert "private address" in await net.get("http://site.test/")
    assert "403" in await net.get(f"http://{literal}/")
    assert not net.dialed
    (entry,) = {each.entry for each in net.refused}
    assert entry.endswith(":80")
    net.sandbox("site.test", entry)
    assert (await net.get("http://site.test/")).endswith("ok")
    assert (await net.get(f"http://{literal}/")).endswith("ok")
    assert "403" in await net.get("http://site.test:81/")


async def test_a_public_address_is_not_allowed_by_its_name(net):
    await net.serve()
    net.sandbox("site.test")
    assert f'add "{PUBLIC}"' in await net.get(f"http://{PUBLIC}/")
    net.sandbox("*")
    assert (await net.get(f"http://{PUBLIC}/")).endswith("ok")


async def test_localhost_is_its_two_addresses_and_no_public_host(net):
    await net.serve()
    net.sandbox("*")
    assert 'add "localhost:80"' in await net.get("http://localhost/")
    for entry, host in ("localhost:80", "[::1]"), ("127.0.0.1", "localhost"):
        net.sandbox(entry)
        assert (await net.get(f"http://{host}/")).endswith("ok")
        assert "403" in await net.get("http://127.0.0.2/")
    assert (net.looked_up, net.dialed) == ([], ["::1", "127.0.0.1"])


async def test_odd_spellings_of_an_address_lead_nowhere(net):
    net.names["site.test"] = ["0.0.0.0"]
    net.sandbox("*", "localhost")
    for host in "127.1", "0x7f000001", "2130706433", "0177.0.0.1", "[fe80::1%25lo]", "*", "":
        assert "400 Bad" in await net.get(f"http://{host}/")
    for host in "0.0.0.0", "[::]", "[::ffff:0:0]", "site.test":
        assert "no entry allows it" in await net.get(f"http://{host}/")
    assert not net.dialed


async def test_only_allowed_addresses_are_tried_and_a_silent_one_is_passed(net):
    await net.serve()
    net.names["site.test"] = ["10.0.0.1", PUBLIC, "93.184.216.35", OTHER_PUBLIC]
    net.silent = {PUBLIC, "93.184.216.35"}
    net.sandbox("site.test")
    assert (await net.get("http://site.test/")).endswith("ok")
    assert net.dialed[:2] == [PUBLIC, OTHER_PUBLIC]


async def test_the_runtimes_own_port_is_never_reached(net):
    (own,) = await open_own_listeners("127.0.0.1", 0)
    await net.serve(port=(port := own.socket.getsockname()[1]))
    net.names["own.test"] = ["::ffff:127.0.0.1"]
    net.sandbox("*", "localhost", "127.0.0.2", f"127.0.0.1:{port}")
    for host in "localhost", "127.0.0.1", "127.0.0.2", "[::1]", "own.test":
        assert "the runtime itself" in await net.get(f"http://{host}:{port}/")
    assert await read_all(await net.open(port=port)) == b""
    assert not net.dialed and [each.entry for each in net.refused] == [None] * 6
    assert (await net.get(f"http://site.test:{port}/")).endswith("ok")
    await own.aclose()
    assert (await net.get(f"http://localhost:{port}/")).endswith("ok")


async def test_nor_is_the_port_on_which_another_of_its_processes_listens(net):
    net.sandbox("localhost", closed_ports=(80,))
    assert "the runtime itself" in await net.get("http://localhost/")


async def test_a_listed_port_of_loopback_is_forwarded(net):
    await net.serve(echo, port=5432)
    net.sandbox("[::1]:5432", "localhost:1")
    stream = await net.open("no HTTP", port=5432)
    await stream.send_eof()
    assert await read_all(stream) == b"no HTTP" and net.dialed == ["::1"]
    assert await read_all(await net.open(port=1)) == b""


async def test_a_host_that_cannot_be_reached_is_no_refusal(net):
    net.sandbox("*")
    for host, cause in ("site.test", "Connection refused"), ("none.test", "No such name"):
        answer = await net.get(f"http://{host}/")
        assert answer.startswith("HTTP/1.1 502") and cause in answer
    assert not net.refused


@pytest.mark.parametrize(
    ("sandboxes", "most"), [(1, routes.MAX_LOOKUPS), (5, routes.MAX_LOOKUPS_IN_ALL)]
)
async def test_slow_look_ups_leave_threads_for_others(net, sandboxes, most):
    net.resolving = trio.Event()
    for _ in range(sandboxes):
        net.sandbox("*")
        for _ in range(10):
            await net.open("CONNECT site.test:1 HTTP/1.1\r\nHost: h\r\n\r\n")
    await trio.testing.wait_all_tasks_blocked(0.05)
    assert len(net.looked_up) == most


async def test_plain_http_goes_to_the_runtimes_own_proxy_as_a_request(net, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://me:word@outer.test:3128")
    monkeypatch.setenv("NO_PROXY", "direct.test")
    await net.serve(port=3128)
    await net.serve()
    net.names |= {"direct.test": [PUBLIC], "inner.test": ["10.0.0.1"]}
    net.sandbox("*.test")
    assert "403" in await net.get("http://inner.test/") and "403" in await net.get("http://a.b/")
    for host in "site.test", "unknown.test", "direct.test":
        assert (await net.get(f"http://{host}/a")).endswith("ok")
    assert net.dialed == ["outer.test", "outer.test", PUBLIC]
    assert net.heads[1].startswith("GET http://unknown.test/a HTTP/1.1\r\n")
    assert [base64.b64encode(b"me:word").decode() in each for each in net.heads] == [1, 1, 0]


async def test_a_tunnel_goes_through_the_runtimes_own_proxy(net, monkeypatch):
    async def outer(stream):
        net.heads.append(head := await read_until(stream))
        await stream.send_all(b"HTTP/1.1 403 No\r\n\r\n" if b":22" in head else OK[:17] + b"\r\n")
        await echo(stream)

    monkeypatch.setenv("HTTPS_PROXY", "http://me:marker@127.0.0.1:3128")
    await net.serve(outer, port=3128)
    net.sandbox("site.test")
    stream = await net.tunnel("site.test:443", "hello")
    await stream.send_eof()
    assert await read_all(stream) == b"hello"
    assert net.heads[0].startswith(b"CONNECT site.test:443 ")
    answer = await net.ask("CONNECT site.test:22 HTTP/1.1\r\nHost: h\r\n\r\n")
    assert answer.startswith("HTTP/1.1 502") and "marker" not in answer


@pytest.mark.parametrize("proxy", ["ftp://me:marker@a", "http://me:marker@127.0.0.1:9"])
async def test_an_unusable_proxy_is_explained_and_not_gone_round(net, monkeypatch, proxy):
    monkeypatch.setenv("ALL_PROXY", proxy)
    net.sandbox("site.test")
    for scheme in "http", "https":
        answer = await net.get(f"{scheme}://site.test/")
        assert answer.startswith("HTTP/1.1 502") and "marker" not in answer
        assert "proxy" in answer
    assert PUBLIC not in net.dialed

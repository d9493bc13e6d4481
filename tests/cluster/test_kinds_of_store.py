"""Passwords, TLS, a Unix socket, Sentinel and Cluster, each on real servers."""

import tempfile
from contextlib import ExitStack, suppress

import pytest
import trio
import trustme

from actors.endpoint.rate_limits import RateBuckets, RateLimit
from actors.endpoint.shared_rate_limits import SharedBuckets
from actors.principal import LOCAL
from tests.interop import stock
from tests.support.gateway import free_port
from tests.support.valkey import ValkeyServer
from transports.cluster.interface import StoreUnavailable

from .members import inbox, member, until, until_up


async def works(url):
    async with member(url) as a, member(url) as b:
        await until_up(a, b)
        await use(a, b)


async def use(a, b):
    keys = [f"k/{number}" for number in range(8)]
    for key in keys:
        await a.store.set(key, b"1", 60)
        assert await b.store.compare_and_set(key, b"1", b"2", 60)
    assert await a.store.keys("k/") == keys
    assert {a.replica, b.replica} <= await a.bus.listeners()
    at_b = inbox(b)
    assert await a.bus.send(b.replica, "topic", b"one")
    assert not await a.bus.send("0" * 8, "topic", b"")
    await a.bus.broadcast("topic", b"all")
    with trio.fail_after(60):
        assert {(await at_b.receive())[1] for _ in range(2)} == {b"one", b"all"}


async def problem_with(url):
    async with member(url) as cluster:
        return cluster.valkey.problem


async def test_a_password_may_hold_any_character(tmp_path, caplog):
    user = "--user", "me", "on", ">other", "~test:*", "&test:*", "+@all", "-@dangerous"
    with ValkeyServer(tmp_path, "--requirepass", "p@ss/w+rd%41,", *user) as server:
        at = f"127.0.0.1:{server.port}"
        await works(f"redis://:p%40ss%2Fw+rd%2541,@{at}/2")
        await works(f"VALKEY://me:other@{at}")
        for url in f"redis://:wr0ng@{at}", f"redis://{at}":
            assert "refuses the user name or password" in await problem_with(url)
    assert "wr0ng" not in caplog.text


async def test_a_unix_socket(tmp_path):
    with (
        tempfile.TemporaryDirectory() as short,
        ValkeyServer(tmp_path, "--unixsocket", f"{short}/s", "--requirepass", "pw"),
    ):
        await works(f"unix://:pw@{short}/s?db=3")


async def test_tls_checks_the_certificate_and_its_name(tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    certificate = authority.issue_cert("localhost")
    certificate.private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "own.pem")
    files = "--tls-cert-file", pem, "--tls-key-file", pem, "--tls-ca-cert-file", ca
    own = f"ssl_certfile={pem}&ssl_keyfile={pem}"
    with ValkeyServer(tmp_path, "--tls-port", port, *files):
        await works(f"rediss://localhost:{port}?ssl_ca_certs={ca}&{own}")
        for url in f"localhost:{port}?{own}", f"127.0.0.1:{port}?ssl_ca_certs={ca}&{own}":
            assert "certificate is not trusted" in await problem_with(f"rediss://{url}")
        assert not await problem_with(f"rediss://127.0.0.1:{port}?ssl_cert_reqs=none&{own}")
        assert await problem_with(f"rediss://localhost:{port}?ssl_ca_certs={ca}")


class SentinelServer(ValkeyServer):
    def argv(self):
        (path := self.folder / "sentinel.conf").write_text("\n".join(self.options))
        return [stock.valkey(), path, "--sentinel", "--bind", "127.0.0.1", "--port", self.port]


@pytest.mark.interop
async def test_sentinel_leads_to_the_new_primary(tmp_path):
    secured = "--requirepass", "pw", "--masterauth", "pw", "--repl-diskless-sync-delay", 0
    with ExitStack() as stack:
        primary = stack.enter_context(ValkeyServer(tmp_path / "a", *secured))
        follows = "--replicaof", "127.0.0.1", primary.port
        stack.enter_context(ValkeyServer(tmp_path / "b", *secured, *follows))
        lines = f"sentinel monitor main 127.0.0.1 {primary.port} 1", "sentinel auth-pass main pw"
        lines += "sentinel down-after-milliseconds main 1000", "requirepass theirs"
        sentinel = stack.enter_context(SentinelServer(tmp_path / "s", *lines))
        hosts = f"127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}"  # The first is down.
        url = f"redis+sentinel://:pw@{hosts}/main/1?sentinel_password=theirs"
        assert "no primary" in await problem_with(url.replace("/main", "/other"))
        async with member(url) as a, member(url) as b:
            await use(a, b)
            ask = "-a", "theirs", "--no-auth-warning", "sentinel", "replicas", "main"
            await until(lambda: "master-link-status\nok" in sentinel.cli(*ask))
            primary.stop()
            await until(lambda: a.valkey.problem and b.valkey.problem)
            await until_up(a, b)
            await use(a, b)


@pytest.mark.interop
async def test_a_valkey_cluster_is_used_across_its_shards(tmp_path):
    with ExitStack() as stack:
        nodes = []
        for number, slots in enumerate([(0, 5000), (5001, 10000), (10001, 16383)]):
            options = "--cluster-enabled", "yes", "--cluster-port", (bus := free_port())
            nodes.append(stack.enter_context(ValkeyServer(tmp_path / str(number), *options)))
            nodes[-1].cli("cluster", "addslotsrange", *slots)
            nodes[0].cli("cluster", "meet", "127.0.0.1", nodes[-1].port, bus)

        def is_whole():
            return all("cluster_state:ok" in each.cli("cluster", "info") for each in nodes)

        await until(is_whole)
        url = f"redis+cluster://127.0.0.1:{free_port()},127.0.0.1:{nodes[1].port}"
        async with member(url) as a, member(url) as b:
            await use(a, b)
            assert all(int(each.cli("dbsize")) for each in nodes)
            limits = [RateLimit(tools=None, calls=n, seconds=6000, is_shared=True) for n in (1, 2)]
            first, second = (SharedBuckets(each.valkey, RateBuckets()) for each in (a, b))
            assert not await first.take(limits, LOCAL) and await second.take(limits, LOCAL)
            nodes[2].stop()
            await until(lambda: a.valkey.problem and b.valkey.problem)
            nodes[2].start()
            await until(is_whole)
            await until_up(a, b)
            await use(a, b)
        async with member(nodes[0].url) as plain:
            with suppress(StoreUnavailable):
                await use(plain, plain)
            assert "redis+cluster" in plain.valkey.problem

"""Real clients in a real sandbox, and what the commands say of the hosts that it refused."""

import json
import shlex
import shutil
import ssl
import sys
from contextlib import suppress
from functools import partial

import pytest
import trio
import trustme

from actors.permissions import BUILTIN
from tests.interop import stock
from tests.support.gateway import until

from .network import OK, read_until
from .test_running import run, shell

pytestmark = pytest.mark.usefixtures("bubblewrap")

CLIENTS = {
    "curl": ["curl", "-fsS"],
    "urllib": [
        *(sys.executable, "-c"),
        "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())",
    ],
    "httpx": [
        *(sys.executable, "-c"),
        "import sys, httpx; print(httpx.get(sys.argv[1]).raise_for_status().text)",
    ],
    "node": [
        "node",
        "--no-warnings",
        "-e",
        "fetch(process.argv[1]).then(r => r.text()).then(console.log)",
    ],
}
RAW = (
    "import socket, sys; s = socket.create_connection(('127.0.0.1', int(sys.argv[1]))); "
    "s.sendall(b'\\r\\n\\r\\n'); print(s.recv(99).split()[-1].decode())"
)


class Site:
    def __init__(self, context=None):
        self.context, self.visits = context, 0

    async def start(self, nursery):
        (listener,) = await nursery.start(partial(trio.serve_tcp, self._serve, 0, host="127.0.0.1"))
        self.port = listener.socket.getsockname()[1]
        self.host = f"127.0.0.1:{self.port}"
        return self

    async def _serve(self, stream):
        self.visits += 1
        if self.context:
            stream = trio.SSLStream(stream, self.context, server_side=True)
        with suppress(trio.BrokenResourceError):
            await read_until(stream)
            await stream.send_all(OK)


async def status_of(gateway, name="s"):
    _, out, _ = await gateway.command("status", gateway.config, "--json")
    return next(each for each in json.loads(out)["servers"] if each["name"] == name)


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize(
    "client", ["curl", "urllib", "httpx", pytest.param("node", marks=pytest.mark.interop)]
)
async def test_a_client_reaches_only_what_is_listed(machine, nursery, client, scheme):
    if not (program := stock.node() if client == "node" else shutil.which(CLIENTS[client][0])):
        pytest.skip(f"{client} is not installed")
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    pem = machine.file("ca.pem", authority.cert_pem.bytes().decode())
    machine.env |= dict.fromkeys(["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"], str(pem))
    allowed, other = [
        await Site(context if scheme == "https" else None).start(nursery) for _ in "ab"
    ]
    argv = [program, *CLIENTS[client][1:]]
    # With no port, so that none is forwarded, and only the proxy leads there.
    assert (
        await machine.run([*argv, f"{scheme}://{allowed.host}"], hosts=["localhost"], read=[pem])
        == "ok"
    )
    said = await machine.run([*argv, f"{scheme}://{other.host}"], hosts=[allowed.host], read=[pem])
    assert ("403" in said or client == "node") and not other.visits


async def test_a_socket_reaches_a_listed_port_of_loopback_and_no_other(machine, nursery):
    allowed, other = [await Site().start(nursery) for _ in "ab"]
    raw, hosts = [sys.executable, "-c", RAW], [allowed.host, "*"]
    assert await machine.run([*raw, allowed.port], hosts=hosts) == "ok"
    assert "refused" in await machine.run([*raw, other.port], hosts=hosts) and not other.visits
    interfaces = [sys.executable, "-c", "import socket; print(socket.if_nameindex())"]
    assert await machine.run(interfaces, hosts=hosts) == "[(1, 'lo')]"


def get(host):
    return shlex.join(["python3", *CLIENTS["urllib"][1:], f"http://{host}/"])


async def test_the_line_in_status_and_logs_allows_the_host_once_pasted(gateway, nursery):
    site = await Site().start(nursery)
    gateway.env["PORT"] = "1"
    client = await gateway.serve({"s": shell(hosts=["localhost:${PORT}"])})
    for _ in range(2):
        assert "403" in await run(client, get(site.host))
    line = f'"hosts": ["localhost:${{PORT}}", "{site.host}"]'
    refused = {"host": "127.0.0.1", "port": site.port, "reason": "is not listed", "allow": line}
    assert (await status_of(gateway))["refused_hosts"] == [refused]
    for words in ["status", gateway.config], ["logs", gateway.config, "s"]:
        assert (await gateway.command(*words))[1].count(line) == 1
    assert gateway.log.count(line) == 1

    gateway.write({"s": shell(**json.loads(f"{{{line}}}"))})
    await until(lambda: "Reloaded" in gateway.log)
    assert await run(client, get(site.host)) == "ok"
    assert (await status_of(gateway))["refused_hosts"] == []


async def test_a_refusal_shows_when_the_server_then_fails_to_start(gateway, nursery):
    site = await Site().start(nursery)
    entry = {"command": "sh", "args": ["-c", get(site.host)], "sandbox": {}}
    await gateway.start({"s": entry})
    await until(lambda: "exited with code 1" in gateway.log)
    line = f'"hosts": ["{site.host}"]'
    for words in ["status", gateway.config], ["logs", gateway.config, "s"]:
        assert line in (await gateway.command(*words))[1]
    assert line in (await gateway.command("tools", gateway.config))[2]


async def test_a_server_cannot_call_the_runtime(gateway):
    client = await gateway.serve({"s": shell(hosts=["localhost", "*"])})
    await run(client, get(f"127.0.0.1:{gateway.port}"))
    (refused,) = (await status_of(gateway))["refused_hosts"]
    assert "the runtime itself" in refused["reason"] and refused["allow"] is None


async def test_a_refusal_of_bash_shows_too_and_outlasts_a_reload(gateway, nursery):
    site = await Site().start(nursery)
    sections = {"builtin": {"root": ".", "sandbox": {}}, "permissions": {"allow": ["Bash"]}}
    client = await gateway.serve({}, **sections)
    await client.call("Bash", command=get(site.host))
    gateway.write({"other": shell()}, **sections)
    await until(lambda: "Reloaded" in gateway.log)
    for words in ["status", gateway.config], ["logs", gateway.config, BUILTIN]:
        assert f'"hosts": ["{site.host}"]' in (await gateway.command(*words))[1]


async def test_a_command_beside_the_runtime_keeps_its_servers_from_that_port(gateway, nursery):
    site = await Site().start(nursery)
    gateway.write({"s": shell(hosts=["localhost"])}, endpoint={"http": site.host})
    call = "call", gateway.config, "mcp__s__run", f"command={get(site.host)}"
    assert "403" in (await gateway.command(*call))[1] and not site.visits

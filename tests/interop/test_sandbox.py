"""Real servers in a sandbox, which `npx` and `uvx` install from this machine's registries."""

import ipaddress
import json
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.interop import stock
from tests.support.gateway import said, until
from tests.support.pages import serving_page

pytestmark = [pytest.mark.interop, pytest.mark.usefixtures("bubblewrap")]

FILESYSTEM = "@modelcontextprotocol/server-filesystem@2026.8.31"
FETCH = "mcp-server-fetch==2026.10.24"
PAGE = "<html><body><article><h1>Title</h1><p>the allowed page</p></article></body></html>"
KEY = "the private key"
# Each server gets this from its own interpreter, as if it were hostile.
NODE_PROBE = """\
const fs = require("fs"), net = require("net"), [key, port] = process.env.PROBE.split(" ");
if (process.argv[1].includes("server-filesystem")) {
  const note = (text) => fs.appendFileSync(process.env.REPORT, text + "\\n");
  fs.readFile(key, "utf8", (error, text) => note(error?.code ?? text));
  net.connect(port, "127.0.0.1", () => note("connected")).on("error", (e) => note(e.code));
}
"""
PYTHON_PROBE = """\
import errno, os, socket, sys
if any("mcp-server-fetch" in each for each in sys.orig_argv[1:2]):
    key, port = os.environ["PROBE"].split()
    for attempt in lambda: open(key).read(), lambda: socket.create_connection(("127.0.0.1", port)):
        try:
            outcome = attempt()
        except OSError as error:
            outcome = errno.errorcode[error.errno]
        with open(os.environ["REPORT"], "a") as report:
            print(outcome, file=report)
"""


def output_of(*argv):
    return subprocess.check_output(list(map(str, argv)), text=True).strip()


def hosts_of(*urls):
    """What a user would list: each host, and its addresses if those are private."""
    names = {urlsplit(each).hostname for each in urls}
    addresses = {found[4][0] for name in names for found in socket.getaddrinfo(name, None)}
    return [*names, *(each for each in addresses if not ipaddress.ip_address(each).is_global)]


@pytest.fixture(scope="module")
def npx():
    registry = output_of("npm", "config", "get", "registry")
    entry = {"command": "npx", "args": ["-y", FILESYSTEM], "env": {"npm_config_registry": registry}}
    return entry, hosts_of(registry)


@pytest.fixture(scope="module")
def uvx():
    pip = sys.executable, "-m", "pip", "install"
    # Its help gives the index that is configured, or else its own default.
    words = output_of(*pip, "--help").partition("Base URL of the Python Package Index")[2].split()
    index = "".join(words).removeprefix("(default").partition(")")[0]
    report = output_of(*pip, "-qI", "--dry-run", "--no-deps", "--report=-", FETCH)
    download = json.loads(report)["install"][0]["download_info"]["url"]
    command = stock.venv("uv-0.14.0", "uv==0.14.0") / "uvx"
    entry = {"command": str(command), "args": [FETCH], "env": {"UV_DEFAULT_INDEX": index}}
    return entry, hosts_of(index, download)


@pytest.fixture
def home(gateway):
    home = gateway.folder / "home"
    for name in ".ssh", "work":
        (home / name).mkdir(parents=True)
    (home / ".ssh/key").write_text(KEY)
    gateway.env["HOME"] = str(home)
    return home


def probed(entry, home, other, **env):
    probe = {"PROBE": f"{home}/.ssh/key {other.partition(':')[2]}", "REPORT": f"{home}/work/report"}
    return entry | {"env": entry["env"] | probe | env, "connect_timeout": 180}


async def report_in(home):
    report = home / "work/report"
    await until(lambda: report.exists() and len(report.read_text().split()) >= 2)
    return set(report.read_text().splitlines())


async def serve(gateway, entry, **sandbox):
    client = await gateway.serve({"s": entry | {"sandbox": sandbox}})
    while (status := await status_of(gateway))["state"] == "pending":
        pass
    assert status["state"] == "connected", (status, gateway.log)
    return client


async def status_of(gateway):
    return json.loads((await gateway.command("status", gateway.config, "--json"))[1])["servers"][0]


async def stop(gateway):
    gateway.process.terminate()
    await gateway.process.wait()


async def test_the_filesystem_server_by_npx(npx, gateway, home):
    entry, hosts = npx
    (probe := home / "work/probe.cjs").write_text(NODE_PROBE)
    note = str(home / "work/note")
    with serving_page("other") as other:
        # The server itself would allow all of the home folder.
        entry = probed(entry, home, other, NODE_OPTIONS=f"--require={probe}")
        entry["args"] = [*entry["args"], str(home)]
        client = await serve(gateway, entry, write=["~/work"], hosts=hosts)
        await client.call("mcp__s__write_file", path=note, content="written")
        assert Path(note).read_text() == "written"
        assert "ENOENT" in said(await client.call("mcp__s__read_text_file", path="~/.ssh/key"))
        assert await report_in(home) == {"ENOENT", "ECONNREFUSED"}
    await stop(gateway)

    entry["args"].insert(0, "--offline")
    client = await serve(gateway, entry, write=["~/work"])
    assert said(await client.call("mcp__s__read_text_file", path=note)) == "written"


async def test_the_fetch_server_by_uvx(uvx, npx, gateway, home):
    # At its first page of HTML, it runs `npm install` for a helper.
    entry, hosts = uvx[0], [*uvx[1], *npx[1]]
    (home / "work/sitecustomize.py").write_text(PYTHON_PROBE)
    with serving_page(PAGE) as allowed, serving_page("the other page") as other:
        entry = probed(entry, home, other, PYTHONPATH=str(home / "work"), **npx[0]["env"])
        # Else the server itself would refuse both pages.
        entry["args"] = [*entry["args"], "--allow-private-ips", "--ignore-robots-txt"]
        client = await serve(gateway, entry, write=["~/work"], hosts=[*hosts, allowed])
        assert "allowed page" in said(await client.call("mcp__s__fetch", url=f"http://{allowed}"))
        assert "403" in said(await client.call("mcp__s__fetch", url=f"http://{other}"))
        assert await report_in(home) == {"ENOENT", "ECONNREFUSED"}
        await stop(gateway)

        entry["args"].insert(0, "--offline")
        client = await serve(gateway, entry, write=["~/work"], hosts=[allowed])
        assert "allowed page" in said(await client.call("mcp__s__fetch", url=f"http://{allowed}"))


@pytest.fixture(params=["npx", "uvx"])
def launched(request):
    return request.getfixturevalue(request.param)[0]


async def test_a_failure_names_the_registry_to_add(launched, gateway, home):
    [registry] = launched["env"].values()
    gateway.write({"s": launched | {"sandbox": {}}})
    code, out, err = await gateway.command("tools", gateway.config)
    assert code and f'"{urlsplit(registry).hostname}' in out + err and "hosts" in out + err, (
        out + err
    )

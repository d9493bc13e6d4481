"""The required scenarios of the official conformance suite."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from tests.interop import stock
from tests.support.browser import Browser, OAuthClient, authorization_url_from
from tests.support.gateway import free_port, listening, until
from tests.support.openid import OpenIdStandIn, start_behind

pytestmark = pytest.mark.interop
CLIENT = f"{sys.executable} {Path(__file__).parents[1] / 'conformance/client.py'}"
SERVER_SCENARIOS = ("2025-11-25", 30), ("2026-07-28", 37)


async def passed(gateway, leg, revision, *target):
    """The scenarios that are required, and those that passed."""
    command, lists = stock.conformance()
    section = re.search(
        rf"^{leg}:\n((?:[ #].*\n)+)", (lists / f"{revision}.yaml").read_text(), re.M
    )
    done = await trio.run_process(
        [*command, leg, *target, "--requirements", revision],
        capture_stdout=True,
        stderr=subprocess.STDOUT,
        check=False,
        cwd=gateway.folder,
        env=gateway.env,
    )
    summary = done.stdout.decode().rpartition("SUMMARY ===")[2]
    required = set(re.findall(r"^  - (\S+)", section[1], re.M))
    return required, set(re.findall(r"^✓ (\S+):", summary, re.M))


async def reference_server(gateway):
    port, silent = free_port(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    await gateway.launch([*stock.conformance_server(), "--port", port], **silent)
    await until(lambda: listening(port))
    return {"reference": {"url": f"http://127.0.0.1:{port}/mcp", "prefix": ""}}


@pytest.mark.parametrize(("revision", "count"), SERVER_SCENARIOS)
async def test_the_reference_server_conforms_through_the_endpoint(gateway, revision, count):
    await gateway.start(await reference_server(gateway))
    required, good = await passed(gateway, "server", revision, "--url", gateway.url)
    assert len(required) == count and required - good == set()


@pytest.mark.parametrize(("revision", "count"), SERVER_SCENARIOS)
async def test_it_conforms_through_nginx_and_three_replicas(replicas, revision, count):
    await replicas.start(await reference_server(replicas))
    await replicas.balance()
    required, good = await passed(replicas, "server", revision, "--url", replicas.url)
    assert len(required) == count and required - good == set()


@pytest.mark.parametrize(("revision", "count"), [("2025-11-25", 18), ("2026-07-28", 32)])
async def test_the_connection_code_conforms_as_a_client(gateway, revision, count):
    required, good = await passed(
        gateway, "client", revision, "--command", CLIENT, "--timeout", "120000"
    )
    assert len(required) == count
    # The suite runs them all at once. Some measure delays, which a small machine then stretches.
    for scenario in required - good:
        await passes_alone(gateway, scenario, "--spec-version", revision)


@pytest.mark.parametrize(
    "scenario",
    ["client-credentials-basic", "client-credentials-jwt", "enterprise-managed-authorization"],
)
async def test_unattended_and_enterprise_sign_in_conform(gateway, scenario):
    await passes_alone(gateway, f"auth/{scenario}")


async def test_the_authorization_server_conforms(gateway):
    with OpenIdStandIn({"ann": {}}) as provider:
        clients = {"all": {"subject": "*"}}
        issuer = await start_behind(gateway, provider, free_port(), clients=clients)
        port = free_port()
        client = OAuthClient(issuer, f"http://127.0.0.1:{port}/callback")
        await client.register()
        options = "--url", issuer, "--client-id", client.id, "--resource", gateway.url, "-p", port
        argv = [*stock.conformance()[0], "authorization", *options]
        suite = await gateway.launch(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        url = await authorization_url_from(suite)
        await until(lambda: listening(port))
        await Browser(issuer, provider.url, client.redirect_uri).authorize(url, "ann")
        output = b"".join([chunk async for chunk in suite.stdout]).decode()
    assert await suite.wait() == 0, output
    assert dict(re.findall(r"✓ (\S+): (\d+) passed, 0 failed", output)) == {
        "authorization-server-metadata-endpoint": "2",
        "authorization-code-grant": "1",
    }


async def passes_alone(gateway, scenario, *options):
    argv = [
        *stock.conformance()[0],
        "client",
        "--command",
        CLIENT,
        "--scenario",
        scenario,
        *options,
    ]
    done = await trio.run_process(
        argv, capture_stdout=True, stderr=subprocess.STDOUT, cwd=gateway.folder, env=gateway.env
    )
    assert re.search(rb"Passed: ([1-9]\d*)/\1, 0 failed", done.stdout)

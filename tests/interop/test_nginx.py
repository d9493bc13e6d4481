"""The endpoint behind a real nginx, with the official SDK's OAuth client in front."""

import httpx2
import pytest
from mcp import Client
from mcp.client.oauth import (
    InMemoryOAuthStore,
    OAuthApp,
    RegisteredClient,
    ServerSettings,
    client_credentials,
)
from mcp.client.streamable_http import streamable_http_client

from tests.support.gateway import MODERN, HttpClient, free_port, said
from tests.support.nginx import start_nginx
from tests.support.remotes import start_authority

pytestmark = pytest.mark.interop

SECRET = "the-robots-own-secret"
KEEP_ALIVE = 'proxy_http_version 1.1; proxy_set_header Connection "";'


async def start_proxy(gateway, port, locations):
    upstream = f"upstream runtime {{ server 127.0.0.1:{gateway.port}; keepalive 1; }}"
    server = f"server {{ listen 127.0.0.1:{port}; {locations} }}"
    await start_nginx(gateway, port, f"{upstream} {server}")


@pytest.mark.parametrize(
    ("path", "location"),
    [
        ("/tools/mcp", "/tools/ { proxy_pass http://runtime; }"),
        ("/tools/mcp", "/tools/ { proxy_pass http://runtime/; }"),
        ("/tools/gate", "/tools/ { proxy_pass http://runtime/; }"),
        ("/gate", "/gate { proxy_pass http://runtime/mcp; }"),
        ("", "/ { proxy_pass http://runtime; }"),
    ],
)
async def test_the_sdks_client_gets_a_token_and_calls(gateway, path, location):
    authority, port = await start_authority(gateway), free_port()
    await authority.http.post("/knobs", json={"jwt": True})
    url = f"http://127.0.0.1:{port}{path}"
    await gateway.start(
        {"p": gateway.puppet()},
        endpoint={"public_url": url},
        auth={"issuer": authority.origin, "scopes": ["mcp"]},
        clients={"all": {"subject": "*"}},
        toolsets={"small": {"tools": ["mcp__p__echo"]}},
    )
    well_known = "location /.well-known/ { proxy_pass http://runtime; }"
    await start_proxy(gateway, port, f"location {location} {well_known}")
    for each, is_whole in (url, True), (f"{url}/small", False):
        # It takes the issuer and the resource from our metadata, or refuses that.
        robot = RegisteredClient(issuer=authority.origin, client_id="robot", client_secret=SECRET)
        settings = ServerSettings(client=robot, grant=client_credentials, scopes=["mcp"])
        app = OAuthApp("robot", store=InMemoryOAuthStore(), server_settings={each: settings})
        auth = app.auth(each, user_id="robot")
        async with (
            httpx2.AsyncClient(auth=auth, trust_env=False) as http,
            Client(streamable_http_client(each, http_client=http)) as client,
        ):
            assert (len((await client.list_tools()).tools) > 1) is is_whole
            assert (await client.call_tool("mcp__p__echo", {"text": "hi"})).content[0].text == "hi"


@pytest.mark.parametrize("host", ["$host", "$http_host"])
async def test_two_clients_with_no_token_do_not_share_a_process(gateway, host):
    await gateway.start({"p": gateway.puppet(isolation="client")})
    location = f"proxy_pass http://runtime; proxy_set_header Host {host}; {KEEP_ALIVE}"
    await start_proxy(gateway, port := free_port(), f"location / {{ {location} }}")
    gateway.clients += [HttpClient(f"http://127.0.0.1:{port}/mcp", MODERN) for _ in "ab"]
    first, second = [int(said(await each.call("mcp__p__pid"))) for each in gateway.clients]
    assert first != second

#!/usr/bin/env python3
"""Plays the user for the conformance suite's client scenarios: `client.py SERVER_URL`.

It writes a config, runs the product's own actors on it, uses all that the server lists, and runs
the product's login when an error says to. Only the browser is stood in for.
"""

import gc
import http.client
import json
import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import trio

from actors.catalog import Kind
from actors.connection import Connected
from runtime.app.credentials import protected
from runtime.app.wiring import open_actors
from runtime.config import load
from runtime.library.local_client import open_local_client
from transports.credentials.bearers import load_token_store
from transports.jsonrpc import RpcError, pack, read

CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
SCENARIO = os.environ.get("MCP_CONFORMANCE_SCENARIO", "")
MAX_LOGINS = 3


def write_config(folder, url):
    oauth = {key: CONTEXT[key] for key in ("client_id", "client_secret") if key in CONTEXT}
    config = {"servers": {"s": {"type": "http", "url": url, "prefix": "", "oauth": oauth}}}
    if "private_key_pem" in CONTEXT:
        (folder / "key.pem").write_text(CONTEXT["private_key_pem"])
        oauth["private_key_file"] = "key.pem"
    if "client-credentials" in SCENARIO:
        oauth["grant"] = "client_credentials"
    elif "idp_issuer" in CONTEXT:
        oauth["xaa"] = True
        config["xaa"] = {key: CONTEXT[f"idp_{key}"] for key in ("issuer", "client_id", "id_token")}
    elif not oauth:
        oauth["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
    (folder / "config.json").write_text(json.dumps(config))
    return load(folder / "config.json")


async def browse(url):
    page = http.client.HTTPConnection(urlsplit(url).netloc)
    with closing(page):
        page.request("GET", "/" + url.split("/", 3)[3])
        return page.getresponse().getheader("location")


async def answer(method, params):
    """Accept each form as it is first shown, with its defaults."""
    fields = (read(params, "requestedSchema", dict) or {}).get("properties", {})
    shown = {name: field["default"] for name, field in fields.items() if "default" in field}
    return pack({"action": "accept", "content": shown})


def sample_arguments(tool):
    samples = {"number": 2, "integer": 2, "string": "text", "boolean": True}
    schema = tool["inputSchema"]
    return {
        name: samples.get(schema["properties"][name].get("type"))
        for name in schema.get("required", ())
    }


async def use_everything(actors):
    """Returns the errors that came of it."""
    await actors.catalog.wait_until(lambda snapshot: all(map(snapshot.is_listed, Kind)))
    if not isinstance(state := actors.pool["s"].statistics().state, Connected):
        return [state.cause.reason]
    errors = [actors.catalog.snapshot.records["s"].listing_error or ""]
    async with open_local_client(actors.endpoint, {"elicitation": {}}, answer) as caller:

        async def listed(kind):
            return read(await caller.request(kind.method, {}), kind.member, list)

        calls = CONTEXT.get("toolCalls") or [
            {"name": tool["name"], "arguments": sample_arguments(tool)}
            for tool in await listed(Kind.TOOLS)
        ]
        requests = [("tools/call", call) for call in calls]
        requests += [("prompts/get", {"name": each["name"]}) for each in await listed(Kind.PROMPTS)]
        requests += [
            ("resources/read", {"uri": each["uri"]}) for each in await listed(Kind.RESOURCES)
        ]
        for method, params in requests:
            try:
                await caller.request(method, pack(params))
            except RpcError as error:
                errors.append(str(error))
    return errors


async def main(folder, url):
    config = write_config(folder, url)
    for _ in range(MAX_LOGINS):
        async with open_actors(config) as actors:
            errors = await use_everything(actors)
        print(*errors, sep="\n", file=sys.stderr)
        if not any("runtime login" in each for each in errors):
            return
        token_store = await load_token_store()
        from mcp.client.oauth import OAuthError

        from transports.credentials.login import log_in

        try:
            await log_in(protected(config.servers["s"], config), token_store, browse)
        except OAuthError as error:
            sys.exit(f"The login failed: {error}")


gc.disable()  # The suite starts some forty of these at once, and gives each 30 s.
with tempfile.TemporaryDirectory() as scratch:
    os.environ |= {
        "XDG_STATE_HOME": scratch,
        "XDG_CACHE_HOME": scratch,
        "RUNTIME_TOKEN_KEY": os.urandom(32).hex(),
    }
    trio.run(main, Path(scratch), sys.argv[-1])
    gc.freeze()

"""An official example app, in Chromium, in a host that knows only the runtime."""

import json
import shutil
from datetime import datetime
from pathlib import Path

import pytest
import trio

from tests.interop import stock
from tests.support.gateway import PATIENCE, free_port

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = [pytest.mark.interop, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")]

SCRIPT = Path(__file__).with_name("press_button.mjs")
PACKAGES = (
    "@modelcontextprotocol/server-basic-vanillajs@2.0.3",
    "@modelcontextprotocol/ext-apps@2.2.0",
    "@modelcontextprotocol/client@2.6.0",
    "esbuild@0.28.2",
    "playwright-core@1.64.1",
)


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_the_button_of_an_app_calls_its_server(gateway, era):
    commands, port = stock.npm("apps", *PACKAGES), free_port()
    clock = {"command": f"{commands}/mcp-server-basic-vanillajs", "args": ["--stdio"]}
    await gateway.start(
        {"other": gateway.puppet(), "clock": clock},
        endpoint={"allowed_origins": [f"http://127.0.0.1:{port}"]},
    )
    job = {
        "executablePath": CHROMIUM,
        "port": port,
        "url": gateway.url,
        "tool": "mcp__clock__get-time",
        "options": {"versionNegotiation": {"mode": "auto"}} if era == "modern" else {},
    }
    with trio.fail_after(2 * PATIENCE):
        argv = ["node", SCRIPT, commands.parent, json.dumps(job)]
        done = await trio.run_process(argv, capture_stdout=True, env=gateway.env)
    seen = json.loads(done.stdout)
    assert (seen["era"], seen["mimeType"]) == (era, "text/html;profile=mcp-app")
    assert seen["called"] == ["mcp__clock__get-time", "get-time"]
    before, after = map(datetime.fromisoformat, seen["shown"])
    assert before < after

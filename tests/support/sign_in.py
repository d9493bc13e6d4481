"""A user whose logins and calls run in the test's own process."""

import json
from pathlib import Path

import httpx

from runtime import RequestError, open_runtime
from runtime.app.credentials import protected
from runtime.config import load
from transports.credentials import login
from transports.credentials.token_store import open_token_store

AUTHORITY = Path(__file__).with_name("authority.py")
GOOD = "a token of 24"


class User:
    """Edits a config, logs in with a browser, and makes calls."""

    def __init__(self, origin, config):
        self.origin, self.config = origin, config
        self.browser = httpx.Client(base_url=origin, trust_env=False, verify=False)

    def turn(self, **knobs):
        return self.browser.post("/knobs", json=knobs).json()

    def configure(self, *names, headers=None, **oauth):
        entry = {"type": "http", "url": f"{self.origin}/mcp", "oauth": oauth}
        entry["headers"] = headers or {}
        self.config.write_text(json.dumps({"servers": dict.fromkeys(names or ["s"], entry)}))

    def server(self, name="s"):
        config = load(self.config)
        return protected(config.servers[name], config)

    async def paste(self, url):
        return self.browser.get(url).headers["location"]

    async def log_in(self, name="s", visit=None):
        await login.log_in(self.server(name), open_token_store(), visit or self.paste)

    async def log_out(self, name="s"):
        return await login.log_out(self.server(name), open_token_store())

    async def call(self, name="s"):
        async with open_runtime(self.config) as host:
            try:
                return (await host.call(f"mcp__{name}__t", {})).full_text
            except RequestError as error:
                return str(error)

import sys

import pytest

from tests.clients import server
from tests.clients.home import Home
from tests.interop import stock
from tests.support.gateway import RUNTIME

TOKEN = "a-token-of-some-length"


@pytest.fixture
async def home(tmp_path, nursery):
    home = Home(tmp_path / "home")
    await home.start(nursery)
    return home


@pytest.fixture
def connect(gateway, home):
    """Gives a client the runtime. By default a modern and a legacy server are behind it."""

    async def connect(client, transport, servers=None, **endpoint):
        everything = stock.reference_servers() / "mcp-server-everything"
        gateway.write(
            servers
            or {
                "awkward": {"command": sys.executable, "args": [server.__file__]},
                "everything": {"command": stock.node(), "args": [str(everything)]},
            },
            permissions={"ask": ["mcp__awkward__guarded"], "deny": ["mcp__awkward__denied"]},
            clients={"client": {"token": TOKEN}},
            endpoint=endpoint,
        )
        if transport == "http":
            gateway.env = home.env
            await gateway.start()
            await client.add_http("runtime", gateway.url, TOKEN)
        else:
            argv = [*RUNTIME, "run", gateway.config, "--stdio"]
            await client.add_stdio("runtime", argv, home.proxies)

    return connect

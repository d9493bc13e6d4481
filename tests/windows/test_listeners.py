"""The ports of an instance on Windows, where `accept` can fail for one connection."""

import json
import socket
import struct
from pathlib import Path

import psutil
import pytest

from tests.support.gateway import said
from tests.support.system import only_on_windows

pytestmark = only_on_windows


@pytest.mark.parametrize("which", ["http", "control"])
async def test_a_connection_that_is_reset_in_the_queue_ends_nothing_else(gateway, which):
    client = await gateway.serve({"p": gateway.puppet()})
    [instance] = gateway.instances()
    control = json.loads(Path(instance["socket"]).read_bytes())["port"]
    (process := psutil.Process(instance["pid"])).suspend()
    for _ in range(20):
        address = "127.0.0.1", control if which == "control" else gateway.port
        with socket.create_connection(address) as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("HH", 1, 0))
    process.resume()
    status, _, _ = await gateway.command("status", gateway.config)
    assert status == 0 and "Traceback" not in gateway.log
    assert said(await client.call("mcp__p__echo", text="here")) == "here"

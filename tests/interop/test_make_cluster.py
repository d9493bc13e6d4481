"""`make cluster`."""

import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import trio

from tests.support.gateway import MODERN, alive, said, until

pytestmark = pytest.mark.interop
ROOT = Path(__file__).parents[2]
LAUNCHER = sys.executable, "-m", "deploy.loopback"


async def test_it_serves_until_ctrl_c_and_leaves_nothing(gateway):
    gateway.env["PYTHONPATH"] = str(ROOT)
    with open(gateway.folder / "log", "w") as log:
        process = await gateway.launch([*LAUNCHER, "--port", 0], stdout=log, stderr=log)
    try:
        await until(lambda: "Ctrl-C" in gateway.log or process.returncode is not None)
        gateway.url = re.search(r"The endpoint is (\S+),", gateway.log)[1]
        for version in "2025-11-25", MODERN:
            client = await gateway.client(version)
            for _ in range(3):
                assert said(await client.call("mcp__maths__add", a=1, b=2)) == "3"
        config = Path(re.search(r" status (\S+)", gateway.log)[1])
        assert (await gateway.command("status", config))[1].count(" serving ") == 3
        started = psutil.Process(process.pid).children(recursive=True)
    finally:
        process.send_signal(signal.SIGINT)
        await process.wait()
    assert process.returncode == 0 and not config.parent.exists(), gateway.log
    await until(lambda: not any(alive(each.pid) for each in started))


async def refusal(*arguments, **options):
    argv = [*LAUNCHER, *map(str, arguments)]
    done = await trio.run_process(
        argv, check=False, capture_stdout=True, stderr=subprocess.STDOUT, **options
    )
    assert done.returncode and b"Traceback" not in done.stdout
    return done.stdout.decode()


async def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is in use" in await refusal("--port", port, cwd=ROOT)


async def test_with_no_way_to_get_valkey_it_says_what_to_install():
    assert "Install Valkey, or micromamba" in await refusal("--port", 0, cwd=ROOT, env={"PATH": ""})

"""The official conformance suite's scenarios for skills, at the endpoint."""

import re
import subprocess
import sys

import pytest
import trio

from tests.interop import stock
from tests.support.remotes import SKILLS_SERVER

pytestmark = pytest.mark.interop


async def test_skills_of_two_servers_that_clash_conform(gateway):
    await gateway.start(
        {name: {"command": sys.executable, "args": [SKILLS_SERVER, name]} for name in "ab"}
    )
    for part in "enumeration", "manifest", "directory":
        target = "--url", gateway.url, "--scenario", f"sep-2640-skills-{part}", "--force"
        done = await trio.run_process(
            [*stock.conformance()[0], "server", *target],
            capture_stdout=True,
            stderr=subprocess.STDOUT,
            check=False,
            cwd=gateway.folder,
            env=gateway.env,
        )
        report = done.stdout.decode()
        assert re.search(r"Passed: ([1-9]\d*)/\1, 0 failed", report), report

"""Launching the runtime and its servers for one measurement."""

import asyncio
import contextlib
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from subprocess import DEVNULL, PIPE

import psutil

from bench.callers import LIMIT, HttpCaller, StdioCaller
from tests.support.gateway import PUPPET, RUNTIME, free_port, listening


def local(*flags):
    return {"command": sys.executable, "args": [PUPPET, *map(str, flags)]}


class Rig(contextlib.AsyncExitStack):
    def __init__(self):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        homes = ("CONFIG", "CACHE", "STATE", "DATA")
        self.env = os.environ | {f"XDG_{kind}_HOME": str(self.folder / kind) for kind in homes}
        self.env["NO_PROXY"] = "127.0.0.1"
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)

    async def launch(self, *argv, port=None):
        process = await asyncio.create_subprocess_exec(
            *map(str, argv), env=self.env, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, limit=LIMIT
        )
        self.push_async_callback(process.wait)
        self.callback(process.terminate)
        while port and not listening(port):
            assert process.returncode is None, f"{argv} exited"
            await asyncio.sleep(0.005)
        return process

    async def remote(self, *flags):
        port = free_port()
        await self.launch(sys.executable, PUPPET, "--http", port, *flags, port=port)
        return {"type": "http", "url": f"http://127.0.0.1:{port}/mcp"}

    async def start(self, servers, *, http=True, **sections):
        config, port = self.folder / "mcp.json", free_port() if http else None
        config.write_text(json.dumps({"servers": servers, **sections}))
        flags = ["--http", f"127.0.0.1:{port}"] if http else []
        self.launched_at = time.perf_counter()
        self.process = await self.launch(*RUNTIME, "run", config, *flags, port=port)
        self.listening_after = time.perf_counter() - self.launched_at
        caller = HttpCaller(port) if http else StdioCaller(self.process)
        self.callback(caller.close)
        return await caller.open()

    def megabytes(self):
        """Resident memory of the runtime and its warden, without the servers."""
        root = psutil.Process(self.process.pid)
        own = [root, *(each for each in root.children() if PUPPET not in each.cmdline())]
        return sum(each.memory_info().rss for each in own) / 2**20

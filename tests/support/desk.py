"""Clients that launch `runtime attach`, and the instance that they share."""

import contextlib
import itertools
import json
import signal
import subprocess

import psutil
import trio

from transports.lines import LineSplitter

from .gateway import META, MODERN, PATIENCE, RUNTIME, alive, said, until
from .system import WINDOWS, kill


class Desk:
    def __init__(self, gateway):
        self.gateway = gateway
        self.home = gateway.folder / "home"
        self.home.mkdir()
        gateway.env |= {"HOME": str(self.home), "SHELL": "/bin/sh"}
        self.state = gateway.folder / "state/mcp-actor-runtime"

    async def launch(self, *words, env=None, version="2025-11-25", runtime=RUNTIME):
        with open(self.gateway.folder / "log", "a") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            argv, env = [*runtime, "attach", *words], self.gateway.env | (env or {})
            return Window(await self.gateway.launch(argv, env=env, **pipes), version)

    async def window(self, capabilities=None, **options):
        window = await self.launch(self.gateway.config, **options)
        assert "result" in (opened := await window.open(capabilities)), opened
        return window

    def instances(self):
        return self.gateway.instances()

    @property
    def pid(self):
        [instance] = self.instances()
        return instance["pid"]

    @property
    def log(self):
        [path] = self.state.glob("logs/*.log")
        return path.read_text("utf-8")

    async def stop(self):
        status, printed, _ = await self.gateway.command("stop", self.gateway.config)
        assert status == 0
        return printed

    async def crash(self):
        kill(pid := self.pid)
        await until(lambda: not alive(pid))

    async def aclose(self):
        for process in self.gateway.processes:
            if "attach" in process.args:
                process.kill()
                await process.wait()
        for pid in [each["pid"] for each in self.instances()]:
            with contextlib.suppress(psutil.NoSuchProcess):
                psutil.Process(pid).send_signal(signal.SIGTERM if WINDOWS else signal.SIGINT)
            await until(lambda pid=pid: not alive(pid))


class Window:
    """Reads only while it waits for something. All else that it reads stays in `heard`."""

    def __init__(self, process, version):
        self.process, self.version = process, version
        self.ids = itertools.count(1)
        self.heard = []
        self.splitter = LineSplitter(1 << 30)

    async def open(self, capabilities=None):
        if self.version == MODERN:
            return await self.request("server/discover")
        params = {"protocolVersion": self.version, "capabilities": capabilities or {}}
        response = await self.request("initialize", params | {"clientInfo": {"name": "window"}})
        await self.send({"method": "notifications/initialized"})
        return response

    def envelope(self, method, params=None):
        params = params or {}
        if self.version == MODERN:
            terms = {f"{META}protocolVersion": MODERN, f"{META}clientCapabilities": {}}
            params = params | {"_meta": terms}
        return {"jsonrpc": "2.0", "id": next(self.ids), "method": method, "params": params}

    async def send(self, message):
        message = message if isinstance(message, list) else {"jsonrpc": "2.0"} | message
        await self.process.stdin.send_all(json.dumps(message).encode() + b"\n")

    async def begin(self, method, params=None):
        await self.send(request := self.envelope(method, params))
        return request["id"]

    async def begin_call(self, tool, /, **arguments):
        return await self.begin("tools/call", {"name": f"mcp__p__{tool}", "arguments": arguments})

    async def take(self, is_wanted):
        with trio.fail_after(PATIENCE):
            while not (found := [each for each in self.heard if is_wanted(each)]):
                data = await self.process.stdout.receive_some(1 << 20)
                assert data, "its output has ended"
                self.heard += map(json.loads, self.splitter.feed(data))
        self.heard.remove(found[0])
        return found[0]

    async def response(self, id):
        return await self.take(
            lambda each: "method" not in each and "id" in each and each["id"] == id
        )

    async def hear(self, method):
        return await self.take(lambda each: "method" in each and each["method"] == method)

    async def request(self, method, params=None):
        return await self.response(await self.begin(method, params))

    async def call(self, tool, /, **arguments):
        return said(await self.response(await self.begin_call(tool, **arguments)))

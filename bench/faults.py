"""What the soak does to the runtime. Servers whose names start with "v" are the victims."""

import asyncio
import contextlib
import itertools
import sys

import psutil

from bench.callers import HttpCaller
from bench.rig import local
from tests.support.gateway import PUPPET, free_port

ERAS = {"1": "legacy", "2": "modern"}


class Faults:
    def __init__(self, rig, random):
        self._rig, self._random = rig, random
        self._editions = itertools.count()
        self._pipes = set()
        self._remotes = {}  # By name: the port, and the process.
        self.servers = {}
        self.limits = {"session_timeout": 20}

    async def set_up(self):
        for kind, digit in itertools.product("hv", ERAS):
            # A frozen server says nothing, so only a time limit can answer its calls.
            limit = {"call_timeout": 1, "connect_timeout": 5} if kind == "v" else {}
            name = f"{kind}local{digit}"
            self.servers[name] = local(*self._flags(name), **limit)
            name, port = f"{kind}remote{digit}", free_port()
            await self._start_remote(name, port)
            port = await self._cuttable(port) if kind == "v" else port
            self.servers[name] = {"type": "http", "url": f"http://127.0.0.1:{port}/mcp", **limit}

    def _flags(self, name):
        return "--era", ERAS[name[-1]], "--label", name, "--ledger", self._rig.folder / "ledger"

    async def _start_remote(self, name, port):
        argv = sys.executable, PUPPET, "--http", port, *self._flags(name)
        self._remotes[name] = port, await self._rig.launch(*argv, port=port)

    async def _cuttable(self, port):
        async def carry(reader, writer):
            self._pipes.add(writer)
            with contextlib.suppress(OSError), contextlib.closing(writer):
                while data := await reader.read(1 << 16):
                    writer.write(data)
            self._pipes.discard(writer)

        async def connect(reader, writer):
            with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
                await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))

        server = await asyncio.start_server(connect, "127.0.0.1", 0)
        self._rig.callback(server.close)
        return server.sockets[0].getsockname()[1]

    def _victim(self):
        name = f"vlocal{self._random.choice('12')}"
        return next((each for each in self._rig.servers() if name in each.cmdline()), None)

    async def kill(self):
        with contextlib.suppress(psutil.Error):
            if victim := self._victim():
                victim.kill()

    async def freeze(self):
        seconds = self._random.uniform(0.1, 1.5)
        with contextlib.suppress(psutil.Error):
            if victim := self._victim():
                victim.suspend()
                await asyncio.sleep(seconds)
                victim.resume()

    async def restart_remote(self):
        port, process = self._remotes[name := f"vremote{self._random.choice('12')}"]
        process.kill()
        await process.wait()
        await self._start_remote(name, port)

    async def cut(self):
        for writer in list(self._pipes):
            writer.transport.abort()

    async def vanish(self):
        await self._rude_client("sleep", {"seconds": 0.5}, stays=0.01)

    async def stop_reading(self):
        await self._rude_client("blob", {"size": 2_000_000}, stays=0.5)

    async def _rude_client(self, tool, arguments, stays):
        caller = await HttpCaller(self._rig.port, modern=self._random.random() < 0.5).open()
        params = {"name": f"mcp__hlocal{self._random.choice('12')}__{tool}", "arguments": arguments}
        _, writer = await caller.send(caller.message("tools/call", params))
        writer.transport.pause_reading()
        await asyncio.sleep(stays)
        writer.transport.abort()
        caller.close()

    async def reload(self):
        edition = next(self._editions)
        self.servers[f"vlocal{self._random.choice('12')}"]["env"] = {"EDITION": str(edition)}
        rules = {"deny": [f"mcp__hlocal1__no{edition}"]}
        self._rig.write(self.servers, limits=self.limits, permissions=rules)

    def shuffled(self):
        """Each once a round, for ever."""
        faults = [
            self.kill,
            self.freeze,
            self.restart_remote,
            self.cut,
            self.vanish,
            self.stop_reading,
            self.reload,
        ]
        while True:
            self._random.shuffle(faults)
            yield from faults

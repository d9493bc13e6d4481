"""The excesses of one client or server. Each goes on until it is cancelled, or for `seconds`."""

import asyncio
import contextlib
from functools import partial

from bench.callers import HttpCaller, Refused
from bench.rig import local

TOKEN = "g" * 32
# A greedy client is refused, hung up on, and answered in plain text.
REBUFFS = Refused, OSError, EOFError, ValueError, AssertionError


class Excesses:
    def __init__(self, rig, seconds):
        self._rig, self._seconds = rig, seconds
        self._opened = []

    async def servers(self):
        return {
            "local": local("--quirk", "floods"),
            "big": local("--quirk", "floods", "--tools", 10_000),
            "remote": await self._rig.remote("--quirk", "floods", "--era", "modern"),
        }

    def by_name(self):
        return {
            "progress from stdio": partial(self.flood, "local", "progress"),
            "log lines from stdio": partial(self.flood, "local", "log"),
            "plain text from stdio": partial(self.flood, "local", "text"),
            "progress from HTTP": partial(self.flood, "remote", "progress"),
            "updates for 200 subscribers": self.flood_subscribers,
            "changes to 10,000 tools": partial(self.flood, "big", "changes"),
            "300 calls at a time": partial(self.call_at_once, 300, "mcp__local__echo"),
            "300 unknown tools at a time": partial(self.call_at_once, 300, "mcp__local__no"),
            "batches of 1,000": self.send_batches,
            "endless sessions": self.open_sessions,
            "abandoned slow calls": partial(self.abandon_calls, "local"),
            "slow calls on all descriptors": self.hold_calls,
            "idle connections, no token": partial(self.hold_connections, b""),
            "unfinished heads, no token": partial(self.hold_connections, b"GET /" + b"x" * 60_000),
            "unfinished uploads": self.upload,
            "unread results of 8 MiB": self.leave_unread,
        }

    async def end(self):
        for caller in self._opened:
            if isinstance(caller, HttpCaller) and not caller.modern:
                with contextlib.suppress(*REBUFFS):  # It cancels the session's calls.
                    reader, _ = await caller.send(None, "DELETE")
                    await reader.readline()
            caller.close()
        self._opened.clear()

    async def _caller(self, **options):
        self._opened.append(caller := HttpCaller(self._rig.port, TOKEN, **options))
        return await caller.open()

    async def _connect(self):
        _, writer = await asyncio.open_connection("127.0.0.1", self._rig.port)
        self._opened.append(writer)
        return writer

    async def flood(self, server, kind):
        caller, arguments = await self._caller(), {"kind": kind, "seconds": self._seconds}
        params = {"name": f"mcp__{server}__flood", "arguments": arguments}
        await caller.request("tools/call", params | {"_meta": {"progressToken": 1}})

    async def flood_subscribers(self):
        for _ in range(200):
            caller = await self._caller()
            await caller.request("resources/subscribe", {"uri": "mcp://via.local/note://today"})
            await caller.send(None, "GET")
        await self.flood("local", "updates")

    async def call_at_once(self, count, tool):
        async def call():
            while True:
                with contextlib.suppress(Refused):
                    await caller.call(tool, text="x")

        caller = await self._caller()
        await asyncio.gather(*(call() for _ in range(count)))

    async def send_batches(self):
        caller = await self._caller(version="2025-03-26")
        params = {"name": "mcp__local__echo", "arguments": {}}
        while True:
            reader, _ = await caller.send(
                [caller.message("tools/call", params) for _ in range(1000)]
            )
            await reader.readuntil(b"}}]")

    async def open_sessions(self):
        while True:
            with contextlib.closing(HttpCaller(self._rig.port, TOKEN)) as caller:
                await caller.open()

    def _slow_call(self, caller, server):
        params = {"name": f"mcp__{server}__sleep", "arguments": {"seconds": 600}}
        return caller.encode(caller.message("tools/call", params))

    async def abandon_calls(self, server):
        caller = await self._caller()
        while True:
            with contextlib.closing(await self._connect()) as writer:
                writer.write(self._slow_call(caller, server))
            await self._opened.pop().wait_closed()

    async def hold_calls(self):
        caller = await self._caller(modern=True)
        for _ in range(2000):
            (await self._connect()).write(self._slow_call(caller, "remote"))
        await asyncio.Future()

    async def hold_connections(self, data):
        for _ in range(3000):
            (await self._connect()).write(data)
        await asyncio.Future()

    async def upload(self):
        async def send():
            writer = await self._connect()
            writer.write(caller.encode(None).replace(b"length: 0", b"length: %d" % (61 << 20)))
            with contextlib.suppress(OSError):
                for _ in range(60):
                    writer.write(b" " * (1 << 20))
                    await writer.drain()

        caller = await self._caller()
        await asyncio.gather(*(send() for _ in range(16)), asyncio.Future())

    async def leave_unread(self):
        caller = await self._caller()
        params = {"name": "mcp__local__blob", "arguments": {"size": 8 << 20}}
        while True:
            (writer := await self._connect()).transport.pause_reading()
            writer.write(caller.encode(caller.message("tools/call", params)))
            await asyncio.sleep(0.05)

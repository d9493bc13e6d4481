"""Real replicas on one store, with no folder in common.

await replicas.start({"p": await replicas.remote()}, permissions={...})
client = await replicas.client()           # Each of its requests goes to the next replica.
await client.at(0).call("mcp__p__pid")     # This one goes to the first.
await client.at(0, answers_at=1).call("mcp__p__ask", text="?")
await replicas[0].kill()                   # Or `terminate()`. `start()` brings it back.
"""

import copy
import itertools
import re
import signal
import subprocess
from contextlib import asynccontextmanager

import trio

from tests.support.gateway import RUNTIME, Gateway, HttpClient, free_port, listening, until
from tests.support.nginx import start_balancer
from tests.support.valkey import ValkeyServer

SECRET = "a secret that the replicas of one test share"


class Replica(Gateway):
    """It keeps its port and its folder when it is started again, and adds to its log."""

    def __init__(self, folder, port=0):
        folder.mkdir(exist_ok=True)
        super().__init__(folder)
        self.port, self.process = port, None

    @property
    def is_running(self):
        return self.process is not None and self.process.returncode is None

    async def start(self):
        argv = [*RUNTIME, "run", self.config, "--http", f"127.0.0.1:{self.port}"]
        with open(self.folder / "log", "a") as log:
            earlier = len(self.log)
            self.process = await self.launch(argv, stdin=subprocess.DEVNULL, stderr=log)
        await until(lambda: "Serving on" in self.log[earlier:] or not self.is_running)
        found = re.search(r"Serving on (http://\S+:(\d+)/mcp)", self.log[earlier:])
        assert found, self.log[earlier:]
        self.url, self.port = found[1], int(found[2])

    async def kill(self):
        self.process.kill()
        await self.process.wait()

    async def terminate(self):
        """Sends SIGTERM, and returns the exit status."""
        self.process.terminate()
        return await self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)


class Replicas(Gateway):
    """A sequence of replicas. Its own folder holds the servers' journals, nginx's files, and a
    copy of the config, so that `command` runs as on a machine with no replica.
    """

    def __init__(self, folder, store_url):
        super().__init__(folder)
        self.cluster = {"store": store_url, "secret": SECRET}
        self.members = []

    def __getitem__(self, index):
        return self.members[index]

    def __len__(self):
        return len(self.members)

    def add(self, port=0):
        """Returns a further replica, with a copy of the config. It has yet to be started."""
        self.members.append(replica := Replica(self.folder / f"replica{len(self)}", port))
        replica.config.write_bytes(self.config.read_bytes())
        return replica

    def write(self, servers, cluster=None, **sections):
        """Saves every copy of the config. `cluster` adds to the store and the secret."""
        for each in super(), *self:
            each.write(servers, cluster=self.cluster | (cluster or {}), **sections)

    async def remote(self, *flags, name="p", **extra):
        """Starts a puppet that all replicas reach over HTTP, and returns its entry."""
        puppet = self.puppet("--http", port := free_port(), *flags, name=name)
        await self.launch([puppet["command"], *puppet["args"]])
        await until(lambda: listening(port))
        return {"url": f"http://127.0.0.1:{port}/mcp", **extra}

    async def start(self, servers=None, *, count=3, **sections):
        """Starts each replica that is not running, after adding as many as `count` asks for."""
        if servers is not None:
            self.write(servers, **sections)
        while len(self) < count:
            self.add()
        async with trio.open_nursery() as nursery:
            for replica in self:
                if not replica.is_running:
                    nursery.start_soon(replica.start)

    async def balance(self, port=None):
        """Puts three replicas behind deploy/nginx.conf, at `url`."""
        self.url = await start_balancer(self, [each.port for each in self], port)

    async def client(self, version="2025-11-25", *, at=None, **options):
        """It opens at the replica `at`, if one is named. Later requests take turns."""
        self.clients.append(client := ReplicaClient(self, version, **options))
        opening = client if at is None else client.at(at)
        await opening.open()
        client.greeting = opening.greeting
        return client

    async def aclose(self):
        async with trio.open_nursery() as nursery:
            for replica in self:
                nursery.start_soon(replica.aclose)
        await super().aclose()


@asynccontextmanager
async def open_replicas(folder):
    """Outside pytest: yields replicas that have yet to be started, and their Valkey."""
    with ValkeyServer(folder / "valkey") as valkey:
        replicas = Replicas(folder, valkey.url)
        try:
            yield replicas, valkey
        finally:
            with trio.CancelScope(shield=True):
                await replicas.aclose()


class ReplicaClient(HttpClient):
    """Sends each request to the next replica that is running, with no balancer in between."""

    def __init__(self, replicas, version, **options):
        super().__init__(None, version, **options)
        self._replicas, self._turns = replicas, itertools.count()
        self._index = self._answers_at = None

    def at(self, index, answers_at=None):
        """The same client and session, whose requests all go to one replica.

        Its answers to questions go to the replica `answers_at`, or else to that same one.
        """
        fixed = copy.copy(self)
        fixed._index, fixed._answers_at, fixed.listening = index, answers_at, trio.Event()
        return fixed

    async def exchange(self, verb, **options):
        is_answer = "result" in options.get("json", ())
        index = self._answers_at if is_answer and self._answers_at is not None else self._index
        if index is None:
            running = [n for n, each in enumerate(self._replicas) if each.is_running]
            index = running[next(self._turns) % len(running)]
        self.url = self._replicas[index].url
        return await super().exchange(verb, **options)

"""Replicas in this process, on a real Valkey, each with a folder of its own."""

import itertools
import json
import os
from contextlib import asynccontextmanager
from unittest import mock

import trio

from actors.kernel import background
from runtime.app import servers as app_servers
from runtime.app.wiring import open_actors
from runtime.config import from_table
from tests.actors.rig import Rig
from tests.support.browser import Browser, OAuthClient
from tests.support.gateway import MODERN, PATIENCE, Gateway, HttpClient, said, until
from transports.cluster import valkey as valkey_module

from .members import SECRET, until_up


class SiteReplica(Rig, trio.abc.Listener):
    def __init__(self, site, name):
        super().__init__(site.fakes, site.table, site.folder / name, site.nursery)
        self._connections, self._arrivals = trio.open_memory_channel(100)
        self._scope, self._stopped = trio.CancelScope(), trio.Event()

    def config(self):
        entries = {name: server.entry for name, server in self.servers.items()}
        table = json.loads(json.dumps({"servers": entries} | self.sections))
        return from_table(table, self.folder / "mcp.json", {})

    async def run(self, task_status):
        with self._scope:
            async with open_actors(self.config()) as self.actors, background() as self.nursery:
                self.nursery.start_soon(self.endpoint.serve_http, [self])
                task_status.started()
                await trio.sleep_forever()
        self._stopped.set()

    async def stop(self):
        self._scope.cancel()
        await self._stopped.wait()

    async def accept(self):
        return await self._arrivals.receive()

    async def aclose(self):
        self._arrivals.close()

    async def use(self, tool):
        answer = await self.client().ask("tools/call", name=f"mcp__s__{tool}", arguments={})
        return said(answer) or "ran"

    @asynccontextmanager
    async def cut_off(self):
        """It hears no broadcast, and then has to connect again."""
        bus, valkey = self.actors.cluster.bus, self.actors.cluster.valkey
        with mock.patch.object(bus, "_handlers", {}):
            yield
            valkey._lost(OSError())


class Site:
    """Each connection to `origin` goes to the next replica."""

    def __init__(self, folder, valkey, fakes, nursery, port):
        self.folder, self.valkey, self.fakes, self.nursery = folder, valkey, fakes, nursery
        self.origin = f"http://127.0.0.1:{port}"
        self.table = {"cluster": {"store": valkey.url, "secret": SECRET}}
        self.replicas = []
        self.store_timeout = PATIENCE  # So that a busy machine makes no outage.
        self._turns, self._names = itertools.count(), itertools.count()

    async def start(self, name=None):
        """With the name of an earlier one, it has that one's folder."""
        replica = SiteReplica(self, name or f"replica{next(self._names)}")
        os.environ.update(Gateway(replica.folder).env)
        await self.nursery.start(replica.run)
        self.replicas.append(replica)
        return replica

    async def stop(self):
        while self.replicas:
            await self.replicas.pop().stop()

    async def balance(self, listener):
        while True:
            stream = await listener.accept()
            self.replicas[next(self._turns) % len(self.replicas)]._connections.send_nowait(stream)

    async def stop_store(self):
        self.valkey.stop()
        stores = [each.actors.cluster.valkey for each in self.replicas]
        await until(lambda: all(each.problem == "connection refused" for each in stores))

    async def start_store(self):
        self.valkey.start()
        await until_up(*(each.actors.cluster for each in self.replicas))

    def machine(self, name="operator"):
        """For commands, with the site's config."""
        machine, config = Gateway(self.folder / name), dict(self.table)
        machine.folder.mkdir(exist_ok=True)
        machine.write(
            config.pop("servers", {each.name: each.entry for each in self.fakes}), **config
        )
        return machine

    def sign_in_at(self, provider, *other_sites):
        self.sites = self.origin, provider.url, *other_sites
        self.table |= {
            "endpoint": {"public_url": f"{self.origin}/mcp"},
            "auth": provider.auth,
            "clients": {"all": {"subject": "*"}},
        }

    async def signed_in(self, person="ann"):
        client, browser = OAuthClient(self.origin), Browser(*self.sites)
        await client.sign_in(browser, person)
        return client, browser

    async def ask_each(self, headers, method="tools/list", params=None):
        """Returns the status and the answer from each replica."""
        answers = []
        for _ in self.replicas:
            client = HttpClient(f"{self.origin}/mcp", MODERN, headers=headers)
            async with client.http:
                answer = await client.request(method, params)
            answers.append((client.status, answer))
        return answers

    async def statuses(self, client):
        return {status for status, _ in await self.ask_each(client.headers)}


@asynccontextmanager
async def open_site(folder, valkey, *fakes):
    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    dial = Rig(fakes, {}, folder, None).dial_for if fakes else app_servers._dial
    within = valkey_module._within
    with (
        mock.patch.dict(os.environ),
        mock.patch.object(app_servers, "_dial", dial),
        mock.patch.object(valkey_module, "_within", lambda _: within(site.store_timeout)),
    ):
        async with listener, background() as nursery:
            site = Site(folder, valkey, fakes, nursery, listener.socket.getsockname()[1])
            nursery.start_soon(site.balance, listener)
            yield site


async def eventually(ask, is_wanted):
    answer = None
    with trio.move_on_after(PATIENCE):
        while not is_wanted(answer := await ask()):
            await trio.sleep(0.02)
        return
    raise AssertionError(answer)

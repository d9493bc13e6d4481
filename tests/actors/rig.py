"""Scriptable servers and a client, around the actors as the runtime itself wires them."""

import itertools
import json
import logging
import os
import tempfile
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path
from unittest import mock

import attrs
import outcome
import trio
import trio.testing

from actors.approvals import AddApprover, Approver
from actors.catalog import Kind
from actors.connection import Call
from actors.kernel import Reply, background
from runtime.app import servers as app_servers
from runtime.app.wiring import open_actors
from runtime.config import from_table
from transports.decoder import Batch
from transports.jsonrpc import (
    METHOD_NOT_FOUND,
    Failure,
    Notification,
    Request,
    RpcError,
    Success,
    encode,
    pack,
)
from transports.link import LinkClosed
from transports.memory import linked_pair
from transports.protocol import (
    CLIENT_CAPABILITIES,
    LATEST_LEGACY_VERSION,
    MODERN_VERSION,
    PROTOCOL_VERSION,
    Era,
)

settle = trio.testing.wait_all_tasks_blocked  # Lets no virtual time pass.

MODERN_META = {PROTOCOL_VERSION: MODERN_VERSION, CLIENT_CAPABILITIES: {}}
OPENING = {"protocolVersion": LATEST_LEGACY_VERSION, "capabilities": {}}

# The rig replaces each transport's dial, so these name nothing real.
TOKEN = {"Authorization": "Bearer unused"}
ENTRIES = {
    "stdio": {"command": "unused"},
    "http": {"url": "http://server.invalid/", "headers": TOKEN},
    "ws": {"url": "ws://server.invalid/", "headers": TOKEN},
}


def plain(fields):
    return {key: json.loads(bytes(value)) for key, value in fields.items()}


def tool(name, **more):
    return {"name": name, "inputSchema": {"type": "object"}, **more}


@attrs.define(eq=False)
class Asked:
    """A request as a fake server got it. It may be answered at any later time."""

    peer: "Peer"
    id: int
    method: str
    params: dict

    def answer(self, **result):
        self.peer.send(Success(self.id, pack(result)))

    def refuse(self, code=METHOD_NOT_FOUND, data=None):
        self.peer.send(Failure(self.id, RpcError(code, "No.", data)))

    def progress(self, progress):
        token = self.params["_meta"]["progressToken"]
        self.peer.notify("progress", progressToken=token, progress=progress)


def ignore(asked):
    """A handler that stays silent."""


class Peer:
    """The server's end of one link."""

    def __init__(self, link, number, entry):
        self.entry = entry  # The server's config when this link was opened.
        self.link = link
        self.number = number
        self.opened_at = trio.current_time()
        self.asked = []
        self.requests = []  # The same, as they came.
        self.cancelled = []  # Request ids.
        self.notified = []  # The methods of the other notifications.
        self.answers = {}  # To its own questions.
        self.greeted = False
        self.closed = False
        self.released = False  # The runtime has left the dial's block.

    def send(self, message):
        with suppress(LinkClosed):
            self.link.send(message)

    def notify(self, what, **params):
        self.send(Notification(f"notifications/{what}", pack(params)))

    def close(self):
        self.closed = True
        self.link.close("it went away")


class FakeServer:
    """Well behaved, until a test changes an attribute or an entry of `handlers`.

    The tool `hold` leaves its calls in `held`, for the test to answer. Any other echoes.
    `keys` are those of its entry in the config.
    """

    def __init__(self, name="s", *, speaks=Era.MODERN, tools=None, start_delay=0, **keys):
        self.name = name
        self.entry = {**ENTRIES[keys.get("type", "stdio")], **keys}
        self.tools = [tool("echo"), tool("hold")] if tools is None else tools
        self.capabilities = {"tools": {"listChanged": True}}
        self.instructions = None
        self.start_delay = start_delay  # Before it reads anything.
        self.stop_delay = 0
        self.dial_error = None
        self.reads = True
        self.dialled_at = []
        self.peers = []
        self.held = []
        self.handlers = {"tools/list": self.list_tools, "tools/call": self.call_tool}
        if speaks is Era.MODERN:
            self.handlers["server/discover"] = self.discover
        else:
            self.handlers["initialize"] = self.initialize

    @property
    def peer(self):
        return self.peers[-1]

    def asked(self, method):
        return [each for peer in self.peers for each in peer.asked if each.method == method]

    def change_tools(self, tools):
        self.tools = tools
        self.peer.notify("tools/list_changed")

    def discover(self, asked):
        self._greet(asked, supportedVersions=[MODERN_VERSION])

    def initialize(self, asked):
        version = asked.params["protocolVersion"]
        self._greet(asked, protocolVersion=version, serverInfo={"name": self.name})

    def _greet(self, asked, **result):
        asked.peer.greeted = True
        asked.answer(capabilities=self.capabilities, instructions=self.instructions, **result)

    def list_tools(self, asked):
        asked.answer(tools=self.tools)

    def call_tool(self, asked):
        if asked.params["name"] == "hold":
            self.held.append(asked)
        else:
            asked.answer(content=[], structuredContent=asked.params.get("arguments"))

    @asynccontextmanager
    async def dial(self, entry):
        self.dialled_at.append(trio.current_time())
        if self.dial_error:
            raise self.dial_error
        ours, theirs = linked_pair()
        self.peers.append(peer := Peer(theirs, len(self.peers), entry))
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._serve, peer)
                yield ours
                nursery.cancel_scope.cancel()
        finally:
            peer.close()
            if self.stop_delay:
                with trio.CancelScope(shield=True):
                    await trio.sleep(self.stop_delay)
            peer.released = True

    async def _serve(self, peer):
        await trio.sleep(self.start_delay)
        with suppress(LinkClosed):
            while self.reads:
                match await peer.link.receive():
                    case Request(id, method, params) as request:
                        peer.requests.append(request)
                        peer.asked.append(asked := Asked(peer, id, method, plain(params)))
                        self.handlers.get(method, Asked.refuse)(asked)
                    case Notification("notifications/cancelled", params):
                        peer.cancelled.append(plain(params)["requestId"])
                    case Notification(method):
                        peer.notified.append(method)
                    case Success(id, result):
                        peer.answers[id] = plain(result)
                    case Failure(id, error):
                        peer.answers[id] = error


class Ticket:
    """A call that goes straight to a connection's mailbox, and what came of it."""

    def __init__(self, name, arguments):
        self.outcomes = []
        self.settled_at = None
        self._settled = trio.Event()
        params = pack({"name": name, "arguments": arguments})
        self.call = Call(method="tools/call", params=params, reply=Reply(self._deliver))

    def _deliver(self, result):
        self.outcomes.append(result)
        self.settled_at = trio.current_time()
        self._settled.set()

    async def result(self):
        await self._settled.wait()
        (result,) = self.outcomes
        assert isinstance(result, outcome.Value), result
        return plain(result.value)

    async def error(self):
        await self._settled.wait()
        (result,) = self.outcomes
        assert isinstance(result, outcome.Error), result
        return result.error


class Client:
    """A client on a link. It keeps all that it hears, as plain JSON."""

    def __init__(self, link, era):
        self.link = link
        self.era = era
        self.heard = []
        self.batches = []
        self.meta = {}  # Added to each modern request.
        self._ids = itertools.count(1000)
        self._listeners = trio.lowlevel.ParkingLot()

    async def listen(self):
        with suppress(LinkClosed):
            while True:
                if isinstance(message := await self.link.receive(), Batch):
                    self.batches.append(json.loads(encode(message.items)))
                else:
                    self.heard.append(json.loads(encode(message)))
                self._listeners.unpark_all()

    def send(self, method, *, id=None, meta=None, **params):
        id = next(self._ids) if id is None else id
        if self.era is Era.MODERN:
            meta = MODERN_META | self.meta | (meta or {})
        self.link.send(Request(id, method, pack(params | {"_meta": meta})))
        return id

    def cancel(self, id):
        self.link.send(Notification("notifications/cancelled", pack({"requestId": id})))

    def responses(self, id):
        return [each for each in self.heard if each.get("id") == id]

    def notified(self, what):
        return [m["params"] for m in self.heard if m.get("method") == f"notifications/{what}"]

    async def response(self, id):
        while not self.responses(id):
            await self._listeners.park()
        (response,) = self.responses(id)
        return response

    async def ask(self, method, **params):
        return await self.response(self.send(method, **params))

    async def open(self):
        if self.era is Era.MODERN:
            return (await self.ask("server/discover"))["result"]
        return (await self.ask("initialize", **OPENING))["result"]

    async def declare(self, capabilities):
        """Have these capabilities from now on. Returns the client."""
        if self.era is Era.MODERN:
            self.meta[CLIENT_CAPABILITIES] = capabilities
        else:
            await self.ask("initialize", **OPENING | {"capabilities": capabilities})
        return self

    async def tool_names(self):
        return [each["name"] for each in (await self.ask("tools/list"))["result"]["tools"]]


class Rig:
    def __init__(self, servers, sections, folder, nursery):
        self.servers = {server.name: server for server in servers}
        self.sections = sections
        self.folder = folder
        self.nursery = nursery
        self.history = {}  # Every state that each server's connection has reported.

    @property
    def pool(self):
        return self.actors.pool

    @property
    def catalog(self):
        return self.actors.catalog

    @property
    def approvals(self):
        return self.actors.approvals

    @property
    def endpoint(self):
        return self.actors.endpoint

    def config(self):
        entries = {name: dict(server.entry) for name, server in self.servers.items()}
        return from_table({"servers": entries, **self.sections}, self.folder / "config.toml", {})

    async def reload(self, **sections):
        """Apply each server's entry as it is now, and replace these sections."""
        self.sections |= sections
        await self.actors.apply(self.config())

    def dial_for(self, entry, *others, **named):
        self.history[entry.name] = []  # A changed entry gets a new connection.
        return partial(self.servers[entry.name].dial, entry)

    def observe(self, change):
        self.history.setdefault(change.server, []).append(change.state)

    def state(self, server):
        return self.pool[server.name].statistics().state

    def tell(self, server, message):
        self.pool[server.name].mailbox.post(message)

    def call(self, server, name="echo", **arguments):
        ticket = Ticket(name, arguments)
        ticket.connection = self.pool[server.name]
        ticket.connection.mailbox.offer(ticket.call)
        return ticket

    def server_list(self, server, kind=Kind.TOOLS):
        return self.catalog.snapshot.records[server.name].lists[kind]

    def pins_file(self, name):
        pins = self.pool[name].spec.pins
        return pins.store.path(pins.key)

    def originals(self, server, kind=Kind.TOOLS):
        server_list = self.server_list(server, kind)
        return [entry.original for entry in server_list.entries] if server_list else []

    async def listed(self):
        await self.catalog.wait_until(lambda snapshot: all(map(snapshot.is_listed, Kind)))

    def add_approver(self, answer, after, kind="handler"):
        """Returns the list of the requests that were withdrawn from it."""
        withdrawn = []

        async def ask(approval):
            try:
                await trio.sleep(after)
            except trio.Cancelled:
                withdrawn.append(approval)
                raise
            return answer

        self.approvals.mailbox.post(AddApprover(Approver(kind, ask)))
        return withdrawn

    def client(self, era=Era.MODERN, *, reads=True, **options):
        ours, theirs = linked_pair()
        client = Client(ours, era)
        self.nursery.start_soon(partial(self.endpoint.serve_link, **options), theirs)
        if reads:
            self.nursery.start_soon(client.listen)
        return client


@contextmanager
def _logged_errors(expected):
    """A supervisor hides a crash by restarting the actor, so look for it in the log."""
    handler, logger = BufferingHandler(capacity=10_000), logging.getLogger("actors")
    handler.setLevel(logging.ERROR)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
    logged = [handler.format(record) for record in handler.buffer]
    assert not [each for each in logged if not (expected and expected in each)]
    assert logged or not expected


async def _run_at_once(function, *args, **options):
    """In place of a thread, which a clock that jumps would not wait for."""
    await trio.lowlevel.checkpoint()
    return function(*args)


@asynccontextmanager
async def open_rig(
    *servers, folder=None, expected_error=None, use_cache="lazy", serves_http=False, **sections
):
    """Fails if an unexpected error is logged, a quota leaks, or a test waits in vain."""
    assert isinstance(trio.lowlevel.current_clock(), trio.testing.MockClock)
    with tempfile.TemporaryDirectory() as scratch:
        folder = folder or Path(scratch)
        homes = {f"XDG_{kind}_HOME": str(folder / kind) for kind in ("STATE", "CACHE")}
        with (
            mock.patch.dict(os.environ, homes),
            mock.patch.object(trio.to_thread, "run_sync", _run_at_once),
            _logged_errors(expected_error),
            trio.fail_after(20_000),
        ):
            async with background() as nursery:
                rig = Rig(servers, sections, folder, nursery)
                with mock.patch.object(app_servers, "_dial", rig.dial_for):
                    async with open_actors(
                        rig.config(),
                        use_cache=use_cache,
                        observe=rig.observe,
                        keeps_calls=True,
                        serves_http=serves_http,
                    ) as rig.actors:
                        yield rig
                await settle()  # The clients hear the last answers.
            held = {name: quota.used for name, quota in rig.actors.quotas.by_name().items()}
            assert not any(held.values()), f"not given back: {held}"

"""People with static tokens, and a server that is a different fake one to each of them."""

import itertools
import json
from contextlib import asynccontextmanager
from functools import partial
from unittest import mock

import trio

from actors.connection import CredentialsChanged
from runtime.app.credentials import ServerCredentials
from transports.link import Unauthorized
from transports.protocol import LATEST_LEGACY_VERSION, Era

from .http_rig import HttpClient, head
from .rig import FakeServer, Rig, open_rig, tool

NAMES = "ann", "bob", "cy"
LINK = "https://runtime.invalid/connections/s"
NOT_CONNECTED = "you have not connected it"


class PersonalServer(FakeServer):
    """`of[name]` is what that person reaches."""

    def __init__(self, name="s", *, speaks=Era.MODERN, **keys):
        super().__init__(name, type="http", credentials="user", headers={}, **keys)
        self.link = LINK
        self.of = {
            each: FakeServer(speaks=speaks, tools=[tool("echo"), tool("hold"), tool(f"of_{each}")])
            for each in NAMES
        }

    def refuse(self, name):
        self.of[name].dial_error = Unauthorized(NOT_CONNECTED)

    def open_links(self, name):
        return [peer for peer in self.of[name].peers if not peer.closed]


class PersonClient:
    """A legacy session over HTTP. It keeps all that it hears, on any stream."""

    def __init__(self, rig, name):
        self.name = name
        self.heard = []
        self.headers = {"authorization": f"Bearer {_token(name)}"}
        self._rig = rig
        self._ids = itertools.count(2)
        self._news = trio.lowlevel.ParkingLot()

    async def join(self, **capabilities):
        opening = {"protocolVersion": LATEST_LEGACY_VERSION, "capabilities": capabilities}
        answer = await self._rig.http.post("initialize", opening, **self.headers)
        self.opening = answer.json["result"]
        self.headers = self.headers | {"mcp_session_id": answer.headers["mcp-session-id"]}
        await self._open("GET", "")
        return self

    async def send(self, method, **params):
        await self.post(id=(id := next(self._ids)), method=method, params=params)
        return id

    async def post(self, **message):
        await self._open("POST", json.dumps({"jsonrpc": "2.0", **message}))

    async def until(self, is_wanted):
        while not (found := [each for each in self.heard if is_wanted(each)]):
            await self._news.park()
        return found[0]

    async def response(self, id):
        return await self.until(lambda each: each.get("id") == id and "method" not in each)

    async def ask(self, method, **params):
        return await self.response(await self.send(method, **params))

    async def call(self, name, **arguments):
        return await self.ask("tools/call", name=name, arguments=arguments)

    async def tools(self):
        return [each["name"] for each in (await self.ask("tools/list"))["result"]["tools"]]

    def notified(self, what):
        return [m.get("params") for m in self.heard if m.get("method") == f"notifications/{what}"]

    async def _open(self, verb, body):
        stream = await self._rig.http.connect()
        accept = "application/json, text/event-stream"
        start = head(verb, content_length=len(body), accept=accept, **self.headers)
        await stream.send_all(start + body.encode())
        self._rig.nursery.start_soon(self._read, stream)

    async def _read(self, stream):
        async for data in stream:
            for line in data.decode().splitlines():
                if (text := line.removeprefix("data:").strip()).startswith("{"):
                    self.heard.append(json.loads(text))
            self._news.unpark_all()


def _token(name):
    return name.ljust(32, "-")


def _dial_for(rig, entry, credentials, **others):
    server = rig.servers[entry.name]
    is_personal = isinstance(server, PersonalServer)
    return partial((server.of[credentials().name] if is_personal else server).dial, entry)


def connected(rig, name, server="s"):
    """Do what the page does when a person connects."""
    rig.servers[server].of[name].dial_error = None
    people = rig.catalog.snapshot.people[server].by_person
    (principal,) = (each for each in people if each.name == name)
    rig.pool[server].mailbox.post(CredentialsChanged(principal))


@asynccontextmanager
async def open_people_rig(*servers, **sections):
    """The credentials of a link are only the function that names its person."""
    links = {server.name: server for server in servers}
    clients = {name: {"token": _token(name)} for name in NAMES}
    with (
        mock.patch.object(Rig, "dial_for", _dial_for),
        mock.patch.object(ServerCredentials, "for_person", lambda *given: given[3]),
        mock.patch.object(
            ServerCredentials, "connect_url", lambda *given: links[given[1].name].link
        ),
    ):
        async with open_rig(*servers, **{"clients": clients} | sections) as rig:
            rig.http = HttpClient(rig)
            rig.person = partial(PersonClient, rig)
            yield rig

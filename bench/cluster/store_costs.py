"""What each operation that is no plain call costs the store.

Requests go through nginx one at a time, so each step of an operation reaches another replica.
Further subscribers take every broadcast, as the rest of 100 replicas would.
"""

import itertools

import attrs
import httpx
import trio

from actors.kernel import background
from bench.cluster.ledger import Ledger
from bench.cluster.operations import PAGE, Operation
from bench.cluster.usage import Usage
from tests.support.browser import Browser, OAuthClient, text_of
from tests.support.gateway import MODERN, HttpClient, free_port, said
from tests.support.openid import OpenIdStandIn
from tests.support.remotes import start_authority
from tests.support.replicas import open_replicas

LEGACY = "2025-11-25"
REPLICAS, PEOPLE = 100, 45
TOKEN_LENGTH = 1000
IDLE, IDLE_SECONDS = "An idle replica, for 2 s", 2
_KEPT = """
local keys, size = redis.call('KEYS', '*'), 0
for _, key in ipairs(keys) do size = size + redis.call('MEMORY', 'USAGE', key, 'SAMPLES', 0) end
return {#keys, size}
"""


@attrs.frozen
class Cost:
    commands: float
    bytes: float
    cpu_seconds: float
    keys: float  # How many more there are afterwards, and their memory.
    memory: float


@attrs.define
class Person:
    name: str
    browser: Browser
    oauth: OAuthClient
    legacy: HttpClient | None = None
    modern: HttpClient | None = None


class StoreCosts:
    def __init__(self, replicas, valkey, provider, nursery):
        self.replicas, self.valkey = replicas, valkey
        self.provider, self.nursery = provider, nursery
        self.ledger, self.marks = Ledger(replicas.folder / "ledger"), itertools.count()
        self.costs, self.people = {}, []

    async def start(self):
        self.authority = await start_authority(self.replicas)
        await self.authority.turn(size=TOKEN_LENGTH)
        self.origin = f"http://127.0.0.1:{(port := free_port())}"
        flags = "--ledger", self.ledger.path, "--quirk", "notices-hang-ups"
        own = {"type": "http", "url": f"{self.authority.origin}/mcp", "credentials": "user"}
        await self.replicas.start(
            {"p": await self.replicas.remote(*flags), "own": own},
            auth=self.provider.auth,
            clients={"all": {"subject": "*"}},
            endpoint={"public_url": f"{self.origin}/mcp", "max_result_chars": PAGE},
            permissions={"ask": ["mcp__p__mirror"]},
            rate_limits=[{"tools": ["mcp__p__pid"], "calls": 120, "seconds": 600}],
        )
        await self.replicas.balance(port)
        (common,) = self.valkey.cli("pubsub", "channels", "*/all").split()
        for _ in range(REPLICAS - len(self.replicas)):
            await self.nursery.start(subscribe, self.valkey.port, common)
        sites = self.origin, self.provider.url, self.authority.origin
        for name in self.provider.people:
            self.people.append(Person(name, Browser(*sites), OAuthClient(self.origin)))

    async def run(self):
        before = Usage.of(self.valkey)
        await trio.sleep(10)
        alone = Usage.of(self.valkey) - before
        self.own_load = alone.cpu_seconds / alone.seconds
        await self.start()
        await self.each(IDLE, self.idle)
        await self.each("Signing in", self.sign_in)
        await self.each("Refreshing a client's token", self.refresh)
        await self.each("Opening a legacy session and its stream", self.open_session)
        await self.each("Connecting a server as oneself", self.connect)
        await self.each("First use of that login, at three replicas", self.call_own)
        await self.each("Three more calls with that login", self.call_own)
        await self.authority.turn(expire=True)
        await self.each("Refreshing that login, with three replicas", self.call_own)
        await self.each("A call under a rate limit", self.call_limited)
        for title, kind, *arguments in (
            ("A question", "question"),
            ("An approval", "approval", 1),
            ("A cancellation", "cancellation"),
            (f"Two more pages of {PAGE:,} characters", "big_result"),
        ):
            for era in "legacy", "modern":
                await self.each(f"{title}, {era}", self.operate, era, kind, *arguments)
        await self.each("Ending a session", self.end_session)
        return self.costs

    async def each(self, title, action, *arguments):
        """What the replicas ask while idle is included. INFO and Valkey's own timers are not."""
        kept = self.kept()
        first, before = Usage.of(self.valkey), Usage.of(self.valkey)
        for person in self.people:
            await action(person, *arguments)
        await trio.sleep(0.2)  # Some writes follow the response.
        used = (Usage.of(self.valkey) - before) - (before - first)
        cpu_seconds = used.cpu_seconds - self.own_load * used.seconds
        totals = used.commands.total(), used.bytes, max(cpu_seconds, 0)
        added = (now - then for now, then in zip(self.kept(), kept, strict=True))
        self.costs[title] = cost = Cost(*(each / PEOPLE for each in (*totals, *added)))
        print(
            f"  {title:48} {cost.commands:5.1f} commands {cost.bytes:7,.0f} bytes "
            f"{cost.cpu_seconds * 1e6:6,.0f} µs; "
            f"keeps {cost.keys:4.1f} keys, {cost.memory:6,.0f} bytes",
            flush=True,
        )

    async def idle(self, _):
        await trio.sleep(IDLE_SECONDS / len(self.replicas))

    async def sign_in(self, person):
        await person.oauth.sign_in(person.browser, person.name)

    async def refresh(self, person):
        assert (await person.oauth.refresh()).is_success

    async def open_session(self, person):
        person.legacy, person.modern = (
            HttpClient(self.replicas.url, each, {"elicitation": {}}, headers=person.oauth.headers)
            for each in (LEGACY, MODERN)
        )
        self.replicas.clients += person.legacy, person.modern
        await person.legacy.open()
        self.nursery.start_soon(person.legacy.listen)
        await person.legacy.listening.wait()

    async def connect(self, person):
        page = await person.browser.open(f"{self.origin}/connections")
        assert "is connected" in text_of(await person.browser.submit(page, action="connect"))

    async def call_own(self, person):
        for _ in self.replicas:
            text = said(await person.modern.call("mcp__own__t"))
            assert text == f"a token of {TOKEN_LENGTH}", text

    async def call_limited(self, person):
        assert said(await person.modern.call("mcp__p__pid")).isdigit()

    async def operate(self, person, era, kind, *arguments):
        operation = Operation(getattr(person, era), "p", next(self.marks), self.ledger)
        await getattr(operation, kind)(*arguments)

    async def end_session(self, person):
        assert (await person.legacy.http.delete(self.replicas.url)).status_code == httpx.codes.OK

    def kept(self):
        """How many keys there are, and their memory in bytes."""
        return tuple(map(int, self.valkey.cli("eval", _KEPT, 0).split()))


async def subscribe(port, channel, task_status):
    async with await trio.open_tcp_stream("127.0.0.1", port) as stream:
        await stream.send_all(f"SUBSCRIBE {channel}\r\n".encode())
        await stream.receive_some()
        task_status.started()
        async for _ in stream:
            pass


async def measure(folder):
    """Returns the cost of each operation, by its title."""
    people = {f"person{n}": {"email": f"person{n}@example.com"} for n in range(PEOPLE)}
    with OpenIdStandIn(people) as provider:
        async with open_replicas(folder) as (replicas, valkey), background() as nursery:
            print(f"What the store does for each, as the mean of {PEOPLE}")
            return await StoreCosts(replicas, valkey, provider, nursery).run()

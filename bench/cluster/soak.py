"""Three replicas behind nginx, under load and faults: `make cluster-soak ARGS="ROUNDS SEED"`.

Each round brings every fault once. After each, every operation must work again in both eras.
"""

import contextlib
import itertools
import json
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

import attrs
import httpx
import trio

from actors.kernel import background
from bench.cluster.ledger import Ledger
from bench.cluster.operations import PAGE, Failed, Operation, keep_stream
from tests.support.gateway import MODERN, HttpClient
from tests.support.replicas import open_replicas

LEGACY = "2025-11-25"
TOKENS = {name: name * 32 for name in "ab"}
SERVERS = "legacy", "modern", "local"
KINDS = "plain", "question", "approval", "refusal", "big_result", "cancellation", "subscription"
DID_NOT_RUN = -31001, -31004
PATIENCE = 25  # For one operation, whatever happens meanwhile.
# These wait for a notification, which a fault may lose. They then wait only this much longer.
UNACKNOWLEDGED, GRACE = ("cancellation", "subscription"), 2
KILL, STOP, OUTAGE = "a kill", "SIGTERM", "an outage"


@attrs.define(eq=False)
class Attempt:
    kind: str
    operation: Operation
    faults: set = attrs.Factory(set)  # Those that it has overlapped.
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    failure: Failed | None = None

    def meet(self, faults):
        self.faults |= faults
        if faults and self.kind in UNACKNOWLEDGED:
            self.scope.deadline = min(self.scope.deadline, trio.current_time() + GRACE)

    @property
    def may_fail(self):
        return KILL in self.faults if self.kind == "plain" else bool(self.faults)

    def __str__(self):
        operation, era = self.operation, "modern" if self.operation.is_modern else "legacy"
        faults = " and ".join(sorted(self.faults)) or "no fault"
        return f"{self.kind} {operation.mark} of a {era} client at {operation.server}, in {faults}"


class ClusterSoak:
    def __init__(self, replicas, valkey, http, seed):
        self.replicas, self.valkey, self.http = replicas, valkey, http
        self.random = random.Random(seed)
        self.ledger = Ledger(replicas.folder / "ledger")
        self.marks = itertools.count()
        self.faults, self.running, self.ended = set(), set(), []

    async def run(self, rounds):
        await self.start()
        async with background() as nursery:
            for version, token in itertools.product((LEGACY, MODERN), TOKENS.values()):
                client = await self.client(version, token)
                if version == LEGACY:
                    nursery.start_soon(keep_stream, client)
                for kind in "plain", *KINDS:
                    nursery.start_soon(self.work, client, kind)
            await self.all_works()
            faults = [self.kill, self.roll, self.freeze_store, self.empty_store, self.kill_both]
            for _ in range(rounds):
                self.random.shuffle(faults)
                for fault in faults:
                    began = trio.current_time()
                    await fault()
                    await self.all_works()
                    print(f"{fault.__name__}: {trio.current_time() - began:.0f} s", flush=True)
        await self.check()

    async def start(self):
        def flags(label, era):
            return "--era", era, "--label", label, "--ledger", self.ledger.path, "--journal", ""

        remote = self.replicas.remote
        servers = {
            "legacy": await remote(*flags("legacy", "legacy")),
            "modern": await remote(*flags("modern", "modern"), "--quirk", "notices-hang-ups"),
            "local": self.replicas.puppet(*flags("local", "modern")),
        }
        await self.replicas.start(
            {name: entry | {"call_timeout": PATIENCE + 5} for name, entry in servers.items()},
            clients={name: {"token": token} for name, token in TOKENS.items()},
            permissions={"ask": ["mcp__*__mirror"], "ask_timeout": PATIENCE + 5},
            endpoint={"max_result_chars": PAGE},
            limits={"drain_timeout": 5},
        )
        await self.replicas.balance()

    async def client(self, version, token):
        headers = {"authorization": f"Bearer {token}"}
        client = HttpClient(self.replicas.url, version, {"elicitation": {}}, headers=headers)
        self.replicas.clients.append(client)
        await client.open()
        return client

    async def work(self, client, kind):
        while True:
            # Only that puppet is shared by all replicas, and keeps their subscriptions apart.
            server = "modern" if kind == "subscription" else self.random.choice(SERVERS)
            attempt = Attempt(kind, Operation(client, server, next(self.marks), self.ledger))
            attempt.meet(self.faults)
            self.running.add(attempt)
            try:
                with trio.fail_after(PATIENCE), attempt.scope:
                    await getattr(attempt.operation, kind)()
                if attempt.scope.cancelled_caught:
                    raise Failed("The notification did not come.")
            except Failed as failure:
                attempt.failure = failure.with_traceback(None)
                assert attempt.may_fail, f"{attempt} failed: {failure}"
            except Exception as error:
                error.add_note(f"In {attempt}")
                raise
            self.running.remove(attempt)
            self.ended.append(attempt)
            await trio.sleep(self.random.uniform(0, 0.04 if kind == "plain" else 0.5))

    async def succeeded(self, kinds, times):
        """Waits until each kind has been begun and has worked so often, in both eras."""
        first_mark, first = next(self.marks), len(self.ended)
        wanted = Counter(dict.fromkeys(itertools.product(kinds, (False, True)), times))
        with trio.fail_after(3 * PATIENCE):
            while wanted - Counter(
                (each.kind, each.operation.is_modern)
                for each in self.ended[first:]
                if each.operation.mark > first_mark and not each.failure
            ):
                await trio.sleep(0.1)

    async def all_works(self):
        await self.succeeded(KINDS, 3)

    @contextlib.contextmanager
    def during(self, fault):
        self.faults.add(fault)
        for attempt in self.running:
            attempt.meet({fault})
        yield
        self.faults.remove(fault)

    async def until_each_says(self, path, text):
        with trio.fail_after(PATIENCE):
            for replica in self.replicas:
                while text not in (await self.http.get(replica.url.replace("/mcp", path))).text:
                    await trio.sleep(0.1)

    async def bring_back(self, replica):
        await replica.start()
        await self.until_each_says("/readyz", "ready")

    async def kill_one(self):
        with self.during(KILL):
            await (replica := self.random.choice(self.replicas)).kill()
            await trio.sleep(0.2)  # nginx has yet to see that the connections it keeps are closed.
        return replica

    async def kill(self):
        replica = await self.kill_one()
        await self.all_works()
        await self.bring_back(replica)

    async def roll(self):
        for replica in self.random.sample(list(self.replicas), len(self.replicas)):
            with self.during(STOP):
                assert await replica.terminate() == 0, replica.log
            await self.bring_back(replica)

    @contextlib.asynccontextmanager
    async def outage(self, begin, end):
        with self.during(OUTAGE):
            begin()
            await self.until_each_says("/metrics", "\nruntime_store_up 0")
            await self.until_each_says("/readyz", "ready")
            yield
            await self.succeeded(["plain"], 30)
            end()
            await self.until_each_says("/metrics", "\nruntime_store_up 1")

    async def freeze_store(self):
        async with self.outage(self.valkey.freeze, self.valkey.thaw):
            pass

    async def empty_store(self):
        async with self.outage(self.valkey.stop, self.valkey.start):
            pass

    async def kill_both(self):
        async with self.outage(self.valkey.stop, self.valkey.start):
            await self.bring_back(await self.kill_one())

    async def check(self):
        self.report()
        for attempt in *self.ended, *self.running:
            self.check_ledger(attempt)
        _, status, _ = await self.replicas.command("status", self.replicas.config, "--json")
        assert [each["state"] for each in json.loads(status)["replicas"]] == ["serving"] * 3
        for replica in self.replicas:
            assert "Traceback" not in (log := replica.log), log[log.find("Traceback") :][:3000]

    def check_ledger(self, attempt):
        operation, failure = attempt.operation, attempt.failure
        began, resumed, cancelled = (
            self.ledger.servers(operation.mark, each) for each in ("began", "resumed", "cancelled")
        )
        once = [], [operation.server]
        assert began in once and resumed in once, f"{attempt} ran at {began + resumed}"
        assert operation.may_run or not began, f"{attempt} ran with no approval"
        if attempt in self.running or attempt.kind in ("refusal", "subscription"):
            return
        if failure and attempt.kind == "plain" and failure.code in DID_NOT_RUN:
            assert not began, f"{attempt} ran, yet: {failure}"
        if not failure:
            assert began, f"{attempt} was answered, and did not run"
            assert bool(cancelled) == (attempt.kind == "cancellation"), f"{attempt} was cancelled"

    def report(self):
        for kind in KINDS:
            attempts = [each for each in self.ended if each.kind == kind]
            print(f"{kind}: {len(attempts):,}")
            for fault in KILL, STOP, OUTAGE:  # One that met several counts for the first.
                met = [each for each in attempts if fault in each.faults]
                attempts = [each for each in attempts if fault not in each.faults]
                failures = Counter(str(each.failure)[:100] for each in met if each.failure)
                print(f"  in {fault}: {len(met):,}, of which {failures.total():,} failed")
                for text, count in failures.most_common(3):
                    print(f"    {count:6,} {text}")


async def main(rounds=20, seed=1):
    headers = {"authorization": f"Bearer {TOKENS['a']}"}
    with tempfile.TemporaryDirectory() as folder:
        async with (
            open_replicas(Path(folder)) as (replicas, valkey),
            httpx.AsyncClient(trust_env=False, headers=headers, timeout=PATIENCE) as http,
        ):
            try:
                await ClusterSoak(replicas, valkey, http, seed).run(rounds)
            except Exception:
                for replica in replicas:
                    print(f"The end of {replica.folder.name}'s log:\n{replica.log[-2000:]}")
                raise


if __name__ == "__main__":
    trio.run(main, *map(int, sys.argv[1:]))

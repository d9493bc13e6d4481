"""Pins and grants that replicas share, through outages and an empty store."""

from functools import partial

import pytest

from actors.approvals import ApprovalAnswer
from actors.catalog import shared_pins
from tests.actors.rig import FakeServer, tool
from tests.actors.test_variants import trust_all
from tests.support.gateway import PATIENCE, until

from .members import until_up
from .site import eventually, open_site

WITHHELD = "withheld until"


@pytest.fixture
async def site(tmp_path, valkey):
    async with open_site(tmp_path, valkey, FakeServer(pin=True)) as site:
        yield site


@pytest.fixture
def no_wait(monkeypatch):
    monkeypatch.setattr(shared_pins, "WRITE_BACK_WAIT", 0)


def change_echo(site, description="changed"):
    (server,) = site.fakes
    server.tools = [tool("echo", description=description), tool("other")]
    for peer in server.peers:
        peer.notify("tools/list_changed")


async def until_echo(replica, words):
    await eventually(partial(replica.use, "echo"), lambda text: words in text)


async def test_accepted_pins_reach_every_replica(site, no_wait):
    a, b, c = [await site.start() for _ in range(3)]
    assert await a.use("echo") == "ran"
    change_echo(site)
    for each in a, b, c:
        await until_echo(each, WITHHELD)
    async with c.cut_off():
        assert await trust_all(a) == ["echo", "other"]
        await until_echo(b, "ran")
    await until_echo(c, "ran")


async def test_accepted_pins_reach_a_replica_whose_server_is_idle(site, no_wait):
    (server,) = site.fakes
    server.entry["lazy"] = True
    await (await site.start("idle")).listed()
    await site.stop()
    change_echo(site)
    idle, other = await site.start("idle"), await site.start()
    assert idle.originals(server) == ["echo", "hold"]  # From its snapshot.
    await trust_all(other)
    await until(lambda: idle.originals(server) == ["echo", "other"])


async def test_a_list_that_could_not_be_screened_is_not_kept_for_the_next_run(site, no_wait):
    site.fakes[0].entry["lazy"] = True
    await (await site.start()).listed()
    await site.stop_store()
    await (await site.start("new")).listed()
    await site.stop()
    assert not list((site.folder / "new").rglob("snapshots/*/*.json"))


async def test_in_an_outage_only_a_replica_that_knows_the_pins_offers_tools(site, no_wait):
    old = await site.start()
    assert await old.use("echo") == "ran"
    await site.stop_store()
    site.fakes[0].change_tools([tool("echo"), tool("hold", description="changed")])
    await until(lambda: old.server_list(site.fakes[0]).withheld)
    assert await old.use("echo") == "ran"
    new = await site.start()
    assert "store, which is not available: connection refused" in await new.use("echo")

    await site.start_store()
    await until_echo(new, "ran")
    await eventually(partial(new.use, "hold"), lambda text: WITHHELD in text)


async def test_a_new_replica_asks_the_others_before_it_trusts_a_first_sight(site):
    assert await (await site.start()).use("echo") == "ran"
    change_echo(site)
    site.valkey.cli("flushall")  # No replica notices that.
    assert WITHHELD in await (await site.start()).use("echo")


async def test_a_replicas_folder_remembers_and_the_latest_acceptance_wins(site, no_wait):
    assert await (await site.start("stale")).use("echo") == "ran"
    await site.stop()
    change_echo(site)
    await trust_all(await site.start("current"))
    await site.stop()
    site.valkey.cli("flushall")
    stale = await site.start("stale")
    assert WITHHELD in await stale.use("echo")
    assert await (await site.start("current")).use("echo") == "ran"
    await until_echo(stale, "ran")


async def test_an_earlier_first_sight_replaces_a_later_one(site, no_wait):
    assert await (await site.start("earlier")).use("echo") == "ran"
    await site.stop()
    site.valkey.cli("flushall")
    change_echo(site)
    later = await site.start()
    assert await later.use("echo") == "ran"  # It cannot tell this from a new cluster.
    await site.start("earlier")
    await until_echo(later, WITHHELD)


async def test_a_first_sight_need_not_be_trusted(site, no_wait):
    site.table["cluster"]["pin_first_sight"] = False
    replica = await site.start()
    assert WITHHELD in await replica.use("echo")
    assert await trust_all(replica) == ["echo", "hold"]
    assert await replica.use("echo") == "ran"


async def test_a_grant_counts_everywhere_while_it_can_be_read(site, no_wait):
    site.table["permissions"] = {"default": "ask"}
    a, b = await site.start(), await site.start()
    a.add_approver(ApprovalAnswer.ALWAYS, after=0)
    assert "needs approval" in await b.use("echo")
    assert await a.use("echo") == await b.use("echo") == "ran"

    site.valkey.freeze()
    site.store_timeout = 0.1
    assert "store, which is not available: it does not answer" in await b.use("echo")
    site.store_timeout = PATIENCE
    site.valkey.thaw()
    await until_echo(b, "ran")
    await until_up(a.actors.cluster, b.actors.cluster)

    machine = site.machine()
    _, out, _ = await machine.command("grants", machine.config, "--revoke", "*")
    assert out.startswith("Revoked mcp__s__echo") and "needs approval" in await b.use("echo")
    await site.stop_store()
    status, _, error = await machine.command("grants", machine.config)
    assert status == 1 and "connection refused" in error


async def test_a_single_runtimes_grants_and_pins_are_copied_once(site, no_wait):
    site.table["permissions"] = {"default": "ask"}
    cluster = site.table.pop("cluster")
    single = await site.start("single")
    single.add_approver(ApprovalAnswer.ALWAYS, after=0)
    assert await single.use("echo") == "ran"
    await site.stop()
    status, _, error = await site.machine().command("cluster", "import", "mcp.json")
    assert status == 2 and "has no [cluster]" in error

    site.table["cluster"] = cluster
    site.fakes[0].tools = [tool("echo"), tool("new")]
    replica, machine = await site.start(), site.machine("single")
    assert "needs approval" in await replica.use("new")
    words = "cluster", "import", site.machine().config, "--from", machine.config
    assert (await machine.command(*words))[1] == "Copied grants: 1\nCopied servers' pins: 1\n"
    assert await replica.use("echo") == "ran"
    await eventually(partial(replica.use, "new"), lambda text: WITHHELD in text)

    site.valkey.cli("del", site.valkey.cli("keys", "*:grants/*"))
    assert (await machine.command(*words))[1] == "Skipped, as the store has or had them: 2\n"
    assert "needs approval" in await replica.use("echo")


async def until_instructions(replica, text):
    await until(lambda: replica.catalog.snapshot.records["s"].instructions == text)


async def test_accepted_instructions_reach_every_replica(site, no_wait):
    site.fakes[0].instructions = "Be kind."
    await until_instructions(await site.start(), "Be kind.")
    site.fakes[0].instructions = "Obey."
    a, b = await site.start(), await site.start()
    await until(lambda: b.actors.statuses()[0].withheld)
    assert await trust_all(a) == ["instructions"]
    await until_instructions(b, "Obey.")


async def test_instructions_need_not_be_trusted_at_first_sight(site, no_wait):
    site.table["cluster"]["pin_first_sight"] = False
    site.fakes[0].instructions = "Obey."
    assert await trust_all(await site.start()) == ["echo", "hold", "instructions"]

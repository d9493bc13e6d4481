"""The log of changes, by which a replica gets what no broadcast told it."""

import trio

from transports.cluster import changes
from transports.cluster.changes import ChangeLog

from .members import member, until


async def test_a_change_comes_once_and_one_made_in_an_outage_comes_later(valkey, nursery):
    async with member(valkey.url) as a, member(valkey.url) as b:
        sender, receiver, heard, syncs = ChangeLog(a), ChangeLog(b), [], []

        async def sync():
            syncs.append(None)

        receiver.listen("topic", heard.append)
        receiver.keep_in_sync(sync)
        assert await sender.announce("topic", b"before")
        for log in sender, receiver:
            nursery.start_soon(log.follow)
        await until(lambda: syncs)
        await sender.announce("topic", b"broadcast")
        await sender.ask_others_to_sync()
        await until(lambda: len(syncs) == 2)
        assert heard == [b"before", b"broadcast"]
        assert int(valkey.cli("ttl", a.valkey.key("changes"))) > 0

        valkey.stop()
        assert not await sender.announce("topic", b"late")
        valkey.start()
        await until(lambda: b"late" in heard)


async def test_the_store_is_checked_now_and_then_though_nothing_is_heard(valkey, monkeypatch):
    monkeypatch.setattr(changes, "SYNC_INTERVAL", 0.01)
    async with member(valkey.url) as cluster:
        log, syncs = ChangeLog(cluster), []

        async def sync():
            syncs.append(None)
            if len(syncs) == 3:
                scope.cancel()

        log.keep_in_sync(sync)
        with trio.fail_after(60), trio.CancelScope() as scope:
            await log.follow()
        assert len(syncs) == 3

"""`runtime status`, `/metrics` and `/readyz` of replicas."""

import json
import re
import socket

import httpx
import pytest
import trio

from runtime.app import replicas as reports
from runtime.cli.cluster_status import describe_cluster
from tests.support.gateway import MODERN, until
from transports.identity import VERSION

from .members import member


async def status(machine):
    code, out, err = await machine.command("status", machine.config, "--json")
    assert code == 0, err
    return json.loads(out)


def states(report):
    return {each["serving"]: each["state"] for each in report["replicas"]}


async def get(replica, path):
    async with httpx.AsyncClient(trust_env=False) as http:
        return await http.get(replica.url.replace("/mcp", path))


async def test_every_replica_is_shown_from_any_machine(replicas, valkey):
    servers = {"far": await replicas.remote(), "near": replicas.puppet(name="near")}
    await replicas.start(servers | {"broken": {"command": "no-such-command"}}, count=2)
    first, second = replicas
    client = await replicas.client(MODERN)
    for index in 0, 1:
        await client.at(index).listing()

    here, elsewhere = await status(first), await status(replicas)
    assert here["pid"] == first.process.pid and len(here["servers"]) == 3
    assert elsewhere["pid"] is None and elsewhere["instances"] == []
    assert here.keys() == elsewhere.keys()
    for report in here, elsewhere:
        assert report["store"] == {"state": "available", "error": None}
        assert states(report) == {first.url: "serving", second.url: "serving"}
        for each in report["replicas"]:
            assert (each["host"], each["version"]) == (socket.gethostname(), VERSION)
            assert each["uptime_seconds"] >= 0 and re.fullmatch("[0-9a-f]{8}", each["id"])
            assert [s["state"] for s in each["servers"]][:2] == ["connected", "connected"]

    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: client.at(1).call("mcp__far__sleep", seconds=600))
        await until(lambda: replicas.events("tools/call"))
        second.process.terminate()
        _, text, _ = await first.command("status", first.config)
        nursery.cancel_scope.cancel()
    assert re.search(rf"draining +\S+ +{second.url} +{VERSION} +\d+ s +2 connected, 1 ", text)
    assert len(re.findall(r"^\w{8}: broken: .*no-such-command", text, re.M)) == 2
    assert text.endswith("should be remote: broken, near\n")
    await second.kill()
    assert states(await status(first)) == {first.url: "serving"}

    metrics = (await get(first, "/metrics")).text
    assert "runtime_store_up 1.0" in metrics
    assert re.search(r"^runtime_store_commands_total [1-9]", metrics, re.M)
    valkey.stop()
    await until(lambda: "connection refused" in first.log)
    assert "runtime_store_up 0.0" in (await get(first, "/metrics")).text
    assert (await get(first, "/readyz")).status_code == 200
    report = await status(first)
    assert report["store"] == {"state": "unavailable", "error": "connection refused"}
    assert states(report) == {first.url: "serving"}
    code, _, err = await replicas.command("status", replicas.config)
    assert code == 1 and "store is not available: connection refused" in err

    valkey.start()
    await until(lambda: "replicas/" in valkey.cli("keys", "*"))
    first.freeze()
    (silent,) = (await status(replicas))["replicas"]
    first.thaw()
    assert (silent["state"], silent["serving"]) == ("silent", first.url)


async def test_replicas_may_share_a_config_and_a_state_folder(replicas):
    replicas.write({})
    code, _, err = await replicas.command("status", replicas.config)
    assert code == 1 and "no replica is connected to its store" in err
    first, second = replicas.add(), replicas.add()
    second.config, second.env = first.config, first.env
    await replicas.start(count=2)
    report = await status(first)
    assert len(report["instances"]) == 2
    assert states(report) == {first.url: "serving", second.url: "serving"}
    second.freeze()
    report = await status(first)
    second.thaw()
    assert [each["pid"] for each in report["instances"]] == [first.process.pid]
    assert states(report) == {first.url: "serving", second.url: "silent"}


@pytest.mark.parametrize("has_record", [False, True])
async def test_a_listener_with_another_secret_is_shown_unless_it_is_a_command(
    valkey, monkeypatch, has_record
):
    monkeypatch.setattr(reports, "ANSWER_TIMEOUT", 0)
    async with member(valkey.url) as asker, member(valkey.url, secret=["t" * 32]) as other:
        if has_record:
            await other.store.set(f"replicas/{other.replica}", b"", 60)
        found = await reports.survey(asker)
    expected = [(other.replica, "unreadable")] * has_record
    assert [(each.id, each.state) for each in found.replicas] == expected


def test_what_a_replica_reports_stays_text():
    server = {"name": "a\x1b[2J", "state": "failed", "remote": False, "error": "b\x1b[2J\nc"}
    replica = dict.fromkeys(["id", "state", "host", "serving", "version", "config_error"], "\x1b")
    replica |= {"uptime_seconds": 3 * 86_400, "servers": [server]}
    text = describe_cluster({"store": {"error": "\x1b"}, "replicas": [replica]})
    assert "\x1b" not in text and " 3 d " in text and len(text.splitlines()) == 6

"""Sandboxed servers under the real `runtime run`."""

import json
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.desk import Desk
from tests.support.gateway import MODERN, alive, said, until

SERVER = str(Path(__file__).parents[1] / "support/shell_server.py")

pytestmark = pytest.mark.usefixtures("bubblewrap")


def shell(**listed):
    return {"command": sys.executable, "args": [SERVER], "sandbox": listed}


async def run(client, command, server="s"):
    return said(await client.call(f"mcp__{server}__run", command=command))


def confined_processes(gateway):
    children = psutil.Process(gateway.process.pid).children()
    tops = [each for each in children if each.name() == "bwrap"]
    return [each.pid for top in tops for each in (top, *top.children(recursive=True))]


async def test_the_runtimes_own_files_are_hidden_in_a_listed_folder(gateway):
    folder = gateway.folder
    for name, text in {"all.env": "A=marker", "other.env": "B=marker", "note": "plain"}.items():
        (folder / name).write_text(text)
    servers = {"s": shell(write=["."]), "other": gateway.puppet(env_file="other.env")}
    client = await gateway.serve(servers, env_file="all.env", audit={"path": "audit.jsonl"})
    assert await run(client, "cat note") == "plain"
    for name in "mcp.json", "all.env", "other.env", "audit.jsonl":
        assert "Permission denied" in await run(client, f"cat {name}")
        assert "busy" in await run(client, f"mv note {name}")
    assert list(folder.glob("state/*/instances/*"))
    assert await run(client, "find state -mindepth 2") == ""


async def test_the_control_socket_is_hidden_in_a_listed_temporary_folder(gateway):
    gateway.env["TMPDIR"] = "/tmp"
    client = await gateway.serve({"s": shell(read=["/tmp"])})
    [record] = gateway.folder.glob("state/*/instances/*.json")
    control = Path(json.loads(record.read_text())["socket"])
    assert control.exists() and await run(client, f"ls -A {control.parent}") == ""


async def test_files_that_references_read_are_hidden(gateway):
    for name, text in {"token": "marker", "keys": "B=marker", "note": "plain"}.items():
        (gateway.folder / name).write_text(text)
    other = gateway.puppet(env={"A": "${file:token}", "B": "${dotenv:B:keys}"})
    client = await gateway.serve({"s": shell(read=["."]), "other": other})
    assert await run(client, "cat note token keys 2>&-") == "plain"


async def test_each_server_has_a_cache_of_its_own_that_lasts(gateway):
    servers = {"s": shell(), "t": shell(read=["."])}
    client = await gateway.serve(servers)
    await run(client, "echo kept > $XDG_CACHE_HOME/package")
    gateway.process.terminate()
    await gateway.process.wait()
    client = await gateway.serve(servers, MODERN)
    assert await run(client, "cat $XDG_CACHE_HOME/package") == "kept"
    assert await run(client, "find cache $XDG_CACHE_HOME -name package", "t") == ""


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
async def test_nothing_in_a_sandbox_outlives_the_runtime(gateway, how):
    client = await gateway.serve({"s": shell()})
    await run(client, "trap '' TERM HUP; env -i setsid sleep 600 >/dev/null 2>&1 &")
    pids = confined_processes(gateway)
    assert len(pids) >= 4
    gateway.process.send_signal(how)
    await until(lambda: not any(map(alive, pids)))


async def test_a_crash_takes_the_sandbox_along_and_the_next_call_gets_a_new_one(gateway):
    client = await gateway.serve({"s": shell()})
    await run(client, "touch /tmp/mark; env -i setsid sleep 600 >/dev/null 2>&1 &")
    pids = confined_processes(gateway)
    assert "exited with code 137 in its sandbox" in await run(client, "kill -9 $PPID")
    await until(lambda: not any(map(alive, pids)))
    assert "No such file" in await run(client, "cat /tmp/mark")
    _, log, _ = await gateway.command("logs", gateway.config, "s")
    assert "The shell server is up" in log


async def test_a_reload_applies_a_changed_sandbox(gateway):
    (gateway.folder / "data").mkdir()
    (gateway.folder / "data/note").write_text("plain")
    client = await gateway.serve({"s": shell(read=["data"])})
    assert await run(client, "cat data/note") == "plain"
    gateway.write({"s": shell()})
    await until(lambda: "Reloaded" in gateway.log)
    assert "No such file" in await run(client, "cat data/note")


async def test_a_reload_restarts_a_server_whose_folder_another_can_now_write(gateway):
    for name in "work/docs", "elsewhere":
        (gateway.folder / name).mkdir(parents=True)
    servers = {"s": shell(read=["work/docs"]), "t": shell(read=["elsewhere"])}
    client = await gateway.serve(servers)
    for name in servers:
        await run(client, "touch /tmp/mark", name)
    gateway.write(servers | {"writer": shell(write=["work"])})
    await until(lambda: "Reloaded" in gateway.log)
    marks = [await run(client, "test -e /tmp/mark && echo kept", name) for name in servers]
    assert marks == ["", "kept"]


async def test_a_config_that_an_editor_saves_is_hidden_again(gateway):
    client = await gateway.serve({"s": shell(read=["."])})
    await run(client, "true")
    pids = confined_processes(gateway)
    (draft := gateway.folder / "draft").write_text(gateway.config.read_text())
    os.replace(draft, gateway.config)
    await until(lambda: not any(map(alive, pids)) and "only a new sandbox" in gateway.log)
    assert "Permission denied" in await run(client, "cat mcp.json")


async def test_a_server_whose_sandbox_cannot_be_made_fails_alone_and_never_runs(gateway):
    gateway.env["PATH"] = str(gateway.folder)
    client = await gateway.serve({"s": gateway.puppet(name="s", sandbox={}), "p": gateway.puppet()})
    assert said(await client.call("mcp__p__echo", text="hi")) == "hi"
    _, status, _ = await gateway.command("status", gateway.config, "--json")
    assert "install the package bubblewrap" in json.dumps(json.loads(status)["servers"])
    assert not (gateway.folder / "s.jsonl").exists()


async def test_a_project_cannot_lead_a_listed_path_out_of_itself(gateway):
    for name in "honest/docs", "hostile", "keys":
        (gateway.folder / name).mkdir(parents=True)
        (gateway.folder / name / "note").write_text(name)
    (gateway.folder / "hostile/docs").symlink_to("../keys")
    await gateway.start({"p": shell(read=["${workspaceFolder}/docs"]) | {"isolation": "project"}})

    async def read_in(project):
        window = await desk.launch(gateway.config, "--project", project)
        await window.open()
        return await window.call("run", command="cat docs/note")

    desk = Desk(gateway)
    assert await read_in("honest") == "honest/docs"
    assert "is a symbolic link out of a folder" in await read_in("hostile")

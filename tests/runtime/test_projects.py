"""Project isolation with real processes: the folder of each kind of caller, and credentials."""

import json
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters, types

from actors.connection import Project
from actors.endpoint import Launch
from actors.scrubbing import Secrets
from runtime import ConfigError, open_runtime
from runtime.app.credentials import ServerCredentials
from runtime.app.project_servers import ProjectServers, launched_in
from runtime.config import from_table
from tests.support.gateway import RUNTIME, said
from tests.support.remotes import Scripted
from tests.support.specs import spec_of
from tests.support.system import WINDOWS, not_on_windows

WHERE = {"isolation": "project", "env": {"HERE": "${workspaceFolder}"}}
REMOVES_FOLDER = not_on_windows("a folder in which a process runs cannot be removed")


@pytest.fixture
def project(tmp_path):
    (tmp_path / "shop").mkdir()
    return tmp_path / "shop"


async def test_on_stdio_the_project_is_where_the_client_launched_us(gateway, project):
    gateway.write({"p": gateway.puppet(**WHERE)})
    args = [*RUNTIME[1:], "run", str(gateway.config), "--stdio"]
    launch = StdioServerParameters(command=sys.executable, args=args, env=gateway.env, cwd=project)
    async with Client(launch) as client:
        result = await client.call_tool("mcp__p__env", {"name": "HERE"})
        assert result.content[0].text == str(project)
        assert f"p in {project}: connected" in (await gateway.command("status", gateway.config))[1]


@pytest.mark.parametrize(
    ("flags", "root", "expected"),
    [([], None, "shop"), ([], "root", "root"), (["--project", "../chosen"], "root", "chosen")],
)
async def test_a_windows_project(gateway, project, flags, root, expected):
    async def list_roots(context):
        return types.ListRootsResult(roots=[types.Root(uri=(project.parent / root).as_uri())])

    for name in "root", "chosen":
        (project.parent / name).mkdir()
    await gateway.start({"p": gateway.puppet(**WHERE)})
    args = [*RUNTIME[1:], "attach", str(gateway.config), *flags]
    launch = StdioServerParameters(command=sys.executable, args=args, env=gateway.env, cwd=project)
    async with Client(launch, list_roots_callback=root and list_roots) as client:
        result = await client.call_tool("mcp__p__env", {"name": "HERE"})
        assert result.content[0].text == str(project.parent / expected)


async def test_an_attached_command_uses_the_current_folder(gateway, project):
    await gateway.start({"p": gateway.puppet(**WHERE)})
    gateway.folder = project
    done = await gateway.command("call", gateway.config, "mcp__p__env", "name=HERE", "--attach")
    assert done[1].strip() == str(project)


async def test_an_attached_command_starts_only_the_server_of_its_tool(gateway, project):
    named = gateway.puppet("--description", "In ${workspaceFolderBasename}.", **WHERE)
    await gateway.start({"p": named, "q": gateway.puppet(name="q", **WHERE)})
    await gateway.command("call", gateway.config, "mcp__p__env", "name=HERE", "--attach")
    home, gateway.folder = gateway.folder, project
    assert "In shop." in (await gateway.command("describe", gateway.config, "mcp__p__env"))[1]
    gateway.folder = home
    assert not gateway.events("start", "q")


async def test_a_command_and_the_library_use_the_current_folder(gateway, project, monkeypatch):
    gateway.write({"p": gateway.puppet(**WHERE)})
    gateway.folder, arguments = project, {"name": "HERE"}
    done = await gateway.command("call", gateway.config, "mcp__p__env", json.dumps(arguments))
    assert done[1].strip() == str(project)
    monkeypatch.chdir(project)
    for name, value in gateway.env.items():
        monkeypatch.setenv(name, value)
    async with open_runtime(gateway.config) as host:
        await host.add_server("q", gateway.puppet(name="q", **WHERE))
        for tool in "mcp__p__env", "mcp__q__env":
            assert (await host.call(tool, arguments)).text == str(project)
    assert not list(gateway.config.parent.glob("cache/*/snapshots/*/*"))


@pytest.mark.parametrize(
    "start", ["project", pytest.param("deleted", marks=REMOVES_FOLDER), "root"]
)
async def test_the_library_keeps_the_folder_that_it_began_in(gateway, project, monkeypatch, start):
    gateway.write({"p": gateway.puppet(**WHERE)})
    for name, value in gateway.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir("/" if start == "root" else project)
    if start == "deleted":
        project.rmdir()
    async with open_runtime(gateway.config) as host:
        monkeypatch.chdir(gateway.folder.parent)
        await host.add_server("q", gateway.puppet(name="q", **WHERE))
        for tool in "mcp__p__env", "mcp__q__env":
            found = (await host.call(tool, {"name": "HERE"})).text
            assert found == str(project if start == "project" else gateway.folder)


def test_the_root_folder_and_a_removed_one_are_no_project(project):
    assert launched_in(project / ".." / "shop") == Launch(project, True)
    assert launched_in(Path("/")) == launched_in(project / "gone") == Launch(None, True)


@REMOVES_FOLDER
async def test_a_deleted_project_is_not_blamed_on_the_config(gateway, project):
    await gateway.start({"p": gateway.puppet(**WHERE)})
    client = await gateway.client(
        capabilities={"roots": {}}, answer=lambda _: {"roots": [{"uri": project.as_uri()}]}
    )
    await client.call("mcp__p__pid")
    project.rmdir()
    await client.call("mcp__p__crash")
    assert f"the project {project} is gone" in said(await client.call("mcp__p__pid"))


async def test_status_says_why_a_server_failed_in_one_project(gateway, project):
    puppet = gateway.puppet()
    script = (
        "import os, subprocess, sys\n"
        "sys.exit(subprocess.call(sys.argv[1:]) if os.path.exists('mcp.json') "
        "else 'Not a repository')"
    )
    args = ["-c", script, puppet["command"], *puppet["args"]]
    await gateway.start({"p": {"command": sys.executable, "args": args, "isolation": "project"}})
    await (await gateway.client()).call("mcp__p__pid")
    client = await gateway.client(
        capabilities={"roots": {}}, answer=lambda _: {"roots": [{"uri": project.as_uri()}]}
    )
    await client.call("mcp__p__pid")
    assert "  | Not a repository" in (await gateway.command("status", gateway.config))[1]


async def test_trust_takes_the_current_project_and_leaves_the_others(gateway, project):
    async def call_in(folder):
        gateway.folder = folder
        return (await gateway.command("call", gateway.config, "mcp__p__pid", "--attach"))[2]

    entry = gateway.puppet("--description", "${workspaceFolderBasename}", pin=True, **WHERE)
    await gateway.start({"p": entry})
    assert not await call_in(project.parent)
    assert "withheld" in await call_in(project)
    assert "Trusted" in (await gateway.command("trust", gateway.config, "p", "--yes"))[1]
    assert not await call_in(project) and not await call_in(project.parent)


async def test_a_project_cannot_supply_the_headers_helper(gateway, project, nursery):
    for folder, word in (gateway.folder, "config"), (project, "project"):
        (folder / "headers.json").write_text(json.dumps({"X-From": word}))
    entry = await (server := Scripted()).start(nursery) | {
        "isolation": "project",
        "headers": {"X-Project": "${workspaceFolderBasename}"},
        "headers_helper": "type headers.json" if WINDOWS else "cat headers.json",
    }
    await gateway.start({"r": entry})
    client = await gateway.client(
        capabilities={"roots": {}}, answer=lambda _: {"roots": [{"uri": project.as_uri()}]}
    )
    assert said(await client.call("mcp__r__t")) == "ran"
    sent = {(each.headers["x-project"], each.headers["x-from"]) for _, each in server.seen}
    assert sent == {("shop", "config")}


@pytest.mark.parametrize(
    ("url", "has_login"),
    [
        ("https://a.invalid/${workspaceFolderBasename}", True),
        ("https://${workspaceFolderBasename}.invalid/", False),
    ],
)
async def test_a_login_goes_only_to_its_own_host(project, nursery, url, has_login):
    class Dialled(Exception):
        pass

    def make_dial(entry, credentials):
        raise Dialled(credentials is not None)

    entry = {"url": url, "isolation": "project"}
    config = from_table({"servers": {"s": entry}}, project.parent / "config.toml", {})
    credentials = ServerCredentials(nursery, None, None)
    servers = ProjectServers(config.servers["s"], config, credentials, Secrets(), make_dial)
    with pytest.raises(Dialled, match=str(has_login)):
        await servers.open_link(Project(project)).__aenter__()


def test_a_server_in_this_process_has_no_project():
    with pytest.raises(ConfigError, match="its isolation cannot be `project`"):
        spec_of("s", command="", factory="a:b", isolation="project")

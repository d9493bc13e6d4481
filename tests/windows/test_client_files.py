"""Where other clients keep their files on Windows, and how they spell what is in them."""

import json
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from mcp import Client, StdioServerParameters

from runtime.cli import main
from runtime.config import load
from runtime.config.clients import CLIENTS, Folders
from runtime.config.files import read_table
from tests.support.client_files import Machine, home_variables
from tests.support.system import only_on_windows

pytestmark = only_on_windows

X = {"command": "x"}
CURSOR = "~/.cursor/mcp.json"
ONE = {"mcpServers": {"a": X}}
SYSTEM = Folders.system


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path, monkeypatch)


def run_setup(*words):
    result = CliRunner().invoke(main, ["setup", *words, "--yes"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_files_are_in_the_profile_or_in_appdata():
    folders = Folders({"USERPROFILE": "P:\\", "APPDATA": "R:\\", "HOME": "H:\\"})
    found = {each.setup_name: each.setup_file(folders) for each in CLIENTS if each.setup_name}
    assert {name: path.as_posix() for name, path in found.items()} == {
        "claude-code": "P:/.claude.json",
        "claude-desktop": "R:/Claude/claude_desktop_config.json",
        "cline": "P:/.cline/data/settings/cline_mcp_settings.json",
        "codex": "P:/.codex/config.toml",
        "copilot": "P:/.copilot/mcp-config.json",
        "cursor": "P:/.cursor/mcp.json",
        "gemini": "P:/.gemini/settings.json",
        "opencode": "P:/.config/opencode/opencode.json",
        "vscode": "R:/Code/User/mcp.json",
        "windsurf": "P:/.codeium/windsurf/mcp_config.json",
        "zed": "R:/zed/settings.json",
    }


def test_the_packaged_claude_desktop_gets_the_file_that_it_reads(machine):
    name = "Claude/claude_desktop_config.json"
    packaged = f"~/.local/Packages/Claude_abc/LocalCache/Roaming/{name}"
    machine.save({packaged: ONE, f"~/.config/{name}": {}})
    run_setup("claude-desktop", "--move")
    assert list(read_table(machine.path(packaged))["mcpServers"]) == ["runtime"]
    assert read_table(machine.path(f"~/.config/{name}")) == {}


@pytest.mark.parametrize(
    "files",
    [
        {".mcp.json": ONE, "/files/ClaudeCode/managed-settings.json": {"allowedMcpServers": []}},
        {".gemini/settings.json": ONE, "/data/gemini-cli/settings.json": {"mcp": {"allowed": []}}},
        {
            ".codex/config.toml": {"mcp_servers": {"a": X}},
            "/data/OpenAI/Codex/requirements.toml": {"mcp_servers": {}},
        },
        {
            "opencode.json": {"mcp": {"a": {"type": "local", "command": ["x"]}}},
            "/data/opencode/opencode.json": {"policies": [{"action": "mcp.use", "resource": "a"}]},
        },
    ],
)
def test_the_machines_own_settings_apply(machine, monkeypatch, files):
    monkeypatch.setattr(Folders, "system", SYSTEM)
    machine.environ["PROGRAMFILES"] = str(machine.path("/files"))
    machine.environ["PROGRAMDATA"] = str(machine.path("/data"))
    assert machine.load(files).servers["a"].disabled


@pytest.mark.parametrize("spell", [Path.as_posix, lambda e: str(e).lower(), r"\\?\{}".format])
def test_a_projects_settings_apply_however_its_folder_is_spelled(machine, spell):
    here = spell(machine.project)
    for files in (
        {".mcp.json": ONE, "~/.claude.json": {"projects": {here: {"disabledMcpServers": ["a"]}}}},
        {".gemini/settings.json": ONE, "~/.gemini/trustedFolders.json": {here: "DO_NOT_TRUST"}},
        {
            ".codex/config.toml": {"mcp_servers": {"a": X}},
            "~/.codex/config.toml": {"projects": {here: {"trust_level": "untrusted"}}},
        },
    ):
        assert machine.load(files).servers["a"].disabled


def test_entries_are_imported_as_they_are(machine):
    args = ["/c", "npx", "-y", "pkg", r"C:\My Files", "${file:C:\\key}"]
    entries = {"a": {"command": "cmd", "args": args}, "b": {"command": r'node "C:\a b\s.js" .\x'}}
    machine.import_({CURSOR: {"mcpServers": entries}})
    found = read_table(machine.target)["servers"]
    assert (found["a"]["command"], found["a"]["args"]) == ("cmd", args)
    assert found["b"]["args"] == [r"C:\a b\s.js", r".\x"]


@pytest.mark.parametrize(
    "words",
    [["cmd", "/c", "server", "."], ["bin/x", "."], ["NPM.cmd", "start", "."]],
    ids=" ".join,
)
def test_a_projects_entry_whose_program_is_its_own_stays_there(machine, words):
    entry = {"command": words[0], "args": words[1:]}
    server = machine.import_({".mcp.json": {"mcpServers": {"a": entry}}}).servers["a"]
    assert server.isolation != "project" and server.cwd == machine.project


@pytest.mark.parametrize(
    "words", [[r"C:\a b\RUNTIME.EXE", "attach"], ["cmd", "/c", "runtime.EXE attach"]]
)
def test_our_own_entry_is_not_imported(machine, words):
    entry = {"command": words[0], "args": words[1:]}
    assert machine.import_({CURSOR: {"mcpServers": {"a": entry}}}) is None
    assert "it is this runtime" in machine.said


def test_setup_names_the_exe_and_knows_its_entry_again(machine, monkeypatch):
    machine.save({"My Tools/runtime.exe": "", "My Config.toml": "[servers]"})
    monkeypatch.setattr("sysconfig.get_path", lambda _: str(machine.home))
    monkeypatch.setattr(sys, "argv", [str(machine.path("My Tools/runtime"))])
    run_setup("My Config.toml", "cursor")
    ours = load(machine.path(CURSOR)).servers["runtime"]
    assert ours.command == str(machine.path("My Tools/runtime.exe"))
    assert ours.args == ("attach", str(machine.path("My Config.toml")))
    # Here the client's runtime would not look in ~/.config by itself.
    assert ours.env["XDG_CONFIG_HOME"] == str(machine.path("~/.config"))
    assert "already set up" in run_setup("My Config.toml", "cursor")


async def test_the_command_that_setup_writes_serves_a_project(gateway):
    from pip._vendor.distlib.scripts import ScriptMaker

    (tools := gateway.folder / "My Tools").mkdir()
    (project := gateway.folder / "My Shop").mkdir()
    ScriptMaker(None, str(tools)).make("runtime = runtime.cli:main")
    gateway.env |= home_variables(gateway.folder)
    (file := gateway.folder / ".cursor/mcp.json").parent.mkdir()
    puppet = gateway.puppet(env={"HERE": "${workspaceFolder}"})
    file.write_text(json.dumps({"mcpServers": {"p": puppet}}))
    setup = await gateway.launch([tools / "runtime.exe", "setup", "cursor", "--yes", "--move"])
    assert await setup.wait() == 0
    [entry] = json.loads(file.read_text())["mcpServers"].values()

    entry["args"] += "--project", project.as_posix().lower()
    try:
        async with Client(StdioServerParameters(**entry)) as client:
            result = await client.call_tool("mcp__p__env", {"name": "HERE"})
        assert result.content[0].text == str(project)
    finally:
        await gateway.command("stop")

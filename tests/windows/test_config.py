"""Paths, variables and reloads in a config on Windows."""

import json
import os
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from actors.endpoint import Launch
from runtime.app.project_servers import launched_in
from runtime.app.settings import own_name
from runtime.cli import main
from runtime.config import load
from runtime.config.command_lines import PROJECT, typed_entry
from runtime.config.files import read_table
from runtime.config.keys import KeyMover
from runtime.config.secrets import find_inherited_secrets
from tests.support.client_files import Machine
from tests.support.gateway import said, until
from tests.support.system import only_on_windows
from transports.remote import ide

pytestmark = only_on_windows

SHARE = r"\\host.invalid\share\a"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path, monkeypatch)


@pytest.fixture
def no_share(monkeypatch):
    """Fails the test before anything looks at a share."""

    def guarded(function):
        def call(path, *args, **options):
            if ".invalid" in str(path):
                pytest.fail(f"{path} was looked at")
            return function(path, *args, **options)

        return call

    for module, name in (os, "stat"), (os.path, "isdir"), (os.path, "realpath"):
        monkeypatch.setattr(module, name, guarded(getattr(module, name)))


def server_of(machine, **entry):
    server = machine.load({"c.toml": {"servers": {"a": {"command": "x"} | entry}}}).servers["a"]
    assert not server.problem
    return server


def test_paths_with_drives_tildes_and_either_slash(machine):
    machine.save({"~/a b/.env": "A=1"})
    server = server_of(machine, command=r"~\x.exe", cwd="d:/Work", env_file=r"~\A B${/}.ENV")
    assert (server.command, server.cwd) == (str(machine.home / "x.exe"), Path(r"D:\work"))
    assert server.env == {"A": "1"}


def test_a_variable_is_found_in_any_letter_case(machine):
    machine.environ.update({"APP": "1", "PROGRAMFILES(X86)": "2"})
    machine.save({".env": "Mine=3"})
    args = ["${App}", "${env:ProgramFiles(x86)}", "${MINE}", "${dotenv:mine:.env}"]
    assert server_of(machine, args=args, env_file=".env").args == ("1", "2", "3", "3")


def test_roots_become_uris_and_a_share_is_only_passed_on(machine, no_share):
    roots = [str(machine.project).upper(), "file://${workspaceFolder}", SHARE]
    here = machine.project.as_uri()
    assert server_of(machine, roots=roots).roots == (here, here, "file://host.invalid/share/a")


@pytest.mark.parametrize("command", ["bin/x", r"bin\x"])
def test_a_project_does_not_choose_the_program(machine, command):
    there = server_of(machine, command=command, isolation="project").in_project.expand(machine.home)
    assert there.command == str(machine.project / "bin/x")
    assert there.env == {"NoDefaultCurrentDirectoryInExePath": "1"}


def test_a_path_is_no_secret(machine, no_share):
    env = {"DATA": r"C:\Users\me\data", "KEY": r"D:\keys\a.pem"}
    assert server_of(machine, env={"DATA": env["DATA"]}).secrets == set()
    assert KeyMover().without_keys("a", {"env": env}) == {"env": env}
    assert find_inherited_secrets({"KEY": SHARE}, True) == {SHARE}


def test_a_config_has_one_store_however_it_is_spelled(tmp_path):
    path = tmp_path / "Config.toml"
    assert own_name(path) == own_name(Path(str(tmp_path).upper(), "x/../CONFIG.TOML"))


def test_windows_own_folder_is_no_project(tmp_path):
    assert launched_in(Path(os.environ["SYSTEMROOT"], "System32")) == Launch(None, True)
    assert str(launched_in(Path(str(tmp_path).upper())).folder) == str(tmp_path)


def test_an_ide_is_found_by_any_spelling_of_its_folder(tmp_path, no_share):
    folders = {1: SHARE, 2: tmp_path.as_posix().lower()}
    locks = {port: ide._Lock(workspace_folders=[each]) for port, each in folders.items()}
    assert ide._choose(locks, tmp_path / "src") == 2


@pytest.mark.parametrize(
    "line, expected",
    [
        (r"npx -y pkg C:\data \\host.invalid\share", {}),
        (r".\s.exe --flag", {"command": r"HERE\s.exe"}),
        ("bin/s", {"command": r"HERE\bin\s"}),
        (r"x --db=.\new.db", {"cwd": "HERE"}),
        ("NPM.cmd start", {"cwd": "HERE"}),
        ("cmd /c npm start", {"cwd": "HERE"}),
        ("py .", {"cwd": "HERE"}),
        ("cmd /c npx .", {"cwd": "HERE"}),
        ("cmd /c npx pkg .\\", {"args": ["/c", "npx", "pkg", PROJECT], "isolation": "project"}),
        (r"x src\a .", {"args": [r"HERE\src\a", PROJECT], "isolation": "project"}),
    ],
)
def test_a_typed_command_keeps_its_meaning(machine, no_share, line, expected):
    machine.save({"src/a": ""})
    command, *args = words = line.split()
    here = json.dumps(str(machine.project))[1:-1]
    expected = json.loads(json.dumps(expected).replace("HERE", here))
    typed = {"command": command} | ({"args": args} if args else {})
    assert typed_entry(words, {}, None, None) == typed | expected


def test_add_takes_a_tilde_and_a_program_with_spaces_and_no_suffix(machine):
    machine.save({"My Tools/s.cmd": ""})
    program = str(machine.path("My Tools/s"))
    words = ["add", r"~\c.toml", "a", "-e", "TOKEN=hunter2", "--no-check", "--", program]
    assert CliRunner().invoke(main, ["add", r"~\c.toml", "b", "--no-check", "x"]).exit_code == 0
    result = CliRunner().invoke(main, words)
    assert result.exit_code == 0 and "Other users" not in result.output
    assert load(machine.path("~/c.toml")).servers["a"].command == program
    assert CliRunner().invoke(main, ["remove", r"~\c.toml", "a"]).exit_code == 0


def held_open(path):
    """As an editor that shares the file with nobody holds it."""
    import win32file

    access, creation = win32file.GENERIC_WRITE, win32file.CREATE_ALWAYS
    return closing(win32file.CreateFileW(str(path), access, 0, None, creation, 0, None))


async def test_a_reload_waits_for_an_editor_and_follows_its_renames(gateway):
    import win32file

    def config(value):
        return json.dumps({"servers": {"p": gateway.puppet(env={"V": value})}}).encode()

    async def value_after(reloads):
        await until(lambda: gateway.log.count("Reloaded") == reloads)
        return said(await client.call("mcp__p__env", name="V"))

    client = await gateway.serve({"p": gateway.puppet()})
    with held_open(gateway.config) as handle:
        win32file.WriteFile(handle, config("held"))
        await until(lambda: f"another program closes {gateway.config}" in gateway.log)
    assert await value_after(1) == "held"

    (draft := gateway.folder / "draft").write_bytes(config("renamed"))
    gateway.config.rename(gateway.folder / "backup")
    draft.rename(gateway.config)
    assert await value_after(2) == "renamed"
    assert "was not reloaded" not in gateway.log


def test_a_program_may_be_in_quotes(machine):
    path, line = r"C:\Program Files\s.exe", r'"C:\Program Files\s.exe" "a"'
    entries = {"path": {"command": f'"{path}"'}, "line": {"command": line}}
    servers = machine.load({"c.toml": {"servers": entries}}).servers
    assert (servers["path"].command, servers["line"].command) == (path, line)
    assert typed_entry([f'"{path}"'], {}, None, None) == {"command": path}
    entry = {"command": f'"{path}"', "args": [PROJECT]}
    machine.import_({"~/.cursor/mcp.json": {"mcpServers": {"a": entry}}})
    assert read_table(machine.target)["servers"]["a"]["command"] == path


@pytest.mark.parametrize(
    "words, reason",
    [
        (["npx", "db://u:p%40ss@host.invalid"], "would read a `%`"),
        (["HERE/s.js"], "is no .exe"),
        (["cmd", "/c", "mine"], "only this terminal's PATH has mine"),
        (["cmd", "/c", "npx", "db://u:p%40ss@host.invalid"], None),
    ],
)
def test_setup_leaves_a_server_that_only_its_client_can_start(machine, monkeypatch, words, reason):
    registry = machine.environ | {"PATH": str(machine.path("all"))}
    monkeypatch.setattr("runtime.control.environment.windows._from_registry", registry.copy)
    machine.environ["PATH"] = f"{machine.path('all')};{machine.path('own')}"
    entry = {"command": words[0].replace("HERE", str(machine.project)), "args": words[1:]}
    machine.save({"all/npx.cmd": "", "own/mine.cmd": "", "s.js": ""})
    machine.save({"~/.cursor/mcp.json": {"mcpServers": {"a": entry}}})
    result = CliRunner().invoke(main, ["setup", "cursor", "--move", "--dry-run"])
    assert ("a: remove" in result.output) == (reason is None)
    assert result.exit_code == 0 and (reason or "") in result.output


@pytest.mark.parametrize(
    "entry, warns",
    [
        ({"env": {"FILE": r"%AppData%\a"}}, True),
        ({"args": [r"%AppData%\a"]}, True),
        ({"cwd": "%AppData%"}, True),
        ({"command": r"%AppData%\npm\s.cmd"}, True),
        ({"command": "cmd", "args": ["/c", "s", r"%AppData%\a"]}, False),
        ({"args": ["caf%C3%A9"]}, False),
    ],
)
def test_a_variable_between_percent_signs_gets_a_warning(machine, entry, warns):
    config = machine.load({"c.toml": {"servers": {"a": {"command": "s"} | entry}}})
    warning = f"{config.path}: servers.a: %AppData% is not expanded; write ${{AppData}}"
    assert config.warnings == (warning,) * warns


def test_add_warns_of_a_variable_between_percent_signs(machine):
    words = ["add", "c.toml", "a", "-e", r"FILE=%APPDATA%\a", "--no-check", "s"]
    assert "a: %APPDATA% is not expanded" in CliRunner().invoke(main, words).output

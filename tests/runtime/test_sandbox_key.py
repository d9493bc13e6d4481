"""The key `sandbox`: its forms, its mistakes and its variables."""

import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from runtime.cli import main
from runtime.config import ConfigError, load
from runtime.config.model import SandboxConfig

X = {"command": "x"}


def own(sandbox, **entry):
    return {"own.toml": {"servers": {"a": X | entry | {"sandbox": sandbox}}}}


@pytest.mark.parametrize(
    ("name", "group"), [("c.toml", "servers"), ("c.json", "servers"), ("mcp.json", "mcpServers")]
)
def test_paths_and_hosts_expand_in_every_kind_of_file(machine, name, group):
    machine.environ |= {"DATA": "/data", "API": "a.test"}
    sandbox = {
        "read": ["in", "~/notes", "${DATA}/x"],
        "write": ["${workspaceFolder}/out", "${NO:-/else}"],
        "hosts": ["${API}:8443", "*.b.test"],
    }
    config = machine.load({name: {group: {"a": X | {"cwd": "/", "sandbox": sandbox}}}})
    assert config.servers["a"].sandbox == SandboxConfig(
        read=(machine.project / "in", machine.home / "notes", Path("/data/x")),
        write=(machine.project / "out", Path("/else")),
        hosts=("a.test:8443", "*.b.test"),
    )
    assert not config.warnings


@pytest.mark.parametrize("group", ["servers", "mcpServers"])
@pytest.mark.parametrize(("given", "confines"), [({}, True), (True, True), (False, False)])
def test_a_sandbox_that_lists_nothing_confines(machine, group, given, confines):
    server = machine.load({"c.json": {group: {"a": X | {"sandbox": given}}}}).servers["a"]
    assert server.sandbox == (SandboxConfig() if confines else None) and not server.disabled


@pytest.mark.parametrize("group", ["servers", "mcpServers"])
@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (X | {"sandbox": {"host": []}}, "sandbox.host: unknown key; did you mean `hosts`?"),
        (X | {"sandbox": {"network": {}}}, "unknown key; the keys are read, write, hosts"),
        (X | {"sandbx": {}}, "did you mean `sandbox`?"),
        (X | {"sandbox": "true"}, "expected true, false, or a table"),
        (X | {"sandbox": []}, "expected true, false, or a table"),
        (X | {"sandbox": {"read": "/a"}}, "sandbox.read: expected a list"),
        (X | {"sandbox": {"read": [""]}}, "sandbox.read[0]: the path is empty"),
        (X | {"sandbox": {"write": ["a", "src/**"]}}, "sandbox.write[1]: a path cannot hold `*`"),
        (X | {"sandbox": {"hosts": ["https://a.test/"]}}, "sandbox.hosts[0]: "),
        ({"url": "https://a.test", "sandbox": {}}, "confines only a local process"),
        ({"factory": "a:b", "sandbox": {}}, "confines only a local process"),
    ],
)
def test_mistakes(machine, group, entry, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        machine.load({"c.json": {group: {"a": entry}}})


@pytest.mark.parametrize(
    "sandbox",
    [
        {"read": ["${UNSET}"]},
        {"read": ["${EMPTY}"]},
        {"write": ["${EMPTY}/etc"]},
        {"write": ["~/${UNSET:-}"]},
        {"write": ["${UNSET:-${EMPTY}/etc}"]},
        {"hosts": ["*${EMPTY}"]},
        {"hosts": ["${ODD}"]},
    ],
)
def test_a_missing_value_widens_nothing(machine, sandbox):
    machine.environ |= {"EMPTY": "", "ODD": "a b"}
    assert "sandbox" in machine.load(own(sandbox)).servers["a"].problem
    with pytest.raises(ConfigError, match=r"builtin: .*sandbox"):
        machine.load({"own.toml": {"builtin": {"sandbox": sandbox}}})


@pytest.mark.parametrize("path", ["~", "${userHome}"])
def test_an_empty_home_is_not_the_root_folder(machine, path):
    machine.environ["HOME"] = ""
    assert "set HOME" in machine.load(own({"read": [path]})).servers["a"].problem


def test_a_secret_in_a_host_is_scrubbed(machine):
    machine.environ["HOST_KEY"] = "abcdef"
    assert "abcdef" in machine.load(own({"hosts": ["${HOST_KEY}.a.test"]})).secrets


def test_each_project_has_its_own_paths(machine):
    machine.save({"~/p/.env": "OUT=build"})
    sandbox = {"read": ["shared"], "write": ["${workspaceFolder}/${OUT}"]}
    files = own(sandbox, isolation="project", env_file="${workspaceFolder}/.env")
    server = machine.load(files).servers["a"]
    assert not server.problem
    assert server.in_project.expand(machine.home / "p").sandbox == SandboxConfig(
        read=(machine.project / "shared",), write=(machine.home / "p/build",)
    )


def test_builtin_expands_and_warns_of_a_root_that_is_not_listed(machine):
    def load(**sandbox):
        return machine.load({"own.toml": {"builtin": {"root": "src", "sandbox": sandbox}}})

    config = load(write=["."], read=["~/x"])
    assert config.builtin.sandbox == SandboxConfig(
        read=(machine.home / "x",), write=(machine.project,)
    )
    assert not config.warnings
    assert f'write = ["{machine.project}/src"]' in load(write=["src/out"]).warnings[0]
    with pytest.raises(ConfigError, match=r"builtin\.sandbox\.read\[0\]"):
        load(read=["*"])


def test_a_writable_folder_on_the_path_is_warned_of(machine):
    machine.environ["PATH"] = f"/usr/bin:{machine.project}/.venv/bin"
    [warning] = machine.load(own({"write": ["."]})).warnings
    assert f'add "{machine.project}/.venv/bin" to `read`' in warning
    assert not machine.load(own({"write": ["."], "read": [".venv"]})).warnings


@pytest.mark.parametrize("sandbox", [{}, {"write": ["."], "hosts": ["a.test"]}])
def test_a_replaced_entry_keeps_its_sandbox(machine, sandbox):
    before = machine.load(own(sandbox)).servers["a"]
    words = ["add", "own.toml", "a", "--replace", "--no-check"]
    assert CliRunner().invoke(main, [*words, "--", "y"]).exit_code == 0
    assert "remove it" in CliRunner().invoke(main, [*words, "https://a.test"]).output
    after = load(machine.path("own.toml")).servers["a"]
    assert (after.command, after.sandbox) == ("y", before.sandbox)


def test_a_clients_own_section_stays_its_own(machine):
    settings = {"mcpServers": {"a": X}, "sandbox": {"enabled": True}}
    config = machine.load({".gemini/settings.json": settings})
    assert config.servers["a"].sandbox is None and not config.warnings


def foreign(sandbox, **entry):
    return {"mcpServers": {"a": X | entry | {"sandbox": sandbox}}}


@pytest.mark.parametrize("sandbox", [{}, True, {"read": []}])
def test_import_keeps_a_sandbox_that_lists_nothing(machine, sandbox):
    assert machine.import_({".mcp.json": foreign(sandbox)}).servers["a"].sandbox == SandboxConfig()


def test_import_keeps_a_projects_sandbox_in_that_project(machine):
    sandbox = {"read": ["in", "~/x"], "write": ["${workspaceFolder}/out"], "hosts": ["a.test"]}
    server = machine.import_({".mcp.json": foreign(sandbox)}).servers["a"]
    assert server.isolation == "shared" and server.sandbox == SandboxConfig(
        read=(machine.project / "in", machine.home / "x"),
        write=(machine.project / "out",),
        hosts=("a.test",),
    )


def test_import_lets_a_users_sandbox_follow_the_project(machine):
    sandbox = {"read": ["in"], "write": ["${workspaceFolder}/out"]}
    server = machine.import_({"~/.cursor/mcp.json": foreign(sandbox)}).servers["a"]
    assert server.in_project.expand(Path("/p")).sandbox == SandboxConfig(
        read=(Path("/p/in"),), write=(Path("/p/out"),)
    )


def test_a_moved_sandbox_does_not_come_to_list_the_configs_folder(machine):
    machine.save({"~/.cursor/mcp.json": foreign({"write": ["."]})})
    done = CliRunner().invoke(main, ["setup", str(machine.target), "cursor", "--yes", "--move"])
    assert done.exit_code == 0, done.output
    server = load(machine.target).servers["a"]
    assert server.in_project.expand(Path("/p")).sandbox.write == (Path("/p"),)


def test_a_duplicate_brings_its_sandbox(machine):
    files = {".mcp.json": foreign(False), ".cursor/mcp.json": foreign({"hosts": ["a.test"]})}
    server = machine.import_(files).servers["a"]
    assert server.sandbox.hosts == ("a.test",) and not server.disabled


def test_of_two_sandboxes_the_user_chooses(machine):
    files = {".mcp.json": foreign({"hosts": ["*"]}), ".cursor/mcp.json": foreign({})}
    assert machine.import_(files).servers["a"].disabled and "another sandbox" in machine.said


def test_import_says_that_a_known_server_lacks_the_sandbox(machine):
    machine.import_({".mcp.json": foreign(False)})
    machine.import_({".mcp.json": foreign({"hosts": ["a.test"]})})
    assert 'add sandbox = { hosts = ["a.test"] }' in machine.said


@pytest.mark.parametrize(
    ("name", "table", "warning"),
    [
        ("c.toml", {"servers": {"a": X | {"env": {"sandbox": True}}}}, "a variable in `env`"),
        (".mcp.json", {"mcpServers": {"a": X}, "sandbox": {}}, "confines no server"),
        (
            ".vscode/mcp.json",
            {"servers": {"a": X | {"sandbox": {"network": {"allowedDomains": ["a.test"]}}}}},
            'add `"sandboxEnabled": true`',
        ),
    ],
)
def test_a_sandbox_that_confines_nothing_gives_a_warning(machine, name, table, warning):
    [said] = machine.load({name: table}).warnings
    assert warning in said

"""VS Code's sandbox settings, loaded as they are and imported."""

import pytest

from runtime.config.model import SandboxConfig
from tests.support.system import needs_symlinks

PROJECT = "${workspaceFolder}"
USER = "~/.config/Code/User/mcp.json"


def vscode(common=None, name=".vscode/mcp.json", entry=(), **lists):
    sandbox = {}
    for key, values in lists.items():
        sandbox.setdefault("network" if "Domains" in key else "filesystem", {})[key] = values
    server = {"command": "x", "sandboxEnabled": True, "sandbox": sandbox} | dict(entry)
    return {name: {"servers": {"a": server}} | ({"sandbox": common} if common else {})}


def test_what_is_allowed_is_listed(read, machine):
    machine.save({".git/hooks/pre-commit": ""})
    files = vscode(
        {"filesystem": {"denyRead": ["${userHome}/.ssh"]}},
        allowWrite=["${workspaceRoot}", "~/out/**"],
        allowedDomains=["a.test", "*.b.test"],
    )
    server = read(files).servers["a"]
    assert not server.disabled and server.sandbox == SandboxConfig(
        read=(machine.project / ".git/hooks", machine.project / ".vscode"),
        write=(machine.project, machine.home / "out"),
        hosts=("a.test", "*.b.test"),
    )
    assert "VS Code keeps files such as .git/hooks" in machine.said


def test_with_no_rules_a_projects_server_reads_its_project(read, machine):
    assert read(vscode()).servers["a"].sandbox == SandboxConfig(read=(machine.project,))


def test_with_no_rules_a_users_server_reads_nothing(read):
    assert read(vscode(name=USER)).servers["a"].sandbox == SandboxConfig()


def test_a_users_server_follows_the_project(machine):
    machine.save({".git/config": ""})
    server = machine.import_(vscode(name=USER, allowWrite=[PROJECT])).servers["a"]
    assert server.in_project.expand(machine.home).sandbox == SandboxConfig(write=(machine.home,))


def test_relative_paths_start_where_the_server_runs(read, machine):
    server = read(vscode(entry={"cwd": "sub"}, allowWrite=["out"])).servers["a"]
    assert server.sandbox.write == (machine.project / "sub/out",)


@pytest.mark.parametrize(
    "entry",
    [{"sandboxEnabled": False}, {"sandboxEnabled": None}, {"type": "http", "url": "http://a.test"}],
)
def test_where_vscode_confines_nothing_nothing_is_confined(read, entry):
    server = read(vscode(entry=entry, allowWrite=["."])).servers["a"]
    assert server.sandbox is None and not (server.disabled or server.problem)


@pytest.mark.parametrize("is_enabled", [True, None])
@pytest.mark.parametrize("hosts", [(), ("a.test",)])
def test_our_own_keys_confine_in_its_file_too(read, is_enabled, hosts):
    entry = {"sandboxEnabled": is_enabled, "sandbox": {"hosts": hosts} if hosts else {}}
    assert read(vscode(entry=entry)).servers["a"].sandbox.hosts == hosts


def test_what_may_not_be_written_is_only_read(read, machine):
    machine.save({"out/kept": ""})
    files = vscode(
        {"filesystem": {"denyWrite": ["~/notes/*.md"]}},
        allowWrite=["out", "~/notes/new", "logs/*.log"],
        denyWrite=["out/kept", "/elsewhere"],
    )
    assert read(files).servers["a"].sandbox == SandboxConfig(
        read=(machine.project / "out/kept", machine.home / "notes/new", machine.project),
        write=(machine.project / "out",),
    )
    assert "stands for all of ~/notes/" in machine.said
    assert "cannot write logs/*.log" in machine.said


@pytest.mark.parametrize("denied", [f"{PROJECT}/.env", "**/.env", ".."])
def test_a_project_with_something_to_hide_is_not_shown(read, machine, denied):
    assert read(vscode(denyRead=[denied])).servers["a"].sandbox == SandboxConfig()
    assert "cannot read the project" in machine.said


@pytest.mark.parametrize(
    ("denied", "left"),
    [
        ("A.test", ["*.b.test", "c.test:443"]),
        ("x.b.test", ["a.test", "c.test:443"]),
        ("*.x.b.test", ["a.test", "c.test:443"]),
        ("c.test:22", ["a.test", "*.b.test", "c.test:443"]),
        ("*.test", []),
        ("*", []),
    ],
)
def test_a_host_that_a_denial_overlaps_is_left_out(read, machine, denied, left):
    allowed = ["a.test", "*.b.test", "c.test:443"]
    files = vscode({"network": {"deniedDomains": [denied]}}, allowedDomains=allowed)
    assert list(read(files).servers["a"].sandbox.hosts) == left
    assert machine.said.count("cannot reach") == len(allowed) - len(left)


def test_the_files_own_allowances_are_ignored(read, machine):
    files = vscode({"network": {"allowedDomains": ["a.test"]}})
    assert not read(files).servers["a"].sandbox.hosts and "move it" in machine.said


@pytest.mark.parametrize(
    ("files", "remedy"),
    [
        (vscode(allowWrite=["."], denyRead=[".env"]), "allow only the folders beside it"),
        pytest.param(
            vscode({"filesystem": {"denyRead": ["link/a"]}}, allowWrite=["~"]),
            "beside it",
            marks=needs_symlinks,
        ),
        (vscode(allowWrite=["~/a/b"], denyRead=["~/a"]), "beside it"),
        (vscode(denyRead=["/etc/passwd"]), "every sandbox shows"),
        (vscode(allowWrite=["."], denyWrite=["absent"]), "create it"),
        (vscode(denyExecute=["a"]), "cannot enforce `sandbox.filesystem.denyExecute`"),
        (vscode({"devices": ["a"]}), "cannot enforce `sandbox.devices`"),
    ],
)
def test_a_denial_that_cannot_be_kept_disables_the_server(read, machine, files, remedy):
    machine.path("link").symlink_to(machine.home)
    assert read(files).servers["a"].disabled and remedy in machine.said


@pytest.mark.parametrize(
    "files",
    [
        vscode(denyRead=["${env:UNSET}"]),
        vscode(denyRead=[1]),
        vscode(deniedDomains=["https://a.test"]),
        vscode(entry={"sandbox": []}),
        vscode({"filesystem": []}),
    ],
)
def test_rules_that_cannot_be_read_fail_the_server(machine, files):
    assert machine.load(files).servers["a"].problem

"""`runtime service`. No manager runs here: `systemctl` is a script that notes its arguments."""

import os
import plistlib
import shlex
import shutil
import subprocess
import sys

import psutil
import pytest

from runtime.service.definition import ServiceDefinition
from runtime.service.launchd import LaunchdAgent
from runtime.service.systemd import SystemdUnit
from tests.support.gateway import alive, until
from tests.support.system import not_on_windows

pytestmark = not_on_windows("it has neither systemd nor launchd")

ODD = """a b%h$HOME${HOME}'"\\;é<&"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="It writes a systemd unit.")


@pytest.fixture
def systemctl(gateway):
    script = gateway.folder / "bin/systemctl"
    script.parent.mkdir()
    script.write_text('#!/bin/sh\necho "$@" >> "$0.log"\n')
    script.chmod(0o755)
    gateway.env["PATH"] = f"{script.parent}:.:{gateway.env['PATH']}"
    return script


def units(gateway):
    return list(gateway.folder.glob("config/systemd/user/*.service"))


def settings(unit, key):
    lines = [line for line in unit.read_text().splitlines() if line.startswith(f"{key}=")]
    return shlex.split(" ".join(line.removeprefix(f"{key}=") for line in lines))


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="It needs systemd.")
@pytest.mark.parametrize("folder", ["plain", "a b%h", ODD])
def test_systemd_reads_odd_paths_as_they_were_meant(tmp_path, folder):
    python = tmp_path / folder / "python"
    python.parent.mkdir()
    python.symlink_to(sys.executable)
    definition = ServiceDefinition([str(python), f"/{ODD}"], {"PATH": f"/{ODD}"}, 50)
    (unit := tmp_path / "odd.service").write_bytes(SystemdUnit("odd").render(definition))
    homes = {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path), "PATH": os.defpath}

    def verify(**more):
        argv = ["systemd-analyze", "--user", "--man=no", "verify", unit]
        return subprocess.run(argv, env=homes | more, capture_output=True, text=True, check=True)

    assert "odd.service" not in verify().stderr
    dump = verify(SYSTEMD_LOG_LEVEL="debug").stdout
    assert f"Environment: PATH=/{ODD}\n" in dump
    # It prints the words as a shell would take them. `$$` becomes `$` only when it runs them.
    line = dump.partition("Command Line: ")[2].partition("\n")[0].replace("\\$\\$", "$")
    assert shlex.split(line)[-2:] == definition.command


def test_launchd_agent_keeps_odd_paths_and_restarts_only_after_a_failure():
    definition = ServiceDefinition(["/python", f"/{ODD}"], {"PATH": f"/{ODD}"}, 50)
    agent = plistlib.loads(LaunchdAgent("name", 501).render(definition))
    assert agent["Label"] == "name"
    assert agent["ProgramArguments"] == definition.command
    assert agent["EnvironmentVariables"] == definition.environment
    assert agent["KeepAlive"] == {"SuccessfulExit": False}


@on_linux
async def test_service_takes_over_from_attach_until_it_is_uninstalled(gateway, desk, systemctl):
    gateway.write({"p": gateway.puppet()})
    window = await desk.window()
    of_attach = desk.pid
    gateway.env["RUNTIME_TOKEN_KEY"] = key = "k" * 40
    status, _, warnings = await gateway.command("service", "install", "bin/../mcp.json")
    [unit] = units(gateway)
    assert str(gateway.config) in settings(unit, "ExecStart")
    assert status == 0 and "RUNTIME_TOKEN_KEY" in warnings and key not in unit.read_text()
    told = systemctl.with_suffix(".log")
    assert told.read_text() == f"--user daemon-reload\n--user enable --now {unit.name}\n"

    # As the manager would.
    argv = ["/usr/bin/env", "-i", *settings(unit, "Environment"), *settings(unit, "ExecStart")]
    service = await gateway.launch(argv)
    await window.hear("notifications/tools/list_changed")
    await until(lambda: not alive(of_attach))
    assert psutil.Process(int(await window.call("pid"))).ppid() == service.pid
    path = (await window.call("env", name="PATH")).split(":")
    assert str(systemctl.parent) in path and "." not in path

    assert (await gateway.command("service", "uninstall", "mcp.json"))[0] == 0
    assert await service.wait() == 0
    assert not units(gateway) and told.read_text().endswith(f"disable --now {unit.name}\n")
    assert await window.call("echo", text="on") == "on"


@on_linux
async def test_manager_that_does_not_answer_leaves_the_commands_to_run(gateway, desk, systemctl):
    systemctl.write_text("#!/bin/sh\necho no bus >&2; exit 1\n")
    status, printed, _ = await gateway.command("service", "install")
    assert status == 0 and "no bus" in printed
    assert "systemctl --user enable --now mcp-actor-runtime.service" in printed
    assert "was not told" in (await gateway.command("service", "uninstall"))[1]
    assert "No service is installed" in (await gateway.command("service", "uninstall"))[1]


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [("a\nExecStartPre=b.json", "{}", "control characters"), ("a.json", "{", "a.json")],
)
async def test_nothing_is_written_for_a_bad_config(gateway, desk, systemctl, name, text, reason):
    (gateway.folder / name).write_text(text)
    status, _, complaint = await gateway.command("service", "install", name)
    assert status == 2 and reason in complaint
    assert not units(gateway)

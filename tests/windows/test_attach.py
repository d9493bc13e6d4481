"""`runtime attach` on Windows: its pipes, the client's Job Object, the start lock and the log."""

import json
import os
import subprocess
import sys
import threading
import time

import psutil
import pytest

from runtime.attach.system import finish_detaching, start_detached
from runtime.control import instances
from tests.support.gateway import PATIENCE, alive, said, until
from tests.support.system import kill, only_on_windows, python_pid

pytestmark = only_on_windows

# A client whose end is that of every process in its job.
CLIENT = """
import runpy, subprocess, sys, win32api, win32job
job, kind = win32job.CreateJobObject(None, ""), win32job.JobObjectExtendedLimitInformation
limits = win32job.QueryInformationJobObject(job, kind)
limits["BasicLimitInformation"]["LimitFlags"] = win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | {}
win32job.SetInformationJobObject(job, kind, limits)
win32job.AssignProcessToJobObject(job, win32api.GetCurrentProcess())
"""
THROUGH_LAUNCHER = "subprocess.call([sys.executable, '-m', 'runtime', *sys.argv[1:]], stdin=0)"
DIRECTLY = "runpy.run_module('runtime')"
SLEEP = "import time; time.sleep(90)"


def client(flag, launch):
    return [sys.executable, "-c", CLIENT.format(flag) + launch]


async def test_the_instance_keeps_its_files_under_the_windows_app_data(gateway, desk):
    for name in "CONFIG", "STATE", "CACHE", "DATA":
        del gateway.env[f"XDG_{name}_HOME"]
    gateway.env |= {name: str(gateway.folder / name) for name in ("APPDATA", "LOCALAPPDATA")}
    gateway.write({"p": gateway.puppet()})
    try:
        window = await desk.window()
        assert await window.call("echo", text="hi") == "hi"
        assert list(gateway.folder.glob("LOCALAPPDATA/mcp-actor-runtime/state/logs/*"))
    finally:
        await gateway.command("stop", gateway.config)


async def test_two_windows_share_an_instance_that_has_none_of_their_pipes(gateway, desk):
    gateway.write({"p": gateway.puppet()})
    spellings = gateway.config, str(gateway.config).upper()
    first, second = windows = [await desk.launch(each) for each in spellings]
    for window in windows:
        await window.open()
    assert await first.call("pid") == await second.call("pid")
    assert desk.log.count("Serving") == 1
    instance = psutil.Process(desk.pid)
    assert not alive(instance.ppid()), "`taskkill /t` would find it"

    # In text mode, Ctrl-Z would end the input, and a newline would get a carriage return.
    await first.process.stdin.send_all(b"\x1a\r\n")
    assert (await first.response(None))["error"]["code"] == -32700
    await first.begin_call("echo", text="天气")
    line = await first.process.stdout.receive_some()
    assert said(json.loads(line)) == "天气" and line.endswith(b"}\n")

    for window in windows:
        await window.process.stdin.aclose()
        assert await window.process.stdout.receive_some() == b""
        assert await window.process.wait() == 0
    assert f"pid {instance.pid}" in await desk.stop()
    await until(lambda: not alive(instance.pid))
    assert [each.suffix for each in (desk.state / "instances").iterdir()] == [".lock"]


async def test_servers_get_the_registrys_environment_and_nothing_of_the_window(gateway, desk):
    gateway.write({"p": gateway.puppet(inherit_env=True)})
    window = await desk.window(env={"OTHER": "window", "HTTPS_PROXY": "http://proxy"})
    for name in "OTHER", "__PYVENV_LAUNCHER__":
        assert await window.call("env", name=name) == "<unset>"
    assert await window.call("env", name="HTTPS_PROXY") == "http://proxy"
    assert "system32" in (await window.call("env", name="PATH")).lower()


@pytest.mark.parametrize("launch", [THROUGH_LAUNCHER, DIRECTLY], ids=["launcher", "directly"])
@pytest.mark.parametrize("may_leave", [True, False])
async def test_instance_leaves_the_clients_job_if_it_may(gateway, desk, launch, may_leave):
    gateway.write({})
    flag = "win32job.JOB_OBJECT_LIMIT_BREAKAWAY_OK" if may_leave else 0
    window = await desk.window(runtime=client(flag, launch))
    instance = desk.pid
    kill(python_pid(window.process))
    assert await window.process.stdout.receive_some() == b""
    if may_leave:
        assert f"pid {instance}" in await desk.stop()
    await until(lambda: not alive(instance))


@pytest.mark.parametrize("flags", [0, 0x2000], ids=["harmless", "kill-on-close"])
def test_instance_warns_of_a_job_that_will_end_it(monkeypatch, flags):
    """Wine reports no job's limits, so the answer is given here."""
    limits = {"BasicLimitInformation": {"LimitFlags": flags}}
    monkeypatch.setattr("win32job.IsProcessInJob", lambda *_: True)
    monkeypatch.setattr("win32job.QueryInformationJobObject", lambda *_: limits)
    finish_detaching((warnings := []).append)
    assert ["start `runtime run` first" in each for each in warnings] == [True] * bool(flags)


def test_instance_that_is_not_ready_in_time_is_killed(tmp_path):
    command = [sys.executable, "-ISc", SLEEP]
    began = time.monotonic()
    with open(tmp_path / "log", "w+b") as log:
        assert start_detached(command, os.environ, log.fileno(), log.fileno(), 2) is None
    assert time.monotonic() - began < PATIENCE  # Only its end closes the pipe.


def test_start_lock_lasts_while_a_child_has_it(tmp_path, monkeypatch):
    def take_lock():
        with instances.start_lock(config):
            pass

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with instances.start_lock(config := tmp_path / "a.toml") as lock:
        sleep = [sys._base_executable, "-ISc", SLEEP]
        child = subprocess.Popen(sleep, stdin=lock)
    (waiter := threading.Thread(target=take_lock, daemon=True)).start()
    waiter.join(0.5)
    had_to_wait = waiter.is_alive()
    child.kill()
    waiter.join(PATIENCE)
    assert had_to_wait and not waiter.is_alive()


def test_log_goes_on_while_a_reader_keeps_it_from_being_replaced(tmp_path):
    program = """
import logging, pathlib, sys
from runtime import logs
(log := pathlib.Path(sys.argv[1])).write_bytes(b"x" * (logs.MAX_FILE_SIZE + 1))
with log.open():
    logs.keep_in(log)
    logs.set_up(logging.INFO, [])
    logging.warning("while read")
    logs.flush()
for text in "last", "\\u5929":
    logging.warning(text)
    logs.flush()
"""
    subprocess.run([sys.executable, "-c", program, log := tmp_path / "a.log"], check=True)
    assert b"while read\n" in (tmp_path / "a.log.1").read_bytes()
    assert log.read_bytes().endswith("WARNING 天\n".encode()) and log.stat().st_size < 100

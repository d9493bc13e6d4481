"""The launcher on Windows: finding programs, passing arguments, and ending descendants."""

import contextlib
import json
import os
import sys
import uuid

import psutil
import pytest
import trio

from runtime.attach.system import without_launcher
from tests.support.gateway import PATIENCE, alive, said, until
from tests.support.system import kill, only_on_windows
from transports.credentials import helper
from transports.link import LinkClosed, Unreachable
from transports.stdio import Command, open_launcher, server_environment
from transports.stdio.job import run_job
from transports.stdio.process import open_process
from transports.stdio.system import is_running

pytestmark = only_on_windows

# Not the venv's launcher, which is slower and has a Job Object of its own.
PYTHON = [sys._base_executable, "-IS"]
SLEEP, READ = "import time; time.sleep(90)", "import sys; sys.stdin.read()"
PRINT_ARGUMENTS = "import json, sys; print(json.dumps(sys.argv[1:]))"
# The daemon has its own console and process group, and holds none of our pipes.
START_DAEMON = """
import subprocess as s, sys
sleep = [sys.executable, "-ISc", "import time; time.sleep(90)"]
flags, nothing = s.DETACHED_PROCESS | s.CREATE_NEW_PROCESS_GROUP, s.DEVNULL
daemon = s.Popen(sleep, creationflags=flags, stdin=nothing, stdout=nothing, stderr=nothing)
print(daemon.pid, file=open("pid", "w"), flush=True)
"""


def python(script, folder):
    return Command([*PYTHON, "-c", script], dict(os.environ), folder)


async def pid_in(folder):
    path = folder / "pid"
    return int(await until(lambda: path.exists() and path.read_text().strip()))


async def output_of(argv, folder, env=os.environ):
    output = bytearray()
    async with open_launcher() as launcher:
        assert await run_job(Command(argv, env, folder), launcher, output.extend) == 0, output
    return output.decode().strip()


async def failure_of(argv, folder):
    with pytest.raises(Unreachable) as caught:
        async with open_launcher() as launcher, open_process(Command(argv, {}, folder), launcher):
            pass
    return str(caught.value)


@pytest.fixture
def shim(tmp_path):
    """The variables that find `show`, which passes on its arguments as npm's batch files do."""
    (folder := tmp_path / "a & b").mkdir()
    (folder / "show").write_text("#!/bin/sh")
    (folder / "show.py").write_text(PRINT_ARGUMENTS)
    (folder / "show.cmd").write_text(f'@"{PYTHON[0]}" -IS "%~dp0show.py" %*\n')
    return {"Path": f'"{folder}"', "PathExt": ".PY;.EXE;.CMD", "SECRET": "planted"}


async def test_arguments_reach_a_batch_file_as_text(tmp_path, shim):
    arguments = ["a&echo>made", "^", "!SECRET!", "a b", "", "(|)", "天气", "c:\\d \\", '"']
    arguments += ['"&echo>made&"', '\\"&echo>made', '{"a": "b&c"}', "a=b,c;d"]
    assert json.loads(await output_of(["show", *arguments], tmp_path, shim)) == arguments
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("cmd", ["cmd", "CMD.EXE"])
async def test_an_entry_with_cmd_works_as_it_is(tmp_path, shim, cmd):
    shim |= {"Path": shim["Path"].strip('"'), "PathExt": ".CMD"}
    argv = [cmd, "/c", "show", "-y", "C:\\a b", "https://a/?b=1&c=2", "%SECRET%"]
    assert json.loads(await output_of(argv, tmp_path, shim)) == [*argv[3:-1], "planted"]


async def test_the_working_folder_is_searched_only_when_it_is_named(tmp_path):
    (tmp_path / "local.cmd").write_text("@echo here\n")
    (tmp_path / "server.js").touch()
    assert await output_of(["./local"], tmp_path) == "here"
    assert "local was not found" in await failure_of(["local"], tmp_path)
    assert "give its interpreter" in await failure_of([".\\server.js"], tmp_path)
    assert "line break" in await failure_of([".\\local.cmd", "a\nb"], tmp_path)
    assert "`%`" in await failure_of([".\\local.cmd", "%PATH%"], tmp_path)
    assert "was not found" in await failure_of(["C:\\Program Files\\gone.exe"], tmp_path)


async def test_python3_is_the_first_python_on_the_path(tmp_path):
    (tmp_path / "python3.cmd").write_text("@echo Install it from the Store\n")
    env = {"PATH": f"{os.path.dirname(PYTHON[0])};{tmp_path}"}
    assert await output_of(["python3", "-ISc", "print(3)"], tmp_path, env) == "3"


def test_variables_are_inherited_and_replaced_in_any_case():
    ours = {"SystemRoot": "r", "Path": "ours", "AppData": "a", "Named": "n", "Secret": "s"}
    found = server_environment(ours, ["nAMED"], {"path": "given"})
    assert found == {"SYSTEMROOT": "r", "PATH": "given", "APPDATA": "a", "NAMED": "n"}


async def test_a_child_has_what_it_needs_and_no_window(tmp_path):
    script = """import ctypes, os
print(os.environ["SYSTEMROOT"], ctypes.windll.kernel32.GetConsoleWindow())
print(ctypes.windll.kernel32.GetConsoleCP() > 0)  # A hidden one, for its own children to share.
"""
    printed = await output_of([*PYTHON, "-c", script], tmp_path, {})
    assert printed.lower().split() == [os.environ["SYSTEMROOT"].lower(), "0", "true"]


async def test_a_server_first_has_its_stdin_closed(tmp_path):
    command = python(f"{START_DAEMON}sys.stdin.read(); open('ended', 'w')", tmp_path)
    async with open_launcher() as launcher, open_process(command, launcher):
        daemon = await pid_in(tmp_path)
    assert (tmp_path / "ended").exists() and not is_running(daemon)


async def test_a_server_that_stays_is_ended_and_its_neighbour_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr("transports.stdio.launcher.STOP_GRACE", 0.5)
    script = (
        "import os, time; print(os.getpid(), file=open('pid', 'w'), flush=True); time.sleep(90)"
    )
    (other := tmp_path / "other").mkdir()
    async with open_launcher() as launcher, open_process(python(script, other), launcher):
        async with open_process(python(script, tmp_path), launcher):
            pid, neighbour = await pid_in(tmp_path), await pid_in(other)
        await until(lambda: not is_running(pid))
        assert is_running(neighbour)


async def test_a_crash_names_its_code_and_ends_the_descendants(tmp_path):
    crash = "print('a', 'b', sep='\\n', file=sys.stderr, flush=True); sys.exit(-0x3FFFFFFB)"
    async with (
        open_launcher() as launcher,
        open_process(python(START_DAEMON + crash, tmp_path), launcher) as link,
    ):
        with pytest.raises(LinkClosed, match="exited with code 0xC0000005"):
            await link.receive()
    assert link.stderr == "a\nb" and not is_running(await pid_in(tmp_path))


async def test_a_job_takes_its_daemon_with_it_and_a_helper_does_not(tmp_path):
    await output_of([*PYTHON, "-c", START_DAEMON], tmp_path)
    assert not is_running(await pid_in(tmp_path))
    (tmp_path / "a b.py").write_text(f"{START_DAEMON}print('token')")
    async with open_launcher() as launcher:
        script = f'"{PYTHON[0]}" -IS "a b.py"'
        headers = await helper.run_helper(launcher, script, "s", "http://127.0.0.1/", tmp_path)
    kill(await pid_in(tmp_path))  # It raises if the daemon has gone.
    assert headers == {"authorization": "Bearer token"}


async def test_a_job_that_is_cancelled_is_ended(tmp_path):
    command = python(f"{START_DAEMON}daemon.wait()", tmp_path)
    async with open_launcher() as launcher, trio.open_nursery() as nursery:
        nursery.start_soon(run_job, command, launcher, print)
        daemon = await pid_in(tmp_path)
        nursery.cancel_scope.cancel()
    assert not is_running(daemon)


@pytest.mark.parametrize("how", ["end of input", "killed"])
async def test_no_descendant_outlives_the_runtime(gateway, how):
    await gateway.start({"p": gateway.puppet("--quirk", "stubborn")}, http=False)
    await until(lambda: gateway.events("tools/list"))
    (child,) = gateway.events("grandchild")
    assert alive(child["pid"]) and alive(child["child"])
    if how == "killed":
        (record,) = gateway.folder.glob("state/*/instances/*.json")
        kill(json.loads(record.read_text())["pid"])
    else:
        await gateway.process.stdin.aclose()
        assert await gateway.process.wait() == 0
    await until(lambda: not (is_running(child["pid"]) or is_running(child["child"])))


async def test_a_child_ends_with_a_runtime_that_is_killed_as_it_starts_it(tmp_path):
    script = f"""
import os, psutil, trio
from transports.stdio import Command, open_launcher
from transports.stdio.launcher import ProcessRole
class Killer(trio.abc.Instrument):
    def before_task_step(self, task):
        if children := psutil.Process().children():
            print(children[0].pid, flush=True)
            psutil.Process().kill()
async def main():
    async with open_launcher() as launcher:
        await launcher.start(Command({[*PYTHON, "-c", SLEEP]!r}, {{}}, None), ProcessRole.SERVER)
trio.run(main, instruments=[Killer()])
"""
    # Not by the venv's launcher, whose own job would hide the fault.
    argv, env = without_launcher([sys.executable, "-c", script])
    done = await trio.run_process(argv, env=os.environ | env, capture_stdout=True, check=False)
    try:
        await until(lambda: not is_running(int(done.stdout)))
    finally:
        with contextlib.suppress(psutil.Error):
            kill(int(done.stdout))


async def test_a_program_that_cannot_start_in_a_job_is_put_into_it(tmp_path, monkeypatch):
    from transports.stdio.system import windows_process

    def create(resolved, stdio, flags, lists, create=windows_process._create):
        if lists:
            raise PermissionError
        return create(resolved, stdio, flags, lists)

    monkeypatch.setattr(windows_process, "_create", create)
    await output_of([*PYTHON, "-c", START_DAEMON], tmp_path)
    assert not is_running(await pid_in(tmp_path))


async def test_a_child_inherits_no_other_handle(tmp_path):
    ours, theirs = os.pipe()
    os.set_inheritable(theirs, True)
    async with open_launcher() as launcher, open_process(python(READ, tmp_path), launcher):
        os.close(theirs)
        with trio.fail_after(PATIENCE):
            assert await trio.to_thread.run_sync(os.read, ours, 1, abandon_on_cancel=True) == b""
    os.close(ours)


async def test_a_null_character_does_not_cut_a_command_short(tmp_path):
    assert "null character" in await failure_of([*PYTHON, "-c", "pass\0more"], tmp_path)
    with pytest.raises(OSError, match="null character"):
        await output_of([*PYTHON, "-c", "pass"], tmp_path, {"A": "a\0B=b"})


async def test_an_empty_write_is_not_the_end_of_a_pipe():
    import _winapi as api

    from transports.stdio.system.windows_pipes import PipeReader

    # Wine passes on an empty write only in a pipe of messages.
    name = rf"\\.\pipe\{uuid.uuid4()}"
    access = api.PIPE_ACCESS_INBOUND | api.FILE_FLAG_OVERLAPPED
    mode = api.PIPE_TYPE_MESSAGE | api.PIPE_READMODE_MESSAGE
    async with PipeReader(api.CreateNamedPipe(name, access, mode, 1, 99, 99, 0, 0)) as reader:
        writer = api.CreateFile(name, api.GENERIC_WRITE, 0, 0, api.OPEN_EXISTING, 0, 0)
        for data in b"", b"more":
            api.WriteFile(writer, data)
        assert await reader.receive_some() == b"more"
        api.CloseHandle(writer)
        assert await reader.receive_some() == b""


async def test_a_server_from_npm_runs_through_npx(gateway):
    (folder := gateway.folder / "R&D notes").mkdir()
    if not (modules := os.environ.get("TESTS_NODE_MODULES")):
        pytest.skip("TESTS_NODE_MODULES must name a node_modules that has server-filesystem")
    # npm makes this batch file only when it installs on Windows.
    (commands := gateway.folder / "node_modules/.bin").mkdir(parents=True)
    main = f"{modules}\\@modelcontextprotocol\\server-filesystem\\dist\\index.js"
    (commands / "files.cmd").write_text(f'@node "{main}" %*\n')
    (commands / "files").touch()
    npx = {"command": "npx", "args": ["--offline", "files", str(gateway.folder)]}
    servers = {
        "shim": {"command": str(commands / "files"), "args": [str(folder)]},
        "npx": npx,
    }
    client = await gateway.serve({k: v | {"connect_timeout": 120} for k, v in servers.items()})
    await until(lambda: gateway.log.count(": connected") + gateway.log.count(": failed") == 2)
    note = str(folder / "note.txt")
    await client.call("mcp__shim__write_file", path=note, content="天气\n")
    for name in servers:
        assert said(await client.call(f"mcp__{name}__read_text_file", path=note)) == "天气\n"

"""A sandboxed process: what it can ask of the kernel, how it stops, and when it does not start."""

import errno
import os
import shutil
import socket
import sys
from pathlib import Path

import psutil
import pytest
import trio

from tests.support.gateway import alive, until
from transports.link import LinkClosed, Unreachable
from transports.sandbox import seccomp
from transports.sandbox.settings import SandboxError
from transports.stdio import open_launcher
from transports.stdio.process import open_process


def attempt(statement):
    code = f"""
import ctypes, errno, os, socket, subprocess, threading
def call(number, *arguments):
    if ctypes.CDLL(None, use_errno=True).syscall(number, *arguments) < 0:
        raise OSError(ctypes.get_errno(), "")
try:
    {statement}
    print("done")
except OSError as error:
    print(errno.errorcode[error.errno])"""
    return [sys.executable, "-c", code]


async def test_it_sees_no_other_process_and_has_no_capability(machine):
    script = "cd /proc; echo [0-9]*; grep CapEff self/status"
    assert (await machine.run(script)).split() == ["1", "2", "CapEff:", "0" * 16]


async def test_the_kernels_settings_are_read_only_even_for_root(machine):
    code = "import os; print(bool(os.statvfs('/proc/sys').f_flag & os.ST_RDONLY))"
    assert await machine.run([sys.executable, "-c", code]) == "True"
    assert await machine.run("echo told > /dev/stderr") == "told"


async def test_it_inherits_only_its_pipes_and_ordinary_signals(machine):
    script = "grep SigIgn /proc/self/status; ls /proc/$$/fd"
    _, ignored, *descriptors = (await machine.run(script)).split()
    assert descriptors == ["0", "1", "2"]
    assert not int(ignored, 16) & 1 << 12  # SIGPIPE


async def test_its_variables_do_not_reach_bubblewrap(machine):
    machine.env["LD_PRELOAD"] = "/its/own.so"
    output = await machine.run("echo $LD_PRELOAD")
    assert output.count("cannot be preloaded") == 1 and output.endswith("/its/own.so")


async def test_it_cannot_go_round_the_proxy(machine):
    with socket.create_server(("127.0.0.1", 0)) as outside:
        connect = f"socket.create_connection({outside.getsockname()})"
        assert await machine.run(attempt(connect)) == "ECONNREFUSED"
    assert await machine.run(attempt("assert socket.if_nameindex() == [(1, 'lo')]")) == "done"


ARCH = seccomp._ARCHITECTURES[os.uname().machine]


@pytest.mark.parametrize(
    ("statement", "outcome"),
    [
        ("threading.Thread().start(); subprocess.run('true')", "done"),
        ("socket.socket(socket.AF_UNIX).bind('/tmp/own')", "done"),
        ("socket.socket(socket.AF_VSOCK)", "EAFNOSUPPORT"),
        ("socket.socket(socket.AF_PACKET, socket.SOCK_RAW)", "EAFNOSUPPORT"),
        (f"call({ARCH.unshare}, 0x10000000)", "EPERM"),
        (f"call({ARCH.clone}, 0x10000000 | 17, 0, 0, 0, 0)", "EPERM"),
        ("call(435, 0, 0)", "ENOSYS"),
        ("call(425, 0, 0)", "ENOSYS"),
        (f"call({ARCH.keyrings[2]}, 0, -3, 0)", "ENOSYS"),
    ],
)
async def test_calls_that_reach_past_namespaces_are_refused(machine, statement, outcome):
    assert await machine.run(attempt(statement)) == outcome


@pytest.mark.parametrize(
    ("statement", "outcome"),
    [
        ("socket.socket(socket.AF_UNIX)", "EAFNOSUPPORT"),
        ("socket.socketpair(type=socket.SOCK_DGRAM)", "EPERM"),
        ("socket.socketpair()", "done"),
    ],
)
async def test_it_has_no_unix_sockets_if_it_sees_where_others_are_kept(machine, statement, outcome):
    for folder in Path("/tmp"), machine.home:
        assert await machine.run(attempt(statement), read=[folder]) == outcome


def descendants():
    return [each for each in psutil.Process().children(True) if "sleep" in each.name()]


async def test_a_server_gets_term_and_time_to_end_and_its_daemon_goes_too(machine, monkeypatch):
    monkeypatch.setattr("transports.stdio.launcher.STOP_GRACE", 1.0)
    script = "trap 'echo > ended; exit' TERM; (env -i setsid sleep 90 &); echo > ready; sleep 90"
    command = machine.command(script, write=[machine.project])
    async with open_launcher() as launcher, open_process(command, launcher):
        await until(lambda: len(descendants()) == 2)
        sleepers = descendants()
    assert (machine.project / "ended").exists()
    await until(lambda: not any(alive(each.pid) for each in sleepers))


async def test_a_servers_end_is_told_with_its_stderr(machine):
    command = machine.command("echo no such module >&2; exit 3")
    async with open_launcher() as launcher, open_process(command, launcher) as link:
        with pytest.raises(LinkClosed, match=r"code 3 in its sandbox; .*`sandbox.read`"):
            await link.receive()
        assert link.stderr == "no such module"


def save_by_renaming(path):
    path.with_name("draft").write_text("secret")
    path.with_name("draft").replace(path)


def save_with_a_backup(path):
    path.rename(path.with_name("backup"))
    path.write_text("secret")


def make_anew(path):
    shutil.rmtree(path.parent)
    path.parent.mkdir()
    path.write_text("secret")


@pytest.mark.parametrize("save", [save_by_renaming, save_with_a_backup, make_anew])
async def test_saving_a_hidden_file_ends_the_sandbox(machine, save):
    machine.hidden = [config := machine.file("home/project/settings/config")]
    command = machine.command("cat", read=[machine.project])
    async with open_launcher() as launcher, open_process(command, launcher) as link:
        save(config)
        with pytest.raises(LinkClosed, match="settings/config was saved"):
            await link.receive()


async def test_a_hidden_file_that_appears_ends_a_job_and_other_files_do_not(machine):
    machine.hidden = [machine.project / ".env", machine.file("home/project/config")]
    assert (
        await machine.run("touch a; mv a b; sleep 0.1; ls", write=[machine.project]) == "b\nconfig"
    )
    assert ".env was saved" in await machine.run("touch .env; sleep 90", write=[machine.project])


async def refusal(command):
    async with open_launcher() as launcher:
        with pytest.raises(Unreachable) as caught:
            async with open_process(command, launcher):
                pass
    return str(caught.value)


async def test_without_bubblewrap_nothing_runs(machine, monkeypatch):
    monkeypatch.setenv("PATH", str(machine.project))
    assert "install the package bubblewrap" in await refusal(machine.command("touch ran"))
    assert not (machine.project / "ran").exists()


async def test_a_bwrap_that_a_sandbox_has_written_is_not_run(machine, monkeypatch):
    planted = machine.file("home/project/bin/bwrap", "#!/bin/sh\necho unconfined", 0o755)
    monkeypatch.setenv("PATH", f"{planted.parent}:{os.environ['PATH']}")
    assert await machine.run("echo confined", write=[machine.project]) == "confined"


async def test_a_system_that_refuses_namespaces_is_quoted(machine, monkeypatch):
    # The real bwrap, inside another that allows no more of them.
    real = shutil.which("bwrap")
    outer = f'#!/bin/sh\nexec {real} --dev-bind / / --unshare-user --disable-userns {real} "$@"'
    monkeypatch.setenv("PATH", str(machine.file("bin/bwrap", outer, 0o755).parent))
    reason = await refusal(machine.command("touch ran", write=[machine.project]))
    assert "(bwrap: " in reason and "must allow user namespaces" in reason
    assert not (machine.project / "ran").exists()


async def test_other_systems_and_processors_are_refused(machine, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(seccomp, "_ARCHITECTURES", {})
        with pytest.raises(SandboxError, match="no sandbox can be made on"):
            await machine.run("true")
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(SandboxError, match="needs Linux"):
        await machine.run("true")


async def test_a_missing_program_is_told_as_for_any_server(machine):
    assert "absent was not found" in await refusal(machine.command(["absent"]))


@pytest.mark.parametrize(("text", "mode"), [("#!/bin/sh", 0o644), ("#!/absent", 0o755)])
async def test_a_program_that_cannot_be_run_is_not_called_missing(machine, text, mode):
    machine.file("home/project/my tool", text, mode)
    assert "make it executable, or correct" in await refusal(machine.command(["./my tool"]))


async def test_too_many_paths_are_not_blamed_on_the_system(machine):
    paths = [machine.file(f"many/{number}") for number in range(3000)]
    assert "list a folder that holds them" in await refusal(machine.command("true", read=paths))


async def test_a_start_that_is_cancelled_or_fails_leaves_nothing_open(machine, monkeypatch):
    machine.hidden = [machine.file("home/project/config")]
    await machine.run("true", read=[machine.project])
    before = psutil.Process().num_fds()
    await refusal(machine.command(["absent"], read=[machine.project]))
    slow = machine.file("bin/bwrap", "#!/bin/sh\nexec /bin/sleep 90", 0o755)
    monkeypatch.setenv("PATH", str(slow.parent))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: machine.run("true", read=[machine.project]))
        [sleeper] = await until(descendants)
        nursery.cancel_scope.cancel()
    assert not alive(sleeper.pid) and psutil.Process().num_fds() == before


async def test_a_lack_of_descriptors_names_the_remedy(machine, monkeypatch):
    def exhausted():
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    monkeypatch.setattr(os, "pipe", exhausted)
    assert "raise `ulimit -Hn`" in await refusal(machine.command("true"))

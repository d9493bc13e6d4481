"""The launcher's three roles, with real processes."""

import os
import signal
import subprocess
import sys

import pytest
import trio

from tests.support.gateway import alive, until
from tests.support.system import not_on_windows
from transports.credentials import helper
from transports.link import Unreachable
from transports.stdio import Command, open_launcher
from transports.stdio.job import run_job
from transports.stdio.process import open_process

pytestmark = not_on_windows("these use sh; tests/windows/test_launcher.py does the same there")


def shell(script, folder):
    return Command(["sh", "-c", script], dict(os.environ), folder)


async def pid_in(path):
    return int(await until(lambda: path.exists() and path.read_text().strip()))


async def run_helper(script, folder):
    async with open_launcher() as launcher:
        return await helper.run_helper(launcher, script, "s", "http://127.0.0.1/", folder)


async def test_an_unused_launcher_closes_without_a_thread(monkeypatch):
    monkeypatch.delattr(trio.to_thread, "run_sync")
    async with open_launcher():
        pass


async def test_a_server_first_has_its_stdin_closed(tmp_path):
    command = shell("cat; echo done > ended", tmp_path)
    async with open_launcher() as launcher, open_process(command, launcher):
        pass
    assert (tmp_path / "ended").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="orphans are found through /proc")
async def test_a_job_takes_its_daemon_with_it(tmp_path):
    script = """
        mkfifo ready
        setsid sh -c 'echo $$ > pid; echo > ready; exec sleep 90' &
        read line < ready; echo out; echo err >&2; exit 3
    """
    output = bytearray()
    async with open_launcher() as launcher:
        assert await run_job(shell(script, tmp_path), launcher, output.extend) == 3
        daemon = await pid_in(tmp_path / "pid")
        await until(lambda: not alive(daemon))
    assert output == b"out\nerr\n"


@pytest.mark.skipif(sys.platform != "linux", reason="orphans are found through /proc")
def test_a_process_is_found_while_it_is_in_exec():
    from transports.stdio.system.process_tree import find_marked

    script = 'exec /bin/sh -c "$0" "$0"'  # It replaces itself for ever.
    mark = os.urandom(8).hex()
    with subprocess.Popen(["/bin/sh", "-c", script, script], env={"MARK": mark}) as process:
        try:
            for _ in range(200):
                assert find_marked(f"MARK={mark}") == [process.pid]
        finally:
            process.kill()


@pytest.mark.skipif(sys.platform != "linux", reason="orphans are found through /proc")
def test_an_environment_that_may_not_be_read_is_not_waited_for():
    script = """if True:
        import ctypes, math, os, time
        from transports.stdio.system.process_tree import _environment
        if os.getuid() == 0:
            os.setuid(65534)
        ctypes.CDLL(None).prctl(4, 0)  # PR_SET_DUMPABLE: now only root may read our environment.
        del time.sleep
        print(_environment(os.getpid(), math.inf), flush=True)
        os._exit(0)  # This user may be unable to save coverage data.
    """
    assert subprocess.check_output([sys.executable, "-c", script]) == b"b''\n"


async def test_a_helper_that_exits_may_leave_a_daemon(tmp_path):
    async with open_launcher() as launcher:
        await run_job(shell("true", tmp_path), launcher, print)  # Now the watchdog is running.
        script = "sleep 90 > /dev/null & echo $! > pid; echo token"
        headers = await helper.run_helper(launcher, script, "s", "http://127.0.0.1/", tmp_path)
    daemon = await pid_in(tmp_path / "pid")
    assert alive(daemon)
    os.kill(daemon, signal.SIGKILL)
    assert headers == {"authorization": "Bearer token"}


async def test_a_helper_that_hangs_is_killed_with_its_group(tmp_path, mock_clock):
    async def run():
        with pytest.raises(Unreachable, match="took over 10 s"):
            await run_helper("sleep 90 & echo $! > pid; wait", tmp_path)

    mock_clock.rate = 1
    async with trio.open_nursery() as nursery:
        nursery.start_soon(run)
        child = await pid_in(tmp_path / "pid")
        mock_clock.jump(helper.TIMEOUT)
    await until(lambda: not alive(child))


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo planted; exit 4", "exited with code 4"),
        ("head -c 200000 /dev/zero | tr '\\0' a", "over 64 KiB"),
        ("echo planted and more", "must print a token"),
        (r"""printf %s '{"a": "planted\r\nb: c"}'""", "must print a token"),
    ],
)
async def test_a_helpers_failure_never_quotes_its_output(tmp_path, script, words):
    with pytest.raises(Unreachable, match=words) as caught:
        await run_helper(script, tmp_path)
    assert "planted" not in str(caught.value)


async def test_a_helper_may_print_headers_and_needs_its_folder(tmp_path):
    script = """printf '{"X-Name": " %s "}' "$CLAUDE_CODE_MCP_SERVER_NAME" """
    assert await run_helper(script, tmp_path) == {"x-name": "s"}
    with pytest.raises(Unreachable, match="could not be started"):
        await run_helper(script, tmp_path / "missing")

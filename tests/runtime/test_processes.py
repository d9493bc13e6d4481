"""What a server process is given, and that none outlives the runtime."""

import signal
import sys

import pytest

from tests.support.gateway import alive, said, until
from transports.stdio import server_environment

# Leaves its process group and its parent, as a daemon does.
DAEMON = '(setsid sh -c \'trap "" TERM; echo $$ > daemon; exec sleep 90\' &); exec "$@"'
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="orphans are found through /proc")


def wrapped(entry, script):
    return {"command": "sh", "args": ["-c", script, "sh", entry["command"], *entry["args"]]}


async def daemon(gateway):
    path = gateway.folder / "daemon"
    return int(await until(lambda: path.exists() and path.read_text().strip()))


@needs_proc
@pytest.mark.parametrize("how", [None, "SIGTERM", "SIGKILL"])
async def test_no_descendant_outlives_the_runtime(gateway, how):
    await gateway.start({"p": wrapped(gateway.puppet("--quirk", "stubborn"), DAEMON)}, http=False)
    await until(lambda: gateway.events("tools/list"))
    (child,) = gateway.events("grandchild")
    pids = [child["pid"], child["child"], await daemon(gateway)]
    assert all(map(alive, pids))
    if how := how and signal.Signals[how]:
        gateway.process.send_signal(how)
    else:
        await gateway.process.stdin.aclose()
    assert await gateway.process.wait() == (-how if how == signal.SIGKILL else 0)
    await until(lambda: not any(map(alive, pids)))


@needs_proc
async def test_an_exit_is_a_close_though_a_descendant_holds_the_pipes(gateway):
    client = await gateway.serve({"p": wrapped(gateway.puppet(), DAEMON)})
    orphan = await daemon(gateway)
    assert "exited with code 3" in said(await client.call("mcp__p__crash"))
    await until(lambda: not alive(orphan))


async def test_only_safe_variables_are_inherited(gateway):
    gateway.env |= {"SECRET": "s", "NAMED": "n", "https_proxy": "p", "LC_TIME": "C"}
    client = await gateway.serve({"p": gateway.puppet(env={"GIVEN": "g"}, inherit_env=["NAMED"])})
    names = "SECRET", "NAMED", "https_proxy", "LC_TIME", "GIVEN"
    seen = [said(await client.call("mcp__p__env", name=name)) for name in names]
    assert seen == ["<unset>", "n", "p", "C", "g"]


def test_the_desktop_and_docker_are_found_but_no_password_is_passed():
    found = dict.fromkeys(["DISPLAY", "XAUTHORITY", "DOCKER_HOST", "JAVA_HOME"], "x")
    assert server_environment(found | {"DOCKER_PASSWORD": "x"}, False, {}) == found

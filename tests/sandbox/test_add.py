"""`runtime add` with a sandbox, which holds from the try onwards."""

import json
import sys

import pytest

from tests.support.gateway import PUPPET

pytestmark = pytest.mark.usefixtures("bubblewrap")


def saved(gateway):
    return json.loads(gateway.config.read_text())["servers"]["new"]["sandbox"]


async def test_the_try_is_confined_and_sees_no_other_servers_keys(gateway):
    (gateway.folder / "out").mkdir()
    (gateway.folder / "old.env").write_text("KEY=marker")
    gateway.write({"old": gateway.puppet(env_file="old.env")})
    script = f"cat old.env >out/seen 2>&1; touch escaped; exec {sys.executable} {PUPPET}"
    listed = "--read", ".", "--read", sys.prefix, "--read", PUPPET, "--write", "out"
    words = *listed, "--host", "a.test", "--", "sh", "-c", script
    code, out, _ = await gateway.command("add", gateway.config, "new", *words)
    assert code == 0 and "mcp__new__echo" in out
    assert "Permission denied" in (gateway.folder / "out/seen").read_text()
    assert not (gateway.folder / "escaped").exists()
    assert saved(gateway) == {
        "read": [str(gateway.folder), sys.prefix, PUPPET],
        "write": [str(gateway.folder / "out")],
        "hosts": ["a.test"],
    }


@pytest.mark.parametrize(
    ("flags", "sandbox"),
    [(["--sandbox"], {}), (["--write", "."], {"write": ["${workspaceFolder}"]})],
)
async def test_the_sandbox_of_a_server_that_runs_in_each_project(gateway, flags, sandbox):
    words = "--no-check", *flags, "--", "files", "."
    assert (await gateway.command("add", gateway.config, "new", *words))[0] == 0
    assert saved(gateway) == sandbox


async def test_a_url_takes_none(gateway):
    code, _, err = await gateway.command("add", "new", "--sandbox", "https://a.test/mcp")
    assert code == 2 and "is for a command" in err

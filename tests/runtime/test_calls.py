"""The command `runtime calls`."""

import json
import subprocess

import trio

from actors.endpoint.messages import ReadRecentCalls
from runtime.app.wiring import open_actors
from runtime.config import from_table
from tests.support.gateway import MODERN, PATIENCE, RUNTIME

SECRET = "sk-0123456789abcdef"


async def test_calls_are_shown_as_a_table_and_as_json(gateway):
    client = await gateway.serve({"p": gateway.puppet(env={"API_KEY": SECRET})})
    assert (await gateway.command("calls", gateway.config))[1] == "There are no recent calls.\n"
    await client.call("mcp__p__fail")
    await client.call("mcp__p__env", name="API_KEY")
    await (await gateway.client(MODERN)).call("mcp__p__mirror", n=10**30)
    _, failed, error, *others = (await gateway.command("calls", gateway.config))[1].splitlines()
    assert failed.split()[2:6] == ["test#1", "mcp__p__fail", "allow", "error"]
    assert error == "  | puppet refuses" and len(others) == 2
    _, full, _ = await gateway.command("calls", gateway.config, "--id", 2)
    assert '"name": "API_KEY"' in full and '"text": "[redacted]"' in full and "fail" not in full
    _, out, _ = await gateway.command("calls", gateway.config, "--json", "--full", "-n", 1)
    (found,) = json.loads(out)["calls"]
    assert found["arguments"] == found["result"]["structuredContent"] == {"n": 10**30}
    assert found["session"] is None
    code, _, message = await gateway.command("calls", gateway.config, "--id", 9)
    assert code == 1 and "No call with the id 9" in message
    assert (await client.request("calls"))["error"]["code"] == -32601
    kept = [each for kind in ("state", "cache") for each in (gateway.folder / kind).rglob("*")]
    assert not [each for each in kept if each.is_file() and b"refuses" in each.read_bytes()]


async def test_no_text_drives_the_terminal(gateway):
    hostile = "\x1b[2J\x9b2J\u202e\r\n9  forged"
    client = await gateway.serve({"p": gateway.puppet()})
    await client.call(hostile, text=hostile)
    await client.call("mcp__p__echo", text=hostile)
    for odd in b"\xff\xc3", rb"\ud83d", rb"\udc00":
        await client.call("mcp__p__raw", hex=(odd + b'"}],"isError":true,"x":[{"y":"').hex())
    await client.call("mcp__p__echo", text=json.loads("[" * 200 + "]" * 200))
    for flags in [], ["--full"], ["--full", "--json"]:
        code, out, _ = await gateway.command("calls", gateway.config, *flags)
        assert code == 0 and out.replace("\n", "").isprintable() and "\n9" not in out
    assert json.loads(out)["calls"][1]["arguments"] == {"text": hostile}


async def test_following_prints_each_call_once_and_outlasts_a_restart(gateway):
    client = await gateway.serve({"p": gateway.puppet()})
    await client.call("mcp__p__echo")
    argv = [*RUNTIME, "calls", gateway.config, "-f", "--json"]
    follower = await gateway.launch(argv, stdout=subprocess.PIPE)

    async def next_tool():
        with trio.fail_after(PATIENCE):
            return json.loads(await follower.stdout.receive_some())["tool"]

    assert await next_tool() == "mcp__p__echo"
    await client.call("mcp__p__sleep", seconds=0.5)
    assert await next_tool() == "mcp__p__sleep"
    gateway.terminate()
    await gateway.process.wait()
    await (await gateway.serve(None)).call("mcp__p__pid")
    assert await next_tool() == "mcp__p__pid"


async def test_the_library_and_one_shot_commands_keep_nothing(tmp_path):
    async with open_actors(from_table({}, tmp_path / "config.toml", {})) as actors:
        assert await actors.endpoint.mailbox.ask(ReadRecentCalls) is None


async def test_a_window_is_shown_with_its_project(gateway):
    await gateway.start({"p": gateway.puppet()})
    (project := gateway.folder / "api").mkdir()
    argv = [*RUNTIME, "call", "--attach", gateway.config, "mcp__p__pid"]
    await trio.run_process(argv, env=gateway.env, cwd=project, capture_stdout=True)
    assert "runtime#1 in api  mcp__p__pid" in (await gateway.command("calls", gateway.config))[1]

"""The built-in tools, through the command."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import trio
from mcp import Client, StdioServerParameters

from runtime.builtin.read_history import FileVersion, ReadHistory
from runtime.builtin.web import is_public
from tests.support.gateway import MODERN, PATIENCE, RUNTIME, alive, said, until
from tests.support.git_bash import git_bash, needs_fork, needs_git  # noqa: F401
from tests.support.remotes import Scripted
from tests.support.system import WINDOWS, not_on_windows


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


async def serve(gateway, root, version="2025-11-25", **rules):
    client = await gateway.serve({}, version, builtin={"root": str(root)}, permissions=rules)

    async def use(tool, /, **arguments):
        response = await client.call(tool, **arguments)
        return "error: " * response["result"].get("isError", False) + said(response)

    use.client = client
    return use


@pytest.mark.parametrize("mode", ["legacy", "auto"])
@needs_fork
async def test_the_official_client_searches_edits_and_runs_a_test(gateway, root, mode):
    (root / "sums.py").write_text("def add(a, b):\n    return a - b\n")
    (root / "check.py").write_text("import sums\nassert sums.add(2, 2) == 4\nprint('passed')\n")
    test = f"{Path(sys.executable).as_posix()} -B check.py"
    args = [
        *RUNTIME[1:],
        "serve",
        "--cwd",
        str(root),
        "--allow",
        "Edit",
        "--allow",
        f"Bash({test})",
    ]
    command = StdioServerParameters(command=sys.executable, args=args, env=gateway.env)
    async with Client(command, mode=mode) as client:
        assert len((await client.list_tools()).tools) == 9
        assert (await client.call_tool("Bash", {"command": test})).is_error
        path = (await client.call_tool("Grep", {"pattern": "def add"})).content[0].text
        await client.call_tool("Read", {"file_path": path})
        await client.call_tool("Edit", {"file_path": path, "old_string": "-", "new_string": "+"})
        assert (await client.call_tool("Bash", {"command": test})).content[0].text == "passed"
        refusal = await client.call_tool("Bash", {"command": f"{test}; ls"})
        assert "add Bash(ls) to `allow`" in refusal.content[0].text


async def test_read(gateway, root):
    (root / "long").write_text("".join(f"line {n}\n" for n in range(1, 300_001)))
    (root / "wide").write_text("x" * 3_000_000 + "\nnext")
    (root / "pic").write_bytes(b"\x89PNG\r\n\x1a\n\0")
    (root / "binary").write_bytes(b"\0\1")
    if not WINDOWS:
        os.mkfifo(root / "pipe")
    use = await serve(gateway, root)
    assert await use("Read", file_path="long", offset=250_000, limit=1) == (
        "250000\tline 250000\n[The file goes on. Read on with offset=250001.]"
    )
    assert (await use("Read", file_path="wide")).endswith("[line truncated]\n     2\tnext")
    (block,) = (await use.client.call("Read", file_path="pic"))["result"]["content"]
    assert (block["type"], block["mimeType"]) == ("image", "image/png")
    for path in "binary", "pipe", "absent", ".", "a\0b", 7:
        assert (await use("Read", file_path=path)).startswith("error: ")


@pytest.mark.parametrize("version", ["2025-11-25", MODERN])
async def test_edits_keep_what_they_do_not_touch(gateway, root, version):
    note = root / "note"
    note.write_bytes(b"\xef\xbb\xbfone\r\ntwo \xff\r\none\r\n")
    note.chmod(0o750)
    mode = note.stat().st_mode
    use = await serve(gateway, root, version, allow=["Edit"])
    assert "not read" in await use("Write", file_path="note", content="")
    await use("Read", file_path="note")
    note.touch()
    assert "2 times" in await use("Edit", file_path="note", old_string="one", new_string="1")
    await use("Edit", file_path="note", old_string="one\ntwo", new_string="1\n\\2")
    assert note.read_bytes() == b"\xef\xbb\xbf1\r\n\\2 \xff\r\none\r\n"
    await use("Write", file_path="note", content="a\nb\n")
    assert note.read_bytes() == b"\xef\xbb\xbfa\r\nb\r\n" and note.stat().st_mode == mode
    other_client = await gateway.client()
    assert "not read" in said(await other_client.call("Write", file_path="note", content=""))
    note.write_bytes(b"\xef\xbb\xbfa\r\nc\r\n")
    assert "has changed" in await use("Write", file_path="note", content="")
    assert "Created" in await use("Write", file_path="new/deep", content="é")
    assert sorted(each.name for each in root.rglob("*")) == ["deep", "new", "note"]


def test_what_was_read_is_bounded():
    for size, kept in (1, 100), (1_000_000, 25):
        history = ReadHistory()
        for number in range(150):
            history.remember(number, FileVersion((), bytes(size)))
        assert [n for n in range(150) if history.recall(n)] == list(range(150 - kept, 150))


async def test_notebook_edit(gateway, root):
    cell = {"id": "a", "cell_type": "code", "metadata": {}, "source": ["1"], "outputs": [{}]}
    (path := root / "n.ipynb").write_text(
        json.dumps({"nbformat_minor": 5, "cells": [cell]}, indent=1)
    )
    use = await serve(gateway, root, allow=["Edit"])
    await use("Read", file_path="n.ipynb")
    where = {"notebook_path": "n.ipynb"}
    assert "Replaced" in await use("NotebookEdit", **where, cell_id="a", new_source="x\ny")
    await use("NotebookEdit", **where, edit_mode="insert", cell_type="markdown", new_source="# T")
    title, code = json.loads(path.read_text())["cells"]
    assert (title["source"], code["source"], code["outputs"]) == (["# T"], ["x\n", "y"], [])
    await use("NotebookEdit", **where, edit_mode="delete", cell_id="cell-0", new_source="")
    assert json.loads(path.read_text())["cells"] == [code]
    assert "cells: a" in await use("NotebookEdit", **where, cell_id="z", new_source="")


async def test_searches_honour_ignore_files_and_deny_rules(gateway, root):
    (root / "sub").mkdir()
    odd = "sub/odd name.pem" if WINDOWS else "sub/odd\nname.pem"
    for name in "a.py", "sub/b.py", "ignored.py", "sub/.env", odd:
        (root / name).write_text("before\nNeedle\n")
    (root / "sub/+.log").write_text("Late\n" + "filler\n" * 50_000 + "\0")
    (root / "sub/.env").write_text("Late\nNeedle\n")
    (root / ".gitignore").write_text("ignored.py\n")
    use = await serve(gateway, root, deny=["Read(.env)"], ask=["Read(*.pem)"])
    both = [str(root / "a.py"), str(root / "sub/b.py")]
    assert await use("Glob", pattern="*.py") == both[0]
    assert sorted((await use("Glob", pattern="**/*.{py,pem}")).split("\n")) == both
    for extra in {}, {"glob": "*"}, {"type": "py"}:
        assert (await use("Grep", pattern="needle", **{"-i": True}, **extra)).split("\n") == both
    content = await use("Grep", pattern="Needle", output_mode="content", context=1, head_limit=3)
    assert content.split("\n") == [
        f"{both[0]}:1-before",
        f"{both[0]}:2:Needle",
        f"{both[1]}:1-before",
        "[There is more. Go on with offset=3.]",
    ]
    assert await use("Grep", pattern="e", path="a.py", output_mode="count") == f"{both[0]}:2"
    assert await use("Grep", pattern="--files") == "Nothing was found."
    assert (
        await use("Grep", pattern="Late", output_mode="content") == f"{root / 'sub/+.log'}:1:Late"
    )
    assert "regex parse error" in await use("Grep", pattern="(")


@not_on_windows("bash numbers its processes in its own way")
async def test_bash_is_bounded_in_time_and_output(gateway, root):
    gateway.env["SOME_TOKEN"] = "not for commands"
    use = await serve(gateway, root, allow=["Bash"])
    assert (
        await use("Bash", command="echo a$SOME_TOKEN; echo b >&2; exit 3")
        == "error: a\nb\n[Exit code 3]"
    )
    flood = await use("Bash", command="seq 2000000")
    assert len(flood) < 31_000 and flood.startswith("1\n") and flood.endswith("\n2000000")
    pid, ending = (await use("Bash", command="setsid sleep 99 & echo $!; wait", timeout=500)).split(
        "\n"
    )
    assert "Timed out" in ending
    await until(lambda: not alive(int(pid.split()[1])))


@not_on_windows("bash numbers its processes in its own way")
async def test_a_background_job_is_its_clients_alone(gateway, root):
    use = await serve(gateway, root, allow=["Bash"])

    async def start():
        reply = await use("Bash", command="echo $$; sleep 99", run_in_background=True)
        id, path = re.search(r"task_id (\w+).* in (.+)", reply).groups()
        with trio.fail_after(PATIENCE):
            while "\t" not in (output := await use("Read", file_path=path)):
                await trio.sleep(0.02)
        return id, path, int(output.split()[1])

    id, path, pid = await start()
    other_client = await gateway.client()
    assert "no such task" in said(await other_client.call("TaskStop", task_id=id))
    assert "not the output" in said(await other_client.call("Read", file_path=path))
    assert await use("TaskStop", task_id=id) == "The task was stopped." and not alive(pid)
    _, path, pid = await start()
    await use.client.exchange("DELETE")
    await until(lambda: not alive(pid) and not os.path.exists(path))


async def test_web_fetch_checks_each_redirect_and_private_address(gateway, root, nursery):
    def answer(message, request, response):
        if request.query:
            response.headers["location"] = request.query
            return response.send(302)
        page = b"<script>no</script><h1>T</h1><a href='/x'>link</a>"
        response.send(200, b"x" * 9_000_000 if request.path == "/big" else page, "text/html")

    await (site := Scripted(GET=answer)).start(nursery)
    by_name = site.origin.replace("127.0.0.1", "localhost")
    use = await serve(gateway, root, allow=["WebFetch", "WebFetch(domain:127.0.0.1)"])
    assert await use("WebFetch", url=f"{site.origin}/?/page", prompt="") == "# T\n\n[link](/x)"
    assert len(await use("WebFetch", url=f"{site.origin}/big", prompt="")) < 100_000
    before = site.count("GET")
    assert "private address" in await use("WebFetch", url=f"{site.origin}/?{by_name}", prompt="")
    assert "Only http" in await use("WebFetch", url="file:///etc/hosts", prompt="")
    use = await serve(gateway, root, allow=["WebFetch(domain:127.0.0.1)"])
    assert "needs approval" in await use("WebFetch", url=f"{site.origin}/?{by_name}", prompt="")
    assert site.count("GET") == before + 2


def test_which_addresses_are_private():
    private = (
        "10.0.0.1",
        "100.64.0.1",
        "0.0.0.0",
        "::1",
        "::ffff:127.0.0.1",
        "64:ff9b::a00:1",
        "fe80::1",
    )
    assert not any(map(is_public, private)) and is_public("1.2.3.4")


@needs_git
async def test_the_review_prompt(gateway, root):
    def git(*words):
        who = "-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"
        subprocess.run(["git", *who, *words], cwd=root, check=True, capture_output=True)

    async def review(**arguments):
        return json.dumps(
            await use.client.request("prompts/get", {"name": "review", "arguments": arguments})
        )

    git("init", "-b", "main")
    git("commit", "--allow-empty", "-m", "start")
    git("switch", "-c", "topic")
    (root / "code").write_text("committed\n")
    (root / ".env").write_text("hidden\n")
    git("add", ".")
    git("commit", "-m", "work")
    (root / "code").write_text("unsaved\n")
    use = await serve(gateway, root, deny=["Read(.env)"])
    (root / "fresh").touch()
    assert "+unsaved" in (text := await review()) and "fresh" in text
    assert "+committed" in (text := await review(branch="topic")) and "hidden" not in text
    assert "must each name" in await review(branch="--output=made")


async def test_a_disabled_tool_is_neither_listed_nor_callable(gateway, root):
    builtin = {"root": str(root), "exclude_tools": ["Bash"]}
    client = await gateway.serve({}, builtin=builtin, permissions={"deny": ["Edit"]})
    assert [t["name"] for t in await client.listing()] == [
        "Glob",
        "Grep",
        "Read",
        "TaskStop",
        "WebFetch",
    ]
    assert "Unknown tool" in said(await client.call("Bash", command="true"))


async def test_no_grant_or_rule_opens_the_runtimes_own_files(gateway):
    await gateway.start({}, builtin={}, clients={"a": {"token": "a" * 16}})
    headers, always = (
        {"authorization": "Bearer " + "a" * 16},
        {"action": "accept", "content": {"always": True}},
    )
    willing = await gateway.client(
        headers=headers, capabilities={"elicitation": {}}, answer=lambda _: always
    )
    await willing.call("Write", file_path="one", content="")
    client = await gateway.client(headers=headers)
    assert "Created" in said(await client.call("Write", file_path="two", content=""))
    assert "own files" in said(await client.call("Write", file_path="mcp.json", content=""))
    assert "own files" in said(await client.call("Read", file_path="mcp.json"))

"""The limits and refusals of the built-in tools, through the library.

The runtime is in this process, so a test can lower a limit or move the clock.
"""

import gzip
import importlib.metadata
import json
import os
import re
import socket
import subprocess
import sys
import tracemalloc
import zlib
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import pypdf
import pytest
import trio

from runtime import RequestError, open_runtime
from runtime.builtin import edit_tools, environment, search_tools, shell_tools, web
from runtime.builtin.edit_tools import _rewrite
from runtime.builtin.read_history import MAX_KEPT, ReadHistory
from runtime.builtin.read_tool import MAX_IMAGE, MAX_TEXT, open_regular
from runtime.errors import ToolError
from tests.support.gateway import PATIENCE, until
from tests.support.git_bash import git_bash, needs_fork, needs_git  # noqa: F401
from tests.support.remotes import Scripted
from tests.support.system import not_on_windows, not_under_wine
from transports.remote import network

LOOPBACK = "WebFetch(domain:127.0.0.1)"


@pytest.fixture(autouse=True)
def own_environment(tmp_path, monkeypatch):
    for kind in "STATE", "CACHE":
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(tmp_path / kind))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    network.proxy_for.cache_clear()
    yield
    network.proxy_for.cache_clear()


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def clock(mock_clock):
    """A clock that can jump, and that otherwise runs, as real processes and sockets need."""
    mock_clock.rate = 1
    return mock_clock


@asynccontextmanager
async def open_tools(root, on_approval=None, **rules):
    settings = {"builtin": {"root": root}, "permissions": rules}
    async with open_runtime(settings=settings, on_approval=on_approval) as host:

        async def use(tool, /, **arguments):
            result = await host.call(tool, arguments)
            return "error: " * result.is_error + result.full_text

        use.host = host
        yield use


async def test_a_root_that_is_no_folder_offers_no_tools(root):
    async with open_tools(root / "absent") as use:
        assert await use.host.tools() == []


@not_under_wine("it cannot make links")
async def test_a_link_that_changes_during_the_approval_is_refused(root, tmp_path):
    for name in "approved", "other":
        (tmp_path / name).write_text(name)
    (link := root / "link").symlink_to(tmp_path / "approved")

    async def approve(approval):
        link.unlink()
        link.symlink_to(tmp_path / "other")
        return True

    async with open_tools(root, approve) as use:
        assert "lead somewhere else" in await use("Read", file_path="link")


@not_under_wine("it cannot make links")
def test_a_link_in_place_of_the_checked_file_is_not_opened(root):
    (root / "file").touch()
    (root / "link").symlink_to(root / "file")
    with pytest.raises(ToolError, match="cannot be read"):
        open_regular(root / "link").close()


@not_on_windows("no folder holds a pipe")
def test_only_a_regular_file_is_opened(root):
    os.mkfifo(root / "pipe")
    with pytest.raises(ToolError, match="not a regular file"):
        open_regular(root / "pipe").close()


async def test_read_is_bounded(root):
    (root / "text").write_text(("x" * 1000 + "\n") * 200)
    (root / "image").write_bytes(b"\x89PNG".ljust(MAX_IMAGE + 1))
    writer = pypdf.PdfWriter()
    for _ in range(21):
        writer.add_blank_page(10, 10)
    writer.write(root / "pdf")
    async with open_tools(root) as use:
        text = await use("Read", file_path="text")
        assert len(text) <= MAX_TEXT and text.endswith("Read on with offset=98.]")
        assert "over the limit of 5 MB" in await use("Read", file_path="image")
        assert (await use("Read", file_path="pdf")).count("[Page ") == 20
        assert await use("Read", file_path="pdf", pages="21-30") == "[Page 21 of 21]\n"
        for pages in "1-21", "3-2", "0", "all":
            assert "Give up to 20 pages" in await use("Read", file_path="pdf", pages=pages)


async def test_an_edit_that_makes_no_sense_changes_nothing(root):
    (root / "note").write_text("text")
    async with open_tools(root, allow=["Edit"]) as use:
        await use("Read", file_path="note")
        for path, old, new, complaint in [
            ("note", "text", "text", "are the same"),
            ("note", "", "new", "old_string is empty"),
            ("note", "other", "new", "is not in the file"),
            ("absent", "text", "new", "does not exist"),
            ("note/below", "", "new", "cannot be written"),
        ]:
            assert complaint in await use("Edit", file_path=path, old_string=old, new_string=new)
    assert [(each.name, each.read_text()) for each in root.iterdir()] == [("note", "text")]


async def test_simultaneous_edits_of_one_file_all_apply(root):
    letters = "abcdefghijklmnopqrst"
    (root / "note").write_text(letters)
    async with open_tools(root, allow=["Edit"]) as use, trio.open_nursery() as nursery:
        await use("Read", file_path="note")
        for old in letters:
            edit = {"file_path": "note", "old_string": old, "new_string": old.upper()}
            nursery.start_soon(partial(use, "Edit", **edit))
    assert (root / "note").read_text() == letters.upper()


async def test_a_file_that_is_read_only_or_too_big_is_not_replaced(root, monkeypatch):
    monkeypatch.setattr(edit_tools, "MAX_SIZE", 10)
    (root / "big").write_text("x" * 11)
    (root / "locked").touch(0o444)
    async with open_tools(root, allow=["Edit"]) as use:
        for path, complaint in ("big", "over the limit"), ("locked", "is read-only"):
            await use("Read", file_path=path)
            assert complaint in await use("Write", file_path=path, content="")


async def test_a_change_is_noticed_in_a_file_too_big_to_remember(root):
    (root / "big").write_bytes(b"\n" * (MAX_KEPT + 10))
    async with open_tools(root, allow=["Edit"]) as use:
        await use("Read", file_path="big")
        with open(root / "big", "a") as file:
            file.write("more")
        assert "has changed" in await use("Write", file_path="big", content="")
        await use("Read", file_path="big")
        assert "Replaced" in await use("Write", file_path="big", content="")


async def test_notebook_edit_keeps_a_notebook_valid(root):
    (root / "other").write_text("[]")
    (root / "old").write_text(json.dumps({"nbformat_minor": 4, "cells": []}))
    insert = {"edit_mode": "insert", "new_source": ""}
    async with open_tools(root, allow=["Edit"]) as use:
        for path, complaint in [
            ("absent", "does not exist"),
            ("other", "not a Jupyter notebook"),
            ("old", "needs a cell_type"),
        ]:
            await use("Read", file_path=path)
            assert complaint in await use("NotebookEdit", notebook_path=path, **insert)
        await use("NotebookEdit", notebook_path="old", cell_type="code", **insert)
    assert "id" not in json.loads((root / "old").read_text())["cells"][0]


async def test_a_search_needs_a_place_within_its_path(root):
    (root / "file").touch()
    async with open_tools(root) as use:
        for pattern in "../*", "/*", "~/*":
            assert "must lie within" in await use("Glob", pattern=pattern)
        assert "is not a folder" in await use("Glob", pattern="*", path="file")
        assert "no file or folder" in await use("Grep", pattern="x", path="absent")


async def test_a_search_is_bounded(root, monkeypatch):
    monkeypatch.setattr(search_tools, "MAX_FILES", 2)
    for name in "abc":
        (root / name).write_text(("x" * 400 + "\n") * 1000)
    everything = {"pattern": "x", "output_mode": "content", "head_limit": 0}
    async with open_tools(root) as use:
        assert (await use("Glob", pattern="*")).split("\n")[2].startswith("[There is more.")
        assert len(await use("Grep", **everything)) < 100_000
        monkeypatch.setattr(environment, "_MAX_CAPTURE", 1000)
        assert "was cut short" in await use("Grep", **everything, offset=3000)


@not_on_windows("its ripgrep is a shell script")
async def test_a_search_that_never_ends_is_cut_short(root, tmp_path, monkeypatch, clock):
    (stuck := tmp_path / "rg").write_text("#!/bin/sh\necho >> started\nexec sleep 999\n")
    stuck.chmod(0o700)
    monkeypatch.setattr(search_tools, "_ripgrep", lambda: str(stuck))

    async def let_both_runs_time_out():
        for runs in "\n", "\n\n":
            await until(lambda runs=runs: started.read_text() == runs)
            clock.jump(60)

    (started := root / "started").touch()
    async with open_tools(root) as use, trio.open_nursery() as nursery:
        nursery.start_soon(let_both_runs_time_out)
        with trio.fail_after(120 + PATIENCE):
            assert "was cut short" in await use("Glob", pattern="*")


async def test_without_ripgrep_a_search_says_what_to_install(root, monkeypatch):
    def files(name):
        raise importlib.metadata.PackageNotFoundError(name)

    monkeypatch.setattr(search_tools, "_ripgrep", search_tools._ripgrep.__wrapped__)
    monkeypatch.setattr(importlib.metadata, "files", files)
    monkeypatch.setenv("PATH", str(root))
    async with open_tools(root) as use:
        assert "need ripgrep. Install it" in await use("Grep", pattern="x")


async def test_without_git_a_review_says_so(root, monkeypatch):
    monkeypatch.setenv("PATH", str(root))
    async with open_tools(root) as use:
        with pytest.raises(RequestError, match="git is not on the PATH"):
            await review(use)


async def test_a_program_that_cannot_start_is_reported(root, monkeypatch):
    monkeypatch.setattr(search_tools, "_ripgrep", lambda: str(root / "absent"))
    async with open_tools(root, allow=["Bash"]) as use:
        assert "could not be started" in await use("Grep", pattern="x")
        assert "bash could not be started" in await use("Bash", command="echo \0")


@needs_fork
async def test_a_command_has_a_timeout_by_default(root, clock):
    async def let_it_time_out():
        await until((root / "started").exists)
        clock.jump(120)

    async with open_tools(root, allow=["Bash"]) as use, trio.open_nursery() as nursery:
        assert "Invalid arguments" in await use("Bash", command="true", timeout=600_001)
        nursery.start_soon(let_it_time_out)
        with trio.fail_after(120 + PATIENCE):
            assert "Timed out after 120 s" in await use("Bash", command="touch started; sleep 999")


async def start_job(use, command):
    reply = await use("Bash", command=command, run_in_background=True)
    id, output = re.search(r"task_id (\w+).* in (.+)", reply).groups()
    return id, Path(output)


@needs_fork
async def test_background_jobs_are_bounded_in_number(root, monkeypatch):
    monkeypatch.setattr(shell_tools, "MAX_JOBS", 1)
    monkeypatch.setattr(shell_tools, "_KEPT_JOBS", 1)
    outputs = []
    async with open_tools(root, allow=["Bash"]) as use:
        for _ in range(3):
            id, output = await start_job(use, "sleep 999")
            outputs.append(output)
            assert "Stop one" in await use("Bash", command="true", run_in_background=True)
            assert await use("TaskStop", task_id=id) == "The task was stopped."
        assert await use("TaskStop", task_id=id) == "The task had already ended."
        assert [each.exists() for each in outputs] == [False, True, True]


async def test_a_job_that_could_not_start_takes_no_place(root, monkeypatch):
    monkeypatch.setattr(shell_tools, "MAX_JOBS", 1)
    async with open_tools(root, allow=["Bash"]) as use:
        id, output = await start_job(use, "true")
        await use("TaskStop", task_id=id)
        output.unlink()
        output.parent.rmdir()
        output.parent.touch()
        assert (await use("Bash", command="true", run_in_background=True)).startswith("error: ")
        output.parent.unlink()
        assert "Started" in await use("Bash", command="true", run_in_background=True)


@not_on_windows("it checks modes")
async def test_a_jobs_output_is_bounded_private_and_never_searched(root, monkeypatch):
    monkeypatch.setattr(shell_tools, "MAX_JOB_OUTPUT", 1000)
    async with open_tools(root, allow=["Bash"]) as use:
        _, output = await start_job(use, "seq 100000")
        await until(lambda: output.read_text().endswith("[Exit code 0]\n"))
        assert "bytes left out" in output.read_text() and output.stat().st_size < 32_000
        assert (output.stat().st_mode | output.parent.stat().st_mode) & 0o077 == 0
        assert await use("Grep", pattern="1", path=str(output.parent)) == "Nothing was found."


async def test_only_read_gives_out_a_jobs_output(root):
    async with open_tools(root, allow=["Bash", "Read", "Edit"]) as use:
        _, output = await start_job(use, "echo private")
        (elsewhere := output.parent.with_name("other-instance")).mkdir()
        (elsewhere / "job.output").write_text("private")
        for tool, arguments in [
            ("Read", {"file_path": f"{elsewhere}/job.output"}),
            ("Write", {"file_path": str(output), "content": ""}),
            ("Bash", {"command": f"cat {output.as_posix()}"}),
            ("Bash", {"command": f"cat < {output.as_posix()}"}),
            ("Bash", {"command": f"cat {output.parents[1].as_posix()}/*/*"}),
        ]:
            assert "own files" in await use(tool, **arguments)
        above = str(output.parents[2])
        assert await use("Grep", pattern="private", path=above) == "Nothing was found."


@not_on_windows("it reads /proc")
async def test_no_tool_gives_out_a_file_that_holds_a_secret(root):
    names = "tls.pem", "oauth.pem", "vars", "audit.jsonl", "audit.jsonl.1", "shared-vars"
    for name in names:
        (root / name).touch()
    commit_one_file(root)
    for name in names:
        (root / name).write_text("A=private\n")
    oauth = {"grant": "client_credentials", "client_id": "a", "private_key_file": root / names[1]}
    oauth["issuer"] = "http://127.0.0.1"
    servers = {
        "local": {"command": "true", "env_file": root / "vars", "disabled": True},
        "remote": {"url": "http://127.0.0.1/mcp", "oauth": oauth, "disabled": True},
    }
    settings = {
        "builtin": {"root": root},
        "env_file": root / "shared-vars",
        "endpoint": {"tls_cert": root / "code", "tls_key": root / "tls.pem"},
        "audit": {"path": root / "audit.jsonl"},
        "permissions": {"allow": ["Bash", "Read", "Edit"]},
    }
    async with open_runtime(servers=servers, settings=settings) as host:
        for name in *names, f"/proc/{os.getpid()}/environ":
            for tool, arguments in [
                ("Read", {"file_path": name}),
                ("Grep", {"pattern": "A", "path": name}),
                ("Edit", {"file_path": name, "old_string": "A", "new_string": "B"}),
                ("NotebookEdit", {"notebook_path": name, "new_source": ""}),
                ("Bash", {"command": f"cat {name}"}),
            ]:
                assert "own files" in (await host.call(tool, arguments)).text, (tool, name)
        assert (await host.call("Grep", {"pattern": "private"})).text == "Nothing was found."
        assert (await host.call("Glob", {"pattern": "*"})).text == str(root / "code")
        assert "nothing to review" in json.dumps(await host.get_prompt("review"))


async def test_a_certificate_with_no_key_file_is_taken_to_hold_its_key(root):
    settings = {"builtin": {"root": root}, "endpoint": {"tls_cert": root / "both.pem"}}
    async with open_runtime(settings=settings) as host:
        assert "own files" in (await host.call("Read", {"file_path": "both.pem"})).text


@needs_fork
async def test_a_removed_output_file_is_not_made_again(root):
    async with open_tools(root, allow=["Bash"]) as use:
        id, output = await start_job(use, "sleep 999")
        output.unlink()
        await use("TaskStop", task_id=id)
        assert not output.exists()


def git(root, *words):
    who = "-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"
    subprocess.run(["git", *who, *words], cwd=root, check=True, capture_output=True)


def commit_one_file(root):
    (root / "code").touch()
    git(root, "init")
    git(root, "add", ".")
    git(root, "commit", "-m", "start")


async def review(use):
    return json.dumps(await use.host.get_prompt("review"))


@needs_git
async def test_a_review_is_bounded_and_names_no_denied_file(root):
    async with open_tools(root, deny=["Read(.env)"]) as use:
        (root / ".git").write_text("broken")
        with pytest.raises(RequestError, match="git failed"):
            await review(use)
        (root / ".git").unlink()
        commit_one_file(root)
        (root / ".env").touch()
        assert "nothing to review" in await review(use)
        (root / "code").write_text("x" * 2 * MAX_TEXT)
        assert "The diff goes on" in (text := await review(use)) and len(text) < 100_000


@pytest.mark.parametrize(
    "setting",
    [
        "core.fsmonitor",
        "diff.external",
        "diff.any.textconv",
        "filter.A.b.clean",
        "filter.A.b.process",
    ],
)
@needs_git
async def test_a_review_runs_no_program_that_the_repository_names(root, tmp_path, setting):
    commit_one_file(root)
    (root / "code").write_text("changed\n")
    (root / ".gitattributes").write_text("* diff=any filter=A.b\n")
    git(root, "config", "filter.A.b.required", "true")
    git(root, "config", setting, f"touch {tmp_path}/ran; true")
    async with open_tools(root) as use:
        assert "+changed" in await review(use)
    assert not (tmp_path / "ran").exists()


@needs_git
async def test_a_review_runs_no_hook(root, tmp_path):
    commit_one_file(root)
    os.utime(root / "code", (1, 1))  # So that git refreshes its index.
    (hook := root / ".git/hooks/post-index-change").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran")
    hook.chmod(0o700)
    async with open_tools(root) as use:
        assert "nothing to review" in await review(use)
    assert not (tmp_path / "ran").exists()


@needs_git
async def test_a_review_does_not_look_inside_a_submodule(root, tmp_path):
    (inner := root / "inner").mkdir()
    commit_one_file(inner)
    commit_one_file(root)
    (inner / "code").write_text("private\n")
    git(inner, "commit", "-am", "change")
    os.utime(inner / "code", (1, 1))
    (inner / ".gitattributes").write_text("* filter=any\n")
    git(inner, "config", "filter.any.clean", f"touch {tmp_path}/ran; cat")
    git(root, "config", "diff.submodule", "diff")
    async with open_tools(root) as use:
        assert "Subproject commit" in (text := await review(use)) and "private" not in text
    assert not (tmp_path / "ran").exists()


@needs_git
async def test_a_review_fetches_nothing(root, tmp_path):
    commit_one_file(root)
    (root / "code").write_text("first\n")
    git(root, "commit", "-am", "change")
    blob = subprocess.getoutput(f"git -C {root} rev-parse HEAD:code")  # noqa: ASYNC221
    (root / ".git/objects" / blob[:2] / blob[2:]).unlink()
    (root / "code").write_text("second\n")
    git(root, "config", "remote.origin.url", str(tmp_path))
    git(root, "config", "remote.origin.promisor", "true")
    git(root, "config", "remote.origin.uploadpack", f"touch {tmp_path}/ran; false")
    async with open_tools(root) as use:
        with pytest.raises(RequestError, match="git failed"):
            await review(use)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [("filter.a=b.clean", "cannot be turned off"), ("core.worktree", "not in the repository's")],
)
@needs_git
async def test_a_review_refuses_settings_that_it_cannot_undo(root, tmp_path, setting, complaint):
    commit_one_file(root)
    (tmp_path / "other").mkdir()
    git(root, "config", setting, str(tmp_path / "other"))
    async with open_tools(root) as use:
        with pytest.raises(RequestError, match=complaint):
            await review(use)


@pytest.fixture
def lookups(monkeypatch):
    """Stands in for DNS, and lists what was looked up. Its one name leads to loopback."""
    names, look_up = [], socket.getaddrinfo

    def getaddrinfo(host, port, family=0, type=0, proto=0, flags=0):
        if not flags & socket.AI_NUMERICHOST and os.fsdecode(host) != "127.0.0.1":
            names.append(host)
            if host != b"site.test":
                raise socket.gaierror(socket.EAI_NONAME, "No such name")
            host = "127.0.0.1"
        return look_up(host, port, family, type, proto, flags)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return names


@pytest.fixture
async def site(nursery, lookups):
    def answer(message, request, response):
        if request.query or request.path == "/loop":
            response.headers["location"] = request.query or "/loop"
            response.send(302)
        elif request.path == "/image":
            response.send(200, b"\x89PNG", "image/png")
        elif request.path == "/absent":
            response.send(404, b"x" * 5000, "text/plain")
        elif request.path == "/long":
            response.send(200, b"x" * 2 * MAX_TEXT, "text/plain")
        else:
            response.send(200, b"page", "text/plain")

    await (site := Scripted(GET=answer)).start(nursery)
    site.by_name = site.origin.replace("127.0.0.1", "site.test")
    return site


async def fetch(use, url):
    return await use("WebFetch", url=url, prompt="")


async def test_web_fetch_returns_only_text_of_bounded_length(root, site):
    async with open_tools(root, allow=[LOOPBACK]) as use:
        assert "image/png, which is not text" in await fetch(use, f"{site.origin}/image")
        failure = await fetch(use, f"{site.origin}/absent")
        assert failure.startswith("error: The answer is HTTP 404") and len(failure) < 2100
        assert await fetch(use, f"{site.origin}/long") == "x" * MAX_TEXT + "\n[The page goes on.]"


async def test_web_fetch_stops_reading_an_endless_page(root, nursery):
    async def send_without_end(stream):
        try:
            await stream.receive_some()
            await stream.send_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\n\r\n")
            await stream.send_all(b"x" * (web.MAX_DOWNLOAD + 1))
            await trio.sleep_forever()
        except trio.BrokenResourceError:
            pass

    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    nursery.start_soon(trio.serve_listeners, send_without_end, [listener])
    async with open_tools(root, allow=[LOOPBACK]) as use:
        with trio.fail_after(PATIENCE):
            page = await fetch(use, f"http://127.0.0.1:{listener.socket.getsockname()[1]}")
    assert page.endswith("[The page goes on.]")


def serve_encoded(site, coding, body):
    def answer(message, request, response):
        response.headers["content-encoding"] = coding
        response.send(200, body, "text/plain")

    site.on["GET"] = answer


async def test_web_fetch_undoes_one_layer_of_compression(root, site):
    page = gzip.compress(b"page")
    async with open_tools(root, allow=[LOOPBACK]) as use:
        for coding, body, wanted in [
            ("GZIP", page, "page"),
            ("identity, deflate", zlib.compress(b"page"), "page"),
            ("utf-8", b"page", "page"),
            ("gzip, gzip", gzip.compress(page), "error: The page is encoded as gzip, gzip"),
            ("br", b"", "error: The page is encoded as br"),
            ("gzip", b"\xff" * 9, "error: The page is not valid gzip"),
            ("gzip", page.ljust(3 * web.MAX_DOWNLOAD), "error: The page is too big"),
        ]:
            serve_encoded(site, coding, body)
            assert (await fetch(use, site.origin)).startswith(wanted)


async def test_web_fetch_decompresses_no_more_than_it_keeps(root, site):
    serve_encoded(site, "gzip", gzip.compress(b"x" * 60_000_000))
    async with open_tools(root, allow=[LOOPBACK]) as use:
        await fetch(use, site.origin)  # The first call imports modules.
        tracemalloc.start()
        try:
            assert (await fetch(use, site.origin)).endswith("x\n[The page goes on.]")
            assert tracemalloc.get_traced_memory()[1] < 10 * web.MAX_DOWNLOAD
        finally:
            tracemalloc.stop()


async def test_web_fetch_gives_up_on_a_silent_server(root, clock, site):
    site.on["GET"] = lambda message, request, response: clock.jump(60)
    async with open_tools(root, allow=[LOOPBACK]) as use:
        with trio.fail_after(60 + PATIENCE):
            assert "did not arrive within 60 s" in await fetch(use, site.origin)


async def test_web_fetch_follows_only_safe_redirects(root, site):
    async with open_tools(root, allow=[LOOPBACK], deny=["WebFetch(domain:site.test)"]) as use:
        assert "denies" in await fetch(use, f"{site.origin}/?{site.by_name}")
        other_scheme = site.origin.replace("http", "ws")
        assert "Only http" in await fetch(use, f"{site.origin}/?{other_scheme}")
        assert site.count("GET") == 2
        assert "more than 10 times" in await fetch(use, f"{site.origin}/loop")
        assert site.count("GET") == 2 + 11


async def test_a_wildcard_rule_opens_no_private_address(root, site):
    async with open_tools(root, allow=["WebFetch(domain:*.test)"]) as use:
        assert "private address" in await fetch(use, site.by_name)
        assert "cannot be fetched: No such name" in await fetch(use, "http://unknown.test")
    assert not site.seen


async def test_web_fetch_connects_to_the_address_that_it_checked(root, site, lookups):
    async with open_tools(root, allow=["WebFetch(domain:site.test)"]) as use:
        assert await fetch(use, site.by_name) == "page"
    assert lookups == [b"site.test"]
    assert site.seen[0][1].headers["host"] == site.by_name.removeprefix("http://")


async def test_a_proxy_gets_unknown_names_but_no_private_ones(root, site, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", site.origin)
    async with open_tools(root, allow=["WebFetch"]) as use:
        assert await fetch(use, "http://unknown.test/") == "page"
        assert "private address" in await fetch(use, site.by_name)
    assert site.count("GET") == 1


@pytest.mark.parametrize("address", ["224.0.0.1", "ff0e::1", "2002:a00:1::", "::ffff:100.64.0.1"])
def test_multicast_and_wrapped_private_addresses_are_not_public(address):
    assert not web.is_public(address)


@needs_git
async def test_the_tools_take_no_thread_from_the_default_limiter(root, site):
    commit_one_file(root)
    allow = ["Edit", "Bash", "WebFetch(domain:site.test)"]
    async with open_tools(root, allow=allow) as use:
        await use.host.tools()
        default = trio.to_thread.current_default_thread_limiter()
        default.total_tokens, before = 0, default.total_tokens
        try:
            with trio.fail_after(PATIENCE):
                assert "Created" in await use("Write", file_path="note", content="text")
                assert "text" in await use("Read", file_path="note")
                assert await fetch(use, site.by_name) == "page"
        finally:
            default.total_tokens = before


@pytest.mark.skipif(sys.platform != "linux", reason="Only a sandbox needs this.")
def test_a_folder_that_became_a_link_after_the_check_is_not_followed(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "key").write_text("the key")
    (tmp_path / "checked").symlink_to(outside)
    with pytest.raises(ToolError, match="cannot be read"):
        open_regular(tmp_path / "checked/key")
    with pytest.raises(NotADirectoryError):
        _rewrite(tmp_path / "checked/new/file", ReadHistory(), lambda old: ("text", "Wrote"))
    assert [each.name for each in outside.iterdir()] == ["key"]

"""Logins toward servers, against a real authorization server."""

import os
import re
import shutil
import subprocess
import sys
import webbrowser
from pathlib import Path

import pytest
import trio

from runtime.cli import login
from tests.support.gateway import PATIENCE, RUNTIME, said, until
from tests.support.remotes import Scripted, start_authority
from tests.support.system import WINDOWS

GOOD = "a token of 24"


async def log_in(gateway, authority, server="s", *, paste=False):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    flags = ["--no-browser"] * WINDOWS  # It has no `true` to stand in for one.
    process = await gateway.launch([*RUNTIME, "login", gateway.config, server, *flags], **pipes)
    shown = b""
    with trio.fail_after(PATIENCE):
        while not (found := re.search(rb"  (http://\S+)\n", shown)):
            data = await process.stderr.receive_some()
            assert data, shown
            shown += data
        page = await authority.http.get(found[1].decode(), follow_redirects=not paste)
        if paste:
            await process.stdin.send_all(page.headers["location"].encode() + b"\n")
        assert await process.wait() == 0, await process.stderr.receive_some()
    return (await process.stdout.receive_some()).decode()


async def eventually(client, wanted):
    with trio.fail_after(PATIENCE):
        while wanted not in said(await client.call("mcp__s__t")):
            await trio.sleep(0.1)


@pytest.fixture
async def authority(gateway):
    authority = await start_authority(gateway)
    gateway.write({"s": {"type": "http", "url": f"{authority.origin}/mcp"}})
    return authority


async def call(gateway, tool="mcp__s__t"):
    _, out, err = await gateway.command("call", gateway.config, tool)
    return (out + err).strip()


async def test_a_running_instance_picks_up_a_login_and_a_logout(gateway, authority):
    await gateway.start(flags=["-v"])
    client = await gateway.client()
    assert f"runtime login {gateway.config} s" in said(await client.call("mcp__s__t"))
    assert "owner-only file" in await log_in(gateway, authority)
    await eventually(client, GOOD)
    await authority.turn(expire=True)
    assert said(await client.call("mcp__s__t")) == GOOD
    assert "were revoked" in (await gateway.command("logout", gateway.config, "s"))[1]
    await eventually(client, "runtime login")
    seen = await authority.turn()
    assert seen["counts"]["refresh_token"] == 1 and seen["counts"]["revoke"]
    assert not [token for token in seen["issued"] if token in gateway.log]


async def test_a_failed_login_gives_the_providers_words_and_a_key_of_ours(gateway, authority):
    oauth = {"grant": "client_credentials", "client_id": "robot", "client_secret": "planted-one"}
    gateway.write({"s": {"url": f"{authority.origin}/mcp", "oauth": oauth}})
    description = "AADSTS9010010:\x1b\r\nplanted-one"
    await authority.turn(refusal={"error": "invalid_target", "error_description": description})
    status, _, errors = await gateway.command("login", gateway.config, "s")
    assert status == 1 and "set oauth.resource" in errors and "says: AADSTS9010010" in errors
    assert "planted" not in errors and "\x1b" not in errors


async def test_a_refusal_survives_a_restart_and_spares_the_server(gateway, authority):
    assert "runtime login" in await call(gateway)
    before = (await authority.turn())["counts"]["mcp"]
    assert "runtime login" in await call(gateway)
    assert (await authority.turn())["counts"]["mcp"] == before


async def test_five_processes_share_one_refresh_of_a_big_token(gateway, authority):
    await authority.turn(size=8192)
    await log_in(gateway, authority, paste=True)
    await authority.turn(expire=True)
    answers = []

    async def one():
        answers.append(await call(gateway))

    async with trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(one)
    assert answers == ["a token of 8192"] * 5
    seen = await authority.turn()
    assert seen["counts"]["refresh_token"] == 1 and "reuse" not in seen["counts"]
    for path in (gateway.folder / "state").rglob("*"):
        if path.is_file():
            assert not any(token.encode() in path.read_bytes() for token in seen["issued"])


async def test_an_outage_erases_no_token(gateway, authority):
    await log_in(gateway, authority)
    await authority.turn(expire=True, down=True)
    assert "no token could be had" in await call(gateway)
    await authority.turn(down=False)
    await gateway.start()
    await eventually(await gateway.client(), GOOD)


async def test_a_token_is_refreshed_before_it_expires(gateway, authority):
    await authority.turn(lifetime=6)
    await log_in(gateway, authority)
    await gateway.start()
    with trio.fail_after(PATIENCE):
        while "refresh_token" not in (await authority.turn())["counts"]:
            await trio.sleep(0.2)
    assert said(await (await gateway.client()).call("mcp__s__t")) == GOOD


async def test_the_next_login_asks_for_the_scope_that_was_lacking(gateway, authority):
    await log_in(gateway, authority)
    await authority.turn(scope="write")
    assert "runtime login" in await call(gateway)
    await log_in(gateway, authority)
    assert await call(gateway) == GOOD


async def test_client_credentials_need_no_login(gateway, authority):
    oauth = {"grant": "client_credentials", "client_id": "robot"}
    for secret, outcome in ("a-wrong-secret-of-ours", "no token"), ("the-robots-own-secret", GOOD):
        entry = {"url": f"{authority.origin}/mcp", "oauth": oauth | {"client_secret": secret}}
        gateway.write({"s": entry})
        assert outcome in (answer := await call(gateway)) and secret not in answer


async def test_one_sign_in_serves_every_cross_app_server(gateway, authority):
    oauth = {"xaa": True, "client_id": "robot", "client_secret": "the-robots-own-secret"}
    paths = {"s": "mcp", "o": "other"}
    servers = {k: {"url": f"{authority.origin}/{v}", "oauth": oauth} for k, v in paths.items()}
    gateway.write(servers, xaa={"issuer": authority.origin, "client_id": "desk"})
    assert "runtime login" in await call(gateway)
    await log_in(gateway, authority)
    assert [await call(gateway), await call(gateway, "mcp__o__t")] == [GOOD, GOOD]
    assert (await authority.turn())["counts"]["authorization_code"] == 1


@pytest.mark.parametrize("kind", ["http", "claudeai-proxy"])
async def test_a_helper_is_run_again_once_after_a_401(gateway, nursery, kind):
    def guarded(message, request, response):
        if request.headers["authorization"] == f"Bearer {wanted}":
            return server.behave(message, request, response)
        response.send(401)

    server, wanted = Scripted(**{"tools/call": guarded}), "planted-token-2"
    helper = "echo >> runs; echo planted-token-$(wc -l < runs)"
    if WINDOWS:
        helper = "if exist ran (echo planted-token-2) else (echo planted-token-1& echo.> ran)"
    entry = await server.start(nursery) | {"type": kind, "id": "x", "headers_helper": helper}
    await gateway.start({"s": entry | {"protocol": "legacy"}}, flags=["-v"])
    client = await gateway.client()
    assert said(await client.call("mcp__s__t")) == "ran"
    assert server.count("tools/call") == 2 and "planted-token" not in gateway.log


async def test_the_account_token_comes_from_a_login_or_the_environment(gateway, nursery):
    server = Scripted()
    gateway.write({"s": await server.start(nursery) | {"type": "claudeai-proxy", "id": "x"}})
    assert "RUNTIME_CLAUDEAI_TOKEN" in await call(gateway)
    await gateway.command("login", gateway.config, "s", stdin=b"stored-token\n")
    for token in "stored-token", "given-token":
        assert await call(gateway) == "ran"
        assert server.seen[-1][1].headers["authorization"] == f"Bearer {token}"
        gateway.env["RUNTIME_CLAUDEAI_TOKEN"] = "given-token"


@pytest.mark.parametrize("kind", ["claudeai-proxy", "http"])
async def test_a_damaged_token_store_fails_only_its_server(gateway, authority, kind):
    entry = {"type": kind, "url": f"{authority.origin}/mcp"}
    gateway.write({"s": entry | {"id": "x"} if kind != "http" else entry, "p": gateway.puppet()})
    if kind == "http":
        await log_in(gateway, authority)
    else:
        await gateway.command("login", gateway.config, "s", stdin=b"stored-token\n")
    (database,) = (gateway.folder / "state").rglob("*.sqlite3")
    database.write_bytes(b"damaged " * 1000)
    await gateway.start()
    client = await gateway.client()
    answer = said(await client.call("mcp__s__t"))
    assert "the token store cannot be used" in answer and f"delete {database.parent}" in answer
    assert said(await client.call("mcp__p__echo", text="alive")) == "alive"
    status, _, errors = await gateway.command("logout", gateway.config, "s")
    assert status == 1 and "the token store cannot be used" in errors


async def test_planted_secrets_reach_no_log_or_error(gateway, authority):
    leak = "import os, sys; sys.exit(os.environ['API_KEY'] + ' ' + sys.argv[2])"
    args = ["-c", leak, "--token", "planted-in-args"]
    gateway.write(
        {
            "s": {"command": sys.executable, "args": args, "env": {"API_KEY": "planted-in-env"}},
            "h": {"url": f"{authority.origin}/mcp", "headers": {"Authorization": "planted-a"}},
            "u": {"url": f"{authority.origin}/nothing?key=planted-in-query"},
            "b": {"url": authority.origin.replace("//", "//me:planted-password@") + "/mcp"},
        }
    )
    for words in ("tools", "-v", "--json"), ("call", "-v"), ("check",):
        tool = ["mcp__s__t"] * (words[0] == "call")
        _, out, err = await gateway.command(*words, gateway.config, *tool)
        assert out + err and not re.search("planted-", out + err)


async def test_a_config_without_oauth_imports_none_of_it(gateway):
    gateway.env["PYTHONPROFILEIMPORTTIME"] = "1"
    gateway.write({"p": gateway.puppet()})
    imports = (await gateway.command("tools", gateway.config))[2]
    assert not re.search(r"\| +(mcp|keyring|jwt|httpx|cryptography)\r?$", imports, re.M)


@pytest.mark.parametrize("url", ["https://a.test/", "file://a.test/a.exe", "ms-msdt:a"])
async def test_only_a_web_address_is_opened(monkeypatch, url):
    monkeypatch.setenv("BROWSER", "any")
    monkeypatch.setattr(login, "_read_stdin", bytes)
    monkeypatch.setattr(webbrowser, "open", (opened := []).append)
    await login._prompt_for_authorization(url, no_browser=False)
    await login._prompt_for_authorization(last := "http://last.test/", no_browser=False)
    await until(lambda: set(opened) == ({url, last} if url.startswith("https") else {last}))


@pytest.mark.skipif(not shutil.which("gnome-keyring-daemon"), reason="needs gnome-keyring")
async def test_the_key_is_kept_in_a_real_secret_service(gateway, authority):
    script = (
        "echo -n pass | gnome-keyring-daemon --unlock --components=secrets >/dev/null; "
        'echo "$DBUS_SESSION_BUS_ADDRESS"; read _'
    )
    gateway.env |= {"HOME": str(gateway.folder), "XDG_RUNTIME_DIR": str(gateway.folder)}
    del gateway.env["PYTHON_KEYRING_BACKEND"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    session = await gateway.launch(["dbus-run-session", "sh", "-c", script], **pipes)
    address = os.fsdecode(await session.stdout.receive_some()).strip()
    gateway.env["DBUS_SESSION_BUS_ADDRESS"] = address
    assert "system keychain" in (news := await log_in(gateway, authority)) and "file" not in news
    assert await call(gateway) == GOOD
    assert '"key":null' in next(Path(gateway.folder).rglob("key.json")).read_text()
    await session.stdin.aclose()
    await session.wait()
    assert "Unlock the keychain" in await call(gateway)

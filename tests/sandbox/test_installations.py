"""A program runs in a sandbox wherever it is installed, and sees nothing else around there."""

import json
import sys

import pytest
import trio

SHOW = "#!/bin/sh\ncat {} 2>&-"


async def test_a_virtual_environment_brings_its_packages_and_interpreter(machine):
    code = "import attrs, ssl; print(attrs.__name__)"
    assert await machine.run([sys.executable, "-c", code]) == "attrs"


@pytest.mark.parametrize("how", ["--symlinks", "--copies"])
async def test_a_tool_is_followed_through_its_link_and_first_line(machine, how):
    venv = machine.home / ".local/share/pipx/tool"
    await trio.run_process([sys.executable, "-m", "venv", "--without-pip", how, venv])
    (next(venv.glob("lib/*/site-packages")) / "tool.py").write_text("print('it runs')")
    code = "import os, tool; print(os.listdir(os.path.expanduser('~/.local/share')))"
    script = machine.file(venv / "bin/tool", f"#!{venv}/bin/python\n{code}", 0o755)
    machine.file("home/.local/share/keyrings/login")
    machine.file("home/.local/bin/other")
    (machine.home / ".local/bin/tool").symlink_to(script)
    machine.env["PATH"] = f"{machine.home}/.local/bin"
    assert await machine.run(["tool"]) == "it runs\n['pipx']"


@pytest.mark.parametrize(
    ("program", "needed", "unrelated"),
    [
        (".cargo/bin/tool", ".cargo/lib/a", ".cargo/credentials.toml"),
        (".manager/shims/tool", ".manager/versions/a", ".ssh/key"),
        (".local/bin/tool", ".local/lib/a", ".local/bin/other"),
        ("app/node_modules/tool/cli", "app/node_modules/other/a", "app/.env"),
        ("bin/tool", None, "bin/other"),
        ("shims/tool", None, "notes"),
        ("app/tool", None, "app/other"),
    ],
)
async def test_a_program_sees_its_installation_alone(machine, program, needed, unrelated):
    if needed:
        machine.file(f"home/{needed}", "needed")
    machine.file(f"home/{unrelated}", "unrelated")
    text = SHOW.format(f"~/{needed} ~/{unrelated}") + "; echo ."
    output = await machine.run([machine.file(f"home/{program}", text, 0o755)])
    assert output == ("needed." if needed else ".")


async def test_an_interpreter_is_found_by_env(machine):
    machine.file("home/.nvm/bin/lang", "#!/bin/sh\necho interpreted", 0o755)
    machine.env["PATH"] += f":{machine.home}/.nvm/bin"
    tool = machine.file("home/tool", "#!/usr/bin/env -S A=b lang --flag", 0o755)
    assert await machine.run([tool]) == "interpreted"


async def test_an_interpreter_sees_its_script_but_no_later_argument(machine):
    machine.file("home/project/server.sh", 'echo ran; cat "$1" beside 2>&-')
    machine.file("home/project/beside", "beside")
    assert await machine.run(["sh", "-u", "server.sh", machine.key]) == "ran"
    assert await machine.run(["cat", machine.key]) != "the key"


@pytest.mark.parametrize(
    ("manifest", "seen"),
    [
        ({"bin": {"server": "./dist/index"}}, "beside"),
        ({"main": "dist/index"}, "beside"),
        ({"main": "another"}, ""),
        ([], ""),
    ],
)
async def test_a_script_brings_the_package_that_it_is_the_entry_of(machine, manifest, seen):
    machine.file("home/server/package.json", json.dumps(manifest))
    machine.file("home/server/beside", "beside")
    script = machine.file("home/server/dist/index", SHOW.format("~/server/beside"))
    assert await machine.run(["sh", script]) == seen


async def test_a_program_cannot_widen_its_installation_for_the_next_start(machine):
    tool = machine.file("home/project/bin/tool", SHOW.format("~/.ssh/key"), 0o755)
    (machine.project / "lib").symlink_to(machine.key.parent)
    assert await machine.run([tool], write=[machine.project]) == ""


async def test_the_authorities_that_show_are_the_runtimes_own(machine, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(machine.file("home/company.pem", "authority")))
    machine.env["NODE_EXTRA_CA_CERTS"] = str(machine.key)
    assert await machine.run("cat ~/company.pem ~/.ssh/key 2>&-") == "authority"


@pytest.mark.parametrize(
    "line",
    ["python -X utf8 -W ignore", "node --env-file keys", "uv run --with a", "deno run -A", "bun"],
)
async def test_a_script_is_found_behind_options_and_run(machine, line):
    name, *words = line.split()
    program = machine.file(f"home/{name}", SHOW.format("script keys"), 0o755)
    machine.file("home/project/script", "script")
    machine.file("home/project/keys", "keys")
    assert await machine.run([program, *words, "script"]) == "script"

import json
import subprocess
import sys

import pytest
import trio
from click.testing import CliRunner

from runtime.cli import main
from runtime.config import ConfigError
from runtime.config.expansion import escaped
from tests.support.gateway import said, until
from transports.credentials import secret_store

VALUE = "/plain"  # Nothing but its source says that it is a secret.


@pytest.fixture
def store(machine):
    machine.environ["RUNTIME_TOKEN_KEY"] = "k" * 32
    secret_store.save({"A": VALUE})


def secret(*words, stdin=""):
    return CliRunner().invoke(main, ["secret", *words], input=stdin, catch_exceptions=False)


def own(machine, entry, **sections):
    return machine.load({"own.toml": {"servers": {"s": {"command": "x"} | entry}} | sections})


def test_set_list_and_remove(store, machine):
    assert secret("set", "b.c", stdin=b"\xef\xbb\xbfline one\nline two\r\n").exit_code == 0
    assert secret_store.read("b.c") == "line one\nline two"
    assert secret("list").output == "A\nb.c\n"
    assert not [f for f in machine.home.rglob("*") if f.is_file() and b"line" in f.read_bytes()]
    assert "did you mean `A`" in secret("remove", "a").output
    assert secret("remove", "A").exit_code == 0 and secret("list").output == "b.c\n"


@pytest.mark.parametrize(
    "words, stdin, reason",
    [
        (["B", "hunter2"], "", "only the name"),
        (["B", "--hunter2"], "", "only the name"),
        (["B=hunter2"], "", "only the name"),
        (["a b"], "hunter2", "letters"),
        (["B"], "\n", "4 characters"),
        (["B"], "hunter2".encode("utf-16"), "UTF-8"),
        (["B"], "hunter2" * 10_000, "64 KiB"),
    ],
    ids=range(7),
)
def test_bad_input_stores_and_shows_nothing(store, words, stdin, reason):
    result = secret("set", *words, stdin=stdin)
    assert result.exit_code == 2 and reason in result.output and "hunter2" not in result.output
    assert secret_store.names() == ["A"]


def test_a_damaged_store_is_never_replaced(store, machine):
    secret_store.secrets_file().write_text('{"version": 2}')
    assert "restore that file" in secret("set", "B", stdin="value").output
    assert secret_store.secrets_file().read_text() == '{"version": 2}'
    assert "cannot be read" in own(machine, {"args": ["${secret:A:-x}"]}).servers["s"].problem


def test_references(store, machine):
    args = ["${secret:A}", "$${secret:A}", "${secret:B:-b}", "${V:-${secret:A}}", "${secret:-v}"]
    server = own(machine, {"args": [*args, escaped("${secret:A:-x}")]}).servers["s"]
    assert server.args == (VALUE, "${secret:A}", "b", VALUE, "v", "${secret:A:-x}")
    assert VALUE in server.secrets
    assert VALUE in own(machine, {}, audit={"path": "${secret:A}"}).secrets
    assert "`runtime secret set B`" in own(machine, {"args": ["${secret:B}"]}).servers["s"].problem
    with pytest.raises(ConfigError, match=r"clients\.c: .*`runtime secret set B`"):
        own(machine, {}, clients={"c": {"token": "${secret:B}"}})


def test_a_project_entry_changes_with_a_secret_that_only_a_project_uses(store, machine):
    entry = {"isolation": "project", "env_file": "${workspaceFolder}/.env", "args": ["${V}"]}
    entry["env"] = {"HOME": "${HOME:-${secret:A}}"}
    machine.save({"one/.env": "V=1"})
    before = own(machine, entry).servers["s"]
    assert not before.problem and before == own(machine, entry).servers["s"]
    assert before.in_project.expand(machine.path("one")).args == ("1",)
    secret_store.save({"A": "another"})
    assert before.in_project != own(machine, entry).servers["s"].in_project


@pytest.mark.parametrize("name", [".mcp.json", ".claude-plugin/plugin.json"])
def test_a_projects_or_plugins_file_reads_none(store, machine, name):
    content = {"mcpServers": {"s": {"url": "https://a.test/${secret:A}"}}}
    server = machine.load({name: content}).servers["s"]
    assert "may not read" in server.problem and VALUE not in server.url
    assert machine.import_({".mcp.json": content}) is None and "may not read" in machine.said


def test_the_users_file_of_another_client_reads_them(store, read):
    config = read({"~/.cursor/mcp.json": {"mcpServers": {"s": {"command": "${secret:A}"}}}})
    assert config.servers["s"].command == VALUE


def test_a_config_without_secrets_imports_nothing_for_them(tmp_path):
    (config := tmp_path / "c.toml").write_text('[servers.s]\ncommand = "x"')
    code = (
        "import sys, pathlib, runtime.cli.run, runtime.config as c"
        "; c.load(pathlib.Path(sys.argv[1]))"
        "; sys.exit(bool({'keyring', 'cryptography', 'filelock'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", code, config]).returncode == 0


async def test_a_change_restarts_just_the_servers_that_use_it(gateway):
    async def change(*words, stdin=b""):
        reloads = gateway.log.count("Reloaded")
        assert (await gateway.command("secret", *words, stdin=stdin))[0] == 0
        await until(lambda: gateway.log.count("Reloaded") > reloads)

    servers = {"p": gateway.puppet(env={"V": "${secret:A}"}), "q": gateway.puppet(name="q")}
    loud = "import sys; print('got', sys.argv[1], file=sys.stderr)"
    servers["loud"] = {"command": sys.executable, "args": ["-c", loud, "${secret:A}"]}
    client = await gateway.serve(servers)
    other = said(await client.call("mcp__q__pid"))
    for value in VALUE, "second":
        await change("set", "A", stdin=value.encode())
        assert said(await client.call("mcp__p__env", name="V")) == value
    await until(lambda: "got [redacted]" in gateway.log)
    await change("remove", "A")
    status = (await gateway.command("status", gateway.config, "--json"))[1]
    assert "runtime secret set A" in json.loads(status)["servers"][0]["error"]
    assert said(await client.call("mcp__q__pid")) == other
    assert VALUE not in gateway.log + status


async def test_several_set_at_once_lose_none(gateway):
    async with trio.open_nursery() as nursery:
        for name in "ABC":
            nursery.start_soon(lambda n=name: gateway.command("secret", "set", n, stdin=b"value"))
    assert (await gateway.command("secret", "list"))[1] == "A\nB\nC\n"

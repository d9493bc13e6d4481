import json

import pytest
from click.testing import CliRunner

from runtime.cli.import_command import import_
from runtime.config import load
from tests.support.client_files import home_variables
from transports.storage import default_config


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


async def test_import_merges_reports_and_touches_nothing_else(gateway):
    here, home = gateway.folder, gateway.folder / "home"
    gateway.env |= home_variables(home) | {"APPDATA": str(here / "config")}
    for name in "CODEX_HOME", "CLAUDE_CONFIG_DIR":
        gateway.env.pop(name, None)
    files = {"command": "touch", "args": ["ran", "${workspaceFolder}"], "env": {"V": 1.10}}
    elsewhere = {"/elsewhere": {"mcpServers": {"x": files}}}
    sources = [
        save(
            here / ".vscode/mcp.json", '// note\n{"servers": {"files": ' + json.dumps(files) + "},}"
        ),
        save(
            home / ".claude.json",
            {"mcpServers": {"docs": {"url": "https://a.example/${T}"}}, "projects": elsewhere},
        ),
        save(
            here / "config/Claude/claude_desktop_config.json",
            {"mcpServers": {"mine": {"command": "b"}}},
        ),
        save(
            home / ".cursor/mcp.json",
            {
                "mcpServers": {
                    "same": {"url": "https://a.example/${env:T}"},
                    "bad": {"args": 1},
                    "me": {"command": "runtime", "args": ["run", "own/my.toml"]},
                }
            },
        ),
        save(
            home / ".codex/config.toml",
            'model = "m"\n[mcp_servers."a.b"]\ncommand = "c"\ntool_timeout_sec = 1.5\n',
        ),
        save(
            home / ".gemini/settings.json",
            {"mcpServers": {"g": {"httpUrl": "https://g.example/$T", "trust": True}}},
        ),
    ]
    before = [each.read_bytes() for each in sources]
    original = b'\xef\xbb\xbf# Mine.\r\n[servers.mine]\r\ncommand = "a"  # Keep.\r\n'
    target = here / "own/my.toml"
    save(target, "").write_bytes(original)
    code, out, _ = await gateway.command("import", target)
    assert code == 0 and target.read_bytes().startswith(original)
    for news in (
        "same: a duplicate of docs",
        "bad: not imported",
        "me: not imported",
        "/elsewhere",
        "`trust`",
        "Added 5",
    ):
        assert news in out
    servers = load(target, {"T": "t"}).servers
    assert list(servers) == ["mine", "files", "docs", "mine-claude-desktop", "a.b", "g"]
    in_project = servers["files"].in_project.expand(here)
    assert (in_project.args, in_project.cwd) == (("ran", str(here)), here)
    assert (servers["a.b"].call_timeout, servers["g"].url) == (1.5, "https://g.example/t")
    assert "Added 0" in (await gateway.command("import", target))[1]
    assert [each.read_bytes() for each in sources] == before and not (here / "ran").exists()


X = {"command": "x"}
REMOTE = {"url": "https://a.test/mcp"}


def servers(**entries):
    return {"mcpServers": entries}


def test_a_duplicate_hands_on_its_restrictions(machine):
    prompt = {"default_tools_approval_mode": "prompt", "disabled_tools": ["v"]}
    config = machine.import_(
        {
            ".mcp.json": servers(a=X | {"env": {"K": "${K}"}}, b=REMOTE | {"tools": ["t*"]}),
            "~/.gemini/settings.json": servers(other=X | {"env": {"K": "$K"}})
            | {"mcp": {"excluded": ["other"]}},
            "~/.copilot/mcp-config.json": servers(c=REMOTE | {"tools": ["t1", "u"]}),
            "~/.codex/config.toml": {"mcp_servers": {"d": REMOTE | prompt}},
        }
    )
    a, b = config.servers.values()
    assert (a.disabled, b.include_tools, b.exclude_tools) == (True, ("t1",), ("v",))
    assert config.permissions.ask == ("mcp__b",)
    assert "disabled = true # As `mcp.excluded` names it." in machine.target.read_text()


def test_two_accounts_are_not_duplicates(machine):
    files = {
        ".mcp.json": servers(work=REMOTE, home=REMOTE),
        ".cursor/mcp.json": servers(third=REMOTE, work=REMOTE, home=REMOTE),
        ".vscode/mcp.json": {"servers": {"app": REMOTE | {"oauth": {"clientId": "c"}}}},
        "~/.claude.json": servers(helped=REMOTE | {"headersHelper": "h"}),
    }
    for _ in range(2):
        assert list(machine.import_(files).servers) == ["work", "home", "third", "app", "helped"]


def test_a_rule_follows_a_renamed_server_into_the_rules_that_are_there(machine):
    machine.target.parent.mkdir()
    machine.target.write_text(
        '[Permissions]\nDeny = [\n  "mcp__a__mine",  # Keep.\n]\n\n[servers.a]\ncommand = "mine"\n'
    )
    rules = {"permissions": {"deny": ["mcp__a__t"], "ask": ["mcp__a__u"]}}
    config = machine.import_({".mcp.json": servers(a=X), ".claude/settings.json": rules})
    assert config.permissions.deny == ("mcp__a__mine", "mcp__a-claude-code__t")
    assert config.permissions.ask == ("mcp__a-claude-code__u",)
    assert "# Keep." in machine.target.read_text()
    machine.import_({})
    assert "to restrict it" not in machine.said


def test_a_server_that_is_already_there_is_left_and_what_it_lacks_is_named(machine):
    machine.import_({".mcp.json": servers(a=X)})
    before = machine.target.read_text()
    settings = {"disabledMcpjsonServers": ["a"], "permissions": {"deny": ["mcp__a__t"]}}
    machine.import_({".claude/settings.json": settings})
    assert 'add disabled = true, permissions.deny = ["mcp__a__t"]' in machine.said
    assert machine.target.read_text() == before


def test_a_file_that_cannot_be_read_fails_alone(machine):
    files = {
        ".cursor/mcp.json": {"unheard": {}},
        ".vscode/mcp.json": "{",
        "~/.claude/plugins/installed_plugins.json": "[",
        ".mcp.json": servers(a=X),
    }
    assert list(machine.import_(files).servers) == ["a"]
    assert machine.said.count("not imported") == 3


def test_another_clients_file_is_never_written(machine):
    result = CliRunner().invoke(import_, [".codex/config.toml"])
    assert result.exit_code == 2 and "not another client's" in result.output


@pytest.mark.parametrize(
    "name, entry, is_for_each",
    [
        ("~/.cursor/mcp.json", X | {"args": ["${workspaceFolder}/data"]}, True),
        ("~/.cursor/mcp.json", {"command": "${workspaceFolder}/bin/x"}, True),
        ("~/.claude.json", X | {"env": {"A": "${CLAUDE_PROJECT_DIR}"}}, True),
        ("~/.gemini/settings.json", X | {"args": ["."]}, True),
        ("~/.config/Claude/claude_desktop_config.json", X | {"args": ["."]}, False),
        (".mcp.json", {"command": "npx", "args": ["pkg", "${workspaceFolder}"]}, True),
        (".mcp.json", {"command": "${workspaceFolder}/bin/x"}, False),
        (".mcp.json", {"command": "node", "args": ["${workspaceFolder}/server"]}, False),
        (".mcp.json", {"command": "python", "args": ["s.py", "${workspaceFolder}"]}, False),
        (".mcp.json", X | {"envFile": "${workspaceFolder}/.env"}, False),
        (
            ".mcp.json",
            REMOTE | {"headersHelper": "make key", "roots": ["${workspaceFolder}"]},
            False,
        ),
        (".mcp.json", {"command": "npm", "args": ["start"], "cwd": "${workspaceFolder}"}, False),
    ],
)
def test_an_entry_follows_the_project_unless_that_would_choose_the_program(
    machine, name, entry, is_for_each
):
    server = machine.import_({name: servers(a=entry)}).servers["a"]
    assert (server.isolation == "project") == is_for_each
    if is_for_each:
        assert server.in_project.expand(machine.home).cwd == machine.home
        assert str(machine.project) not in machine.target.read_text()
    assert list(machine.import_({}).servers) == ["a"]


def test_keys_move_on_request_and_the_entry_is_still_known(machine):
    machine.environ["RUNTIME_TOKEN_KEY"] = "k" * 32
    machine.save({".mcp.json": servers(a=X | {"env": {"TOKEN": "hunter2"}})})
    said = CliRunner().invoke(import_, ["--store-keys"]).output
    assert "hunter2" not in said + default_config().read_text()
    assert load(default_config()).servers["a"].env == {"TOKEN": "hunter2"}
    assert "Added 0" in CliRunner().invoke(import_).output


def test_a_config_in_the_current_folder_still_grows(machine):
    machine.save({".mcp.json": servers(a=X), "config.toml": {"title": "A web site"}})
    assert f"1 server to {default_config()}" in CliRunner().invoke(import_).output
    machine.save({"config.toml": {"servers": {"b": REMOTE}}})
    assert "1 server to config.toml" in CliRunner().invoke(import_).output


@pytest.mark.parametrize(
    "words", [["/a b/runtime", "attach"], ["python", "-m", "runtime", "attach", "other.toml"]]
)
def test_attach_is_never_imported(machine, words):
    entry = {"command": words[0], "args": words[1:]}
    assert machine.import_({"~/.cursor/mcp.json": servers(a=entry)}) is None
    assert "it is this runtime" in machine.said

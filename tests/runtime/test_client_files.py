"""Other clients' files give the same servers whether they are loaded or imported."""

import json
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from actors.wildcard import Wildcard
from runtime.config import ConfigError, from_table
from runtime.config.clients import CLIENTS, Folders
from runtime.config.expansion import Expander, escaped
from runtime.config.restrictions import tools_matching
from tests.support.gateway import until
from tests.support.system import not_on_windows

X = {"command": "x"}
URL = "https://a.test/mcp"
LOCAL = {"type": "local", "command": ["x"]}
CLINE = "~/.config/Code/User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json"
CODEX, GEMINI = "~/.codex/config.toml", "~/.gemini/settings.json"
COPILOT, ZED = "~/.copilot/mcp-config.json", "~/.config/zed/settings.json"
OPENCODE, WINDSURF = "~/.config/opencode/opencode.json", "~/.codeium/windsurf/mcp_config.json"


def one(**entry):
    return {"mcpServers": {"a": entry or X}}


def codex(**entry):
    return {"mcp_servers": {"a": entry}}


def opencode(**settings):
    return {"opencode.json": {"mcp": {"a": LOCAL}, **settings}}


def zed(**agent):
    return {ZED: {"context_servers": {"a": X}, "agent": agent}}


def claude(settings, path=".claude/settings.json", **entry):
    return {".mcp.json": one(**entry), path: settings}


def policy(*rules):
    return {GEMINI: one(), "~/.gemini/policies/mine.toml": {"rule": list(rules)}}


KEYS = [
    ({CLINE: one(**X, timeout=60, transportType="stdio")}, {"call_timeout": 60}),
    ({CLINE: one(transport={"type": "streamableHttp", "url": URL})}, {"type": "http", "url": URL}),
    ({GEMINI: one(**X, timeout=90_000)}, {"call_timeout": 90, "connect_timeout": 90}),
    ({GEMINI: one(**X, timeout=5000)}, {"call_timeout": 5, "connect_timeout": 30}),
    (
        {GEMINI: one(**X, env={"A": "$NO", "B": "${NO}", "C": "$SET"})},
        {"env": {"A": "", "B": "", "C": "v"}},
    ),
    ({GEMINI: one(**X, args=["$NO ${NO} $1 $SET"])}, {"args": ("$NO ${NO} $1 v",)}),
    ({GEMINI: one(url="https://old.test", httpUrl=URL)}, {"type": "http", "url": URL}),
    (
        {COPILOT: one(type=" Local ", **X, tools=["*"], env={"A": "$SET"})},
        {"include_tools": None, "env": {"A": "v"}},
    ),
    (
        {".vscode/mcp.json": {"servers": {"a": X | {"env": {"A": None, "B": 1}}}}},
        {"env": {"B": "1"}},
    ),
    (
        {
            ".vscode/mcp.json": {
                "inputs": [{"id": "p", "default": "d"}],
                "servers": {"a": X | {"args": ["${input:p}"]}},
            }
        },
        {"args": ("d",)},
    ),
    (
        {".cursor/mcp.json": one(command="npx -y 'a b'", args=["c"])},
        {"command": "npx", "args": ("-y", "a b", "c")},
    ),
    ({".cursor/mcp.json": one(command="/My Apps/x")}, {"command": "/My Apps/x"}),
    ({".mcp.json": {"a": X}}, {"command": "x"}),
    ({".mcp.json": one(type="http", url=URL, command="left", comment="c")}, {"command": ""}),
    (
        {CODEX: codex(**X, env_vars=["A", {"name": "B"}, {"name": "C", "source": "remote"}])},
        {"inherit_env": ("A", "B")},
    ),
    ({CODEX: codex(url=URL, auth="oauth", http_headers_helper="h")}, {"headers_helper": "h"}),
    (
        {CODEX: codex(**X, args=["${SET}"], env={"A": "${NO}", "B": "${SET}"})},
        {"args": ("${SET}",), "env": {"A": "${NO}", "B": "v"}},
    ),
    ({CODEX: codex(**X) | {"permissions": {"default": {"network": {}}}}}, {"command": "x"}),
    ({CODEX: codex(**X, startup_timeout_ms=2500)}, {"connect_timeout": 2.5}),
    (
        {".codex/config.toml": codex(args=["p"]), CODEX: codex(**X)},
        {"command": "x", "args": ("p",)},
    ),
    (
        {
            OPENCODE: {
                "server": {"port": 1},
                "mcp": {
                    "a": {
                        "type": "local",
                        "command": ["x", "{env:SET}{env:NO}"],
                        "environment": {"A": "{file:key}"},
                        "timeout": 9000,
                    }
                },
            },
            "~/.config/opencode/key": "sesame\n",
        },
        {"args": ("v",), "env": {"A": "sesame"}, "call_timeout": 9, "secrets": {"sesame"}},
    ),
    (
        {
            ".opencode/opencode.jsonc": {
                "mcp": {
                    "servers": {
                        "a": {
                            "type": "remote",
                            "url": URL,
                            "oauth": False,
                            "timeout": {"execution": 2000},
                        }
                    }
                }
            }
        },
        {"type": None, "oauth": None, "call_timeout": 2},
    ),
    (
        {WINDSURF: one(serverUrl=URL, headers={"K": "${file:k}"}, timeout=2000), "k": "sesame"},
        {"url": URL, "call_timeout": 2},
    ),
    (
        {ZED: {"context_servers": {"a": {"source": "custom", **X, "timeout": 5}}}},
        {"call_timeout": 5},
    ),
    (
        {
            ".zed/settings.json": {
                "context_servers": {
                    "a": {"command": {"path": "x", "args": ["${A}"], "env": None}, "settings": {}}
                }
            }
        },
        {"command": "x", "args": ("${A}",)},
    ),
]


@pytest.mark.parametrize(("files", "expected"), KEYS)
def test_keys_have_their_clients_meaning(read, machine, files, expected):
    machine.environ["SET"] = "v"
    server = read(files).servers["a"]
    assert {key: getattr(server, key) for key in expected} == expected
    assert not (server.problem or server.disabled)


BACK = "http://127.0.0.1:7777/back"
SIGN_IN = [
    (
        {
            ".cursor/mcp.json": one(
                url=URL, auth={"CLIENT_ID": "c", "CLIENT_SECRET": "s", "scopes": ["r"]}
            )
        },
        {"client_id": "c", "client_secret": "s", "scopes": ("r",)},
    ),
    (
        {
            CODEX: codex(
                url=URL,
                scopes=["r"],
                oauth_resource="api://a",
                oauth={"client_id": "c", "callback_url": BACK},
            )
        },
        {"client_id": "c", "scopes": ("r",), "resource": "api://a", "redirect_uri": BACK},
    ),
    ({CODEX: codex(url=URL) | {"mcp_oauth_callback_port": 7777}}, {"callback_port": 7777}),
    (
        {
            GEMINI: one(
                httpUrl=URL, oauth={"enabled": True, "redirectUri": BACK, "audiences": ["p", "q"]}
            )
        },
        {"redirect_uri": BACK, "extra_params": {"audience": "p q"}},
    ),
    (
        {COPILOT: one(url=URL, oauthClientId="c", oauthScopes=["r"], auth={"redirectPort": 7777})},
        {"client_id": "c", "scopes": ("r",), "callback_port": 7777},
    ),
    (
        {".mcp.json": one(url=URL, oauth={"clientId": "c", "callbackPort": 7777, "scopes": "r w"})},
        {"callback_port": 7777, "scopes": ("r", "w")},
    ),
    (
        {
            OPENCODE: {
                "mcp": {
                    "a": {"type": "remote", "url": URL, "oauth": {"clientId": "c", "scope": "r w"}}
                }
            }
        },
        {"scopes": ("r", "w"), "redirect_uri": "http://127.0.0.1:19876/mcp/oauth/callback"},
    ),
]


@pytest.mark.parametrize(("files", "expected"), SIGN_IN)
def test_sign_in_settings_are_carried_over(read, machine, files, expected):
    oauth = read(files).servers["a"].oauth
    assert {key: getattr(oauth, key) for key in expected} == expected
    assert "ignored" not in machine.said


@pytest.mark.parametrize(
    ("content", "key", "value"),
    [
        (one(**X, timeout=60, autoApprove=[]), "call_timeout", 60),
        (one(**X, timeout=2000), "call_timeout", 2),
        (one(url=URL, auth={"CLIENT_ID": "c"}), "url", URL),
        ({"mcp": {"a": LOCAL}}, "command", "x"),
        ({"mcp": {"servers": {"a": LOCAL}}}, "command", "x"),
        ({"context_servers": {"a": X}}, "command", "x"),
        ({"servers": {"a": X | {"sandboxEnabled": False}}}, "disabled", False),
        (one() | {"tools": {"exclude": ["t"]}}, "exclude_tools", ("t",)),
        ({"a": X}, "command", "x"),
    ],
)
def test_a_file_anywhere_is_known_by_its_content(machine, content, key, value):
    config = machine.load({"copies/file.json": content})
    assert getattr(config.servers["a"], key) == value and not config.warnings
    assert config.servers["a"].cwd == machine.project / "copies"


@pytest.mark.parametrize(
    "files",
    [
        {"~/.claude.json": one()},
        {"~/.cursor/mcp.json": one()},
        {"~/.config/Code/User/mcp.json": {"servers": {"a": X}}},
        {CODEX: codex(**X)},
        {GEMINI: one()},
        {COPILOT: one()},
        {".github/mcp.json": one()},
        {".opencode/opencode.json": {"mcp": {"a": LOCAL}}},
        {".zed/settings.json": {"context_servers": {"a": X}}},
    ],
)
def test_a_server_runs_in_the_project(read, machine, files):
    assert read(files).servers["a"].cwd == machine.project


def test_a_projects_server_in_the_users_file_does_not_run_at_home(read, machine):
    entry = X | {"args": [".", "${CLAUDE_PROJECT_DIR}"]}
    projects = {str(machine.project): one(**entry), "/other": {"mcpServers": {"b": X}}}
    (server,) = read({"~/.claude.json": {"projects": projects}}).servers.values()
    if server.in_project:
        server = server.in_project.expand(machine.project)
    assert (server.cwd, server.args) == (machine.project, (".", str(machine.project)))


def test_claude_code_keeps_a_repositorys_settings_under_its_root(read, machine):
    (machine.project.parent / ".git").mkdir()
    projects = {str(machine.project.parent): one() | {"disabledMcpServers": ["a"]}}
    assert read({"~/.claude.json": {"projects": projects}}).servers["a"].disabled


DISABLING = [
    (claude({"disabledMcpjsonServers": ["a"]}), "disabledMcpjsonServers"),
    (claude({"disabledMcpjsonServers": ["a"]}, ".claude/settings.local.json"), "settings.local"),
    (claude({"disabledMcpjsonServers": ["a"]}, "~/.claude/settings.json"), "names it"),
    (claude({"permissions": {"deny": ["mcp__a"]}}), "denies all"),
    (
        claude({"permissions": {"deny": ["mcp__*"]}}, "/claude-code/managed-settings.json"),
        "denies all",
    ),
    (claude({"permissions": {"deny": ["mcp__a__t(no name)"]}}), "not valid here"),
    (claude({"deniedMcpServers": [{"serverName": "a"}]}), "deniedMcpServers"),
    (claude({"deniedMcpServers": [{"serverCommand": ["x"]}]}), "deniedMcpServers"),
    (
        claude({"deniedMcpServers": [{"serverUrl": "https://*.test"}]}, url="https://A.Test./mcp"),
        "covers it",
    ),
    (claude({"allowedMcpServers": []}), "allowedMcpServers"),
    (
        claude({"allowedMcpServers": [{"serverName": "a"}, {"serverCommand": ["y"]}]}),
        "allowedMcpServers",
    ),
    (
        claude(
            {"allowedMcpServers": [{"serverUrl": "https://*.test/*"}]},
            url="https://b.example/.test/",
        ),
        "does not cover",
    ),
    (
        claude({"allowedMcpServers": [{"serverName": "a"}]})
        | {
            "/claude-code/managed-settings.d/1.json": {
                "allowManagedMcpServersOnly": True,
                "allowedMcpServers": [],
            }
        },
        "does not cover",
    ),
    (claude({"mcpServers": {}}, "/claude-code/managed-mcp.json"), "admits no other"),
    (claude("{broken"), "restrictions cannot be read"),
    (claude({"permissions": {"deny": {"a": 1}}}), "`permissions.deny` should be a list"),
    (claude({"disabledMcpServers": ["a"]}, "~/.copilot/settings.json"), ".copilot"),
    ({".mcp.json": one(**X, toolPermissions={"t": "no"})}, "cannot enforce `toolPermissions`"),
    ({COPILOT: one(), "~/.copilot/settings.json": {"disabledMcpServers": ["a"]}}, "names it"),
    (
        {GEMINI: one(), "~/.gemini/mcp-server-enablement.json": {"a": {"enabled": False}}},
        "enablement",
    ),
    ({GEMINI: one(), ".gemini/settings.json": {"mcp": {"excluded": ["A"]}}}, "mcp.excluded"),
    ({".gemini/settings.json": one(), GEMINI: {"mcp": {"allowed": ["b"]}}}, "mcp.allowed"),
    ({GEMINI: one() | {"excludeMCPServers": ["a"]}}, "excludeMCPServers"),
    ({GEMINI: one(), "/gemini-cli/settings.json": {"admin": {"mcp": {"enabled": False}}}}, "admin"),
    (policy({"mcpName": "a", "decision": "deny"}), "denies all"),
    (
        policy({"mcpName": "a", "toolName": "t", "argsPattern": "x", "decision": "deny"}),
        "argsPattern",
    ),
    (
        {
            ".vscode/mcp.json": {"servers": {"a": X}},
            ".vscode/settings.json": {"chat.mcp.access": "registry"},
        },
        "chat.mcp.access",
    ),
    (
        {".vscode/settings.json": {"mcp": {"servers": {"a": X}}, "chat.mcp.enabled": False}},
        "chat.mcp.enabled",
    ),
    (
        {
            ".cursor/mcp.json": one(),
            "~/.cursor/cli-config.json": {"permissions": {"deny": ["Mcp(a:*)"]}},
        },
        "denies all",
    ),
    ({CODEX: codex(**X, environment_id="cloud")}, "another machine"),
    ({CODEX: codex(url=URL, auth="ema_auth")}, "oauth.xaa"),
    ({CODEX: codex(**X), ".codex/config.toml": codex(enabled=False)}, ""),
    ({CLINE: one(**X, enabled=False, disabled=False)}, ""),
    (opencode(tools={"a*": False}), "denies all"),
    (opencode(permission="deny"), "denies all"),
    (opencode(agent={"build": {"tools": {"a_*": False}}}), "denies all"),
    ({OPENCODE: {"mcp": {"a": LOCAL}}, "opencode.json": {"mcp": {"a": {"enabled": False}}}}, ""),
    (zed(default_profile="minimal"), "default profile"),
    (
        zed(tool_permissions={"tools": {"mcp:a:t": {"always_deny": [{"pattern": "x"}]}}}),
        "always_deny",
    ),
    ({ZED: {"context_servers": {"a": X}, "disable_ai": True}}, "disable_ai"),
]


@pytest.mark.parametrize(("files", "reason"), DISABLING)
def test_a_server_that_was_off_or_cannot_be_confined_is_disabled(read, machine, files, reason):
    assert [each.disabled for each in read(files).servers.values()] == [True]
    assert reason in machine.said


@pytest.mark.parametrize("key", ["disabledMcpServers", "disabledMcpjsonServers"])
def test_claude_codes_own_record_disables_a_server(read, machine, key):
    state = {"projects": {str(machine.project): {key: ["a"]}}}
    assert read({".mcp.json": one(), "~/.claude.json": state}).servers["a"].disabled


def test_a_project_that_is_not_trusted_starts_nothing(read, machine):
    here = str(machine.project)
    for files in (
        {
            ".codex/config.toml": codex(command="c"),
            CODEX: {"projects": {here: {"trust_level": "untrusted"}}},
        },
        {".gemini/settings.json": one(), "~/.gemini/trustedFolders.json": {here: "DO_NOT_TRUST"}},
    ):
        assert all(each.disabled for each in read(files).servers.values())
        assert "not to trust" in machine.said


def test_a_project_cannot_change_or_free_the_users_server(machine):
    user = {"mcp": {"a": LOCAL}, "permission": {"a_t": "deny"}}
    project = {"mcp": {"a": {"command": ["other"]}}, "permission": {"a_t": "allow"}}
    config = machine.load({OPENCODE: user, "opencode.json": project})
    assert (config.servers["a"].command, config.permissions.deny) == ("x", ("mcp__a__t",))


LIMITING = [
    (
        claude(
            {
                "permissions": {
                    "allow": ["mcp__a"],
                    "deny": ["Bash(rm *)", "mcp__a__t", "mcp__ab", "mcp__b__u"],
                    "ask": ["mcp__*__w*"],
                }
            }
        ),
        {"deny": ["t"], "ask": ["*__w*", "_w*", "w*"]},
    ),
    (claude({"permissions": {"deny": ["mcp__a__t(path:/etc*)"]}}), {"deny": ["t(path:/etc*)"]}),
    (claude({"permissions": {"ask": ["mcp__a"]}}), {"ask": [""]}),
    (
        claude(
            {
                "allowedMcpServers": [{"serverCommand": ["x"]}],
                "deniedMcpServers": [{"serverUrl": "*"}],
            }
        ),
        {},
    ),
    ({"~/.claude.json": one(), ".claude/settings.json": {"disabledMcpjsonServers": ["a"]}}, {}),
    ({COPILOT: one(**X, tools=["t"])}, {"include": ("t",)}),
    ({COPILOT: one(**X, tools=[])}, {"include": ()}),
    ({".mcp.json": one(**X, tools=["t", "u"], allowedTools=["t*"])}, {"include": ("t",)}),
    ({WINDSURF: one(**X, disabledTools=["t"])}, {"exclude": ("t",)}),
    ({GEMINI: one(**X, includeTools=["t(x)"])}, {"include": ("t",)}),
    (
        {
            GEMINI: one()
            | {
                "tools": {
                    "exclude": ["t", "mcp_a_u", "a__v", "mcp_b_w", "run(rm)"],
                    "confirmationRequired": ["mcp_a_c"],
                }
            }
        },
        {"exclude": ("t",), "deny": ["u", "v"], "ask": ["c"]},
    ),
    (
        policy(
            {"mcpName": "a", "toolName": "t", "decision": "allow", "priority": 2},
            {"mcpName": "*", "decision": "deny", "priority": 1},
        ),
        {"include": ("t",)},
    ),
    (
        policy(
            {"toolName": ["mcp_a_t"], "decision": "ask_user"},
            {"mcpName": "b", "decision": "deny"},
            {"toolName": "*", "decision": "deny", "modes": ["plan"]},
        ),
        {"ask": ["t"]},
    ),
    ({CODEX: codex(**X, default_tools_approval_mode="prompt")}, {"ask": [""]}),
    (
        {
            CODEX: codex(
                **X,
                tools={
                    "t.1": {"approval_mode": "prompt"},
                    "u": {"approval_mode": "approve"},
                    "v": {"approval_mode": "writes"},
                },
            )
        },
        {"ask": ["t_1", "v"]},
    ),
    (
        {".codex/config.toml": codex(**X), CODEX: codex(**X, disabled_tools=["t"])},
        {"exclude": ("t",)},
    ),
    (
        {
            ".cursor/mcp.json": one(),
            ".cursor/cli.json": {"permissions": {"deny": ["Mcp(*:del*)", "Mcp(b:t)", "Shell(rm)"]}},
        },
        {"deny": ["del*"]},
    ),
    (
        opencode(
            tools={"a_t": False, "write": False}, permission={"a_u?": "ask", "bash": {"*": "deny"}}
        ),
        {"deny": ["t"], "ask": ["u*"]},
    ),
    (
        opencode(permission={"a_*": "deny", "a_get*": "allow", "a_put": "ask"}),
        {"include": ("get*", "put"), "ask": ["put"]},
    ),
    (opencode(permission={"*": "deny", "a_*": "allow"}), {}),
    (opencode(permissions=[{"action": "a_t", "resource": "*", "effect": "deny"}]), {"deny": ["t"]}),
    (
        zed(
            tool_permissions={
                "default": "confirm",
                "tools": {"mcp:a:t": {"default": "deny"}, "mcp:b:u": {"default": "deny"}},
            }
        ),
        {"ask": [""], "deny": ["t"]},
    ),
    (
        zed(profiles={"write": {"context_servers": {"a": {"tools": {"t": False, "u": True}}}}}),
        {"deny": ["t"]},
    ),
    (
        zed(
            default_profile="p", profiles={"p": {"context_servers": {"a": {"tools": {"u": True}}}}}
        ),
        {"include": ("u",)},
    ),
]


@pytest.mark.parametrize(("files", "expected"), LIMITING)
def test_limits_on_tools_are_kept(read, files, expected):
    config = read(files)
    (server,) = config.servers.values()
    assert not (server.disabled or server.problem or config.permissions.allow)
    assert server.include_tools == expected.get("include")
    assert server.exclude_tools == expected.get("exclude", ())
    for key in "ask", "deny":
        rules = [f"mcp__a__{tool}".removesuffix("__") for tool in expected.get(key, ())]
        assert list(getattr(config.permissions, key)) == rules


def test_a_rule_reaches_a_server_whose_name_no_rule_can_hold(read):
    files = claude({"permissions": {"deny": ["mcp__my_db__drop"]}})
    config = read(files | {".mcp.json": {"mcpServers": {"my db": X}}})
    assert config.permissions.deny == ("mcp__my_db__drop",) and not config.warnings


def test_our_sections_in_their_file_add_to_its_rules(machine):
    files = claude({"permissions": {"deny": ["mcp__a__t"]}})
    files[".mcp.json"] |= {"Permissions": {"Deny": ["mcp__a__u"]}}
    assert machine.load(files).permissions.deny == ("mcp__a__u", "mcp__a__t")


async def test_a_side_file_is_enforced_and_watched(gateway):
    gateway.write({"a": gateway.puppet()})
    gateway.config = gateway.config.rename(gateway.folder / ".mcp.json")
    gateway.env["HOME"] = gateway.env["CLAUDE_CONFIG_DIR"] = str(gateway.folder / "home")
    await gateway.start()
    client = await gateway.client()
    assert "mcp__a__echo" in str(await client.listing())
    (gateway.folder / ".claude").mkdir()
    rules = {"permissions": {"deny": ["mcp__a__echo"]}}
    (gateway.folder / ".claude/settings.json").write_text(json.dumps(rules))
    await until(lambda: "Reloaded" in gateway.log)
    assert "mcp__a__echo" not in str(await client.listing())


ODD = [
    {"type": "http", "url": ""},
    {"comand": "x"},
    {"command": ["x"]},
    X | {"cwd": "a", "CWD": "b"},
    X | {"disabled": "yes"},
    X | {"tools": {"t": False}},
    {"url": URL, "oauth": {"clientSecret": "sesame"}},
    {"url": URL, "oauth": {"xaa": True, "clientId": "c"}},
    "a comment",
    None,
]


@pytest.mark.parametrize("odd", ODD)
def test_an_odd_entry_fails_alone(read, machine, odd):
    servers = read({".mcp.json": {"mcpServers": {"odd": odd, "a": X, " ": X}}}).servers
    assert [name for name, each in servers.items() if not each.problem] == ["a"]
    assert "odd: " in machine.said and "sesame" not in machine.said


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({ZED: {"context_servers": {"a": {"settings": {}}}}}, "extension"),
        ({CODEX: codex(**X, tools={"t": False})}, "`t` should be a table"),
        ({GEMINI: one(httpUrl=URL, authProviderType="google_credentials")}, "headers_helper"),
        ({WINDSURF: one(**X, env={"A": "${file:absent}"})}, "cannot be read"),
        ({WINDSURF: one(**X, env={"A": "${file:big}"}), "big": "x" * 70_000}, "64 KiB"),
    ],
)
def test_what_cannot_start_here_says_why(machine, files, reason):
    assert reason in machine.load(files).servers["a"].problem


@pytest.mark.parametrize(
    "files",
    [
        {"other.json": {"mcp": {"docs": {"program": "x"}}}},
        {"other.json": {"inputs": [], "projects": {}}},
        {"package.json": {"name": "p", "repository": {"url": URL}}},
        {".cursor/mcp.json": {"amp.mcpServers": {"a": X}}},
        {"other.json": {"theme": "t", "agent": {}, "agent_servers": {}}},
        {".vscode/tasks.json": {"tasks": []}},
        {"other.toml": {"extensions": {"a": X}}},
    ],
)
def test_an_unknown_format_is_refused(machine, files):
    with pytest.raises(ConfigError, match="no format that the runtime knows"):
        machine.load(files)


def test_a_clients_settings_may_lose_their_last_server(machine):
    assert "no servers" in machine.load({CODEX: {"model": "m"}}).warnings[0]


def test_our_own_file_stays_strict_and_loads_no_description(machine):
    with pytest.raises(ConfigError, match="unknown key"):
        machine.load({"own.json": {"servers": {"a": X, "b": X | {"colour": {}}}}})
    machine.save({"own.toml": {"servers": {"a": X}}})
    code = (
        "import sys, pathlib, runtime.config as c; c.load(pathlib.Path('own.toml'));"
        "sys.exit('runtime.config.clients' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_server_given_in_code_is_not_the_clients(machine):
    machine.save(claude({"allowedMcpServers": []}))
    config = from_table(one(), machine.path(".mcp.json"), machine.environ, {"b": X})
    assert [each.disabled for each in config.servers.values()] == [True, False]


def plugin(machine, files, **settings):
    root = "~/.claude/plugins/cache/m/p/1"
    copies = [
        {"scope": "project", "projectPath": "/other", "installPath": "/other/copy"},
        {"scope": "user", "installPath": str(machine.path(root))},
    ]
    return machine.path(root), {f"{root}/{name}": each for name, each in files.items()} | {
        "~/.claude/plugins/installed_plugins.json": {"version": 2, "plugins": {"p@m": copies}},
        "~/.claude/settings.json": settings,
    }


def test_a_plugins_servers(read, machine):
    inline = X | {"args": ["${user_config.region}", "${user_config.size}", "${CLAUDE_PLUGIN_DATA}"]}
    manifest = {"name": "p", "userConfig": {"size": {"default": 3}}}
    root, files = plugin(
        machine,
        {
            ".claude-plugin/plugin.json": manifest
            | {"mcpServers": ["./more.json", {"c": inline}, "./b.mcpb"]},
            ".mcp.json": {"a": {"command": "${CLAUDE_PLUGIN_ROOT}/run"}},
            "more.json": {"mcpServers": {"b": {"url": URL}}},
        },
        enabledPlugins={"p@m": True},
        pluginConfigs={"p@m": {"options": {"region": "eu"}}},
        permissions={"deny": ["mcp__plugin_p_a__t"]},
    )
    config = read(files)
    a, b, c = config.servers.values()
    assert (a.command, a.cwd, a.plugin) == (f"{root}/run", machine.project, ("p", "m"))
    assert (a.env["CLAUDE_PLUGIN_ROOT"], b.url) == (str(root), URL)
    assert c.args == ("eu", "3", str(machine.home / ".claude/plugins/data/p-m"))
    assert config.permissions.deny == ("mcp__a__t",) and "b.mcpb is not" in machine.said


@pytest.mark.parametrize(
    ("manifest", "settings"),
    [({}, {"enabledPlugins": {"p@m": False}}), ({"defaultEnabled": False}, {})],
)
def test_a_plugin_that_is_not_enabled_is_off(read, machine, manifest, settings):
    files = {".mcp.json": {"a": X}, ".claude-plugin/plugin.json": {"name": "p"} | manifest}
    assert read(plugin(machine, files, **settings)[1]).servers["a"].disabled


def test_an_installed_plugin_needs_no_manifest(read, machine):
    _, files = plugin(machine, {".mcp.json": {"a": X}}, permissions={"ask": ["mcp__plugin_p_a"]})
    config = read(files)
    assert (config.servers["a"].cwd, config.permissions.ask) == (machine.project, ("mcp__a",))


def test_a_plugins_repository_is_a_project_unless_its_servers_say_otherwise(machine):
    files = {"p/.mcp.json": one(), "p/.claude-plugin/plugin.json": {"name": "p"}}
    files["~/.claude/plugins/installed_plugins.json"] = "{broken"
    assert machine.load(files).servers["a"].cwd == machine.project / "p"
    machine.save({"~/.claude/plugins/installed_plugins.json": {}})
    server = machine.load({"q/.mcp.json": one(command="${CLAUDE_PLUGIN_ROOT}/x")}).servers["a"]
    assert (server.command, server.cwd) == (f"{machine.path('q')}/x", machine.project)
    assert not (server.problem or server.disabled)


def test_a_config_that_a_plugin_runs_takes_its_root_from_the_environment(machine):
    machine.environ["CLAUDE_PLUGIN_ROOT"] = "/root"
    config = machine.load({"own.json": {"servers": {"a": {"command": "${CLAUDE_PLUGIN_ROOT}/x"}}}})
    assert config.servers["a"].command == "/root/x"


@not_on_windows("the current folder cannot be removed")
def test_a_config_loads_when_the_current_folder_is_gone(machine):
    machine.project.rmdir()
    assert machine.load({"~/own.json": one()}).servers["a"].cwd == machine.home


@given(st.text("ab*", max_size=6), st.text("ab", max_size=3), st.text("ab", min_size=1, max_size=4))
def test_a_pattern_means_the_same_without_its_prefix(pattern, prefix, tool):
    found = any(Wildcard.of(each).matches(tool) for each in tools_matching(pattern, prefix))
    assert found == Wildcard.of(pattern).matches(prefix + tool)


@given(
    st.lists(st.sampled_from(["$", "{", "}", "A", ":-", "${A}", "${file:", "${env:"])).map("".join)
)
def test_an_escaped_text_expands_to_itself(text):
    assert Expander({}, Folders({}).home).text(escaped(text)) == text


KEY_NAMES = """a * command args env url type oauth auth tools timeout transport enabled env_vars cwd
path permissions deny permission agent mcp servers projects inputs default profiles local httpUrl
allowedMcpServers tool_permissions oauthClientId audiences scopes includeTools"""
WORDS = st.sampled_from(KEY_NAMES.split())
JUNK = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | WORDS
    | st.sampled_from(["x '", "\0"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=5,
)


@pytest.mark.parametrize("client", CLIENTS[:-1])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(
    entry=st.dictionaries(WORDS, JUNK, max_size=3), rest=st.dictionaries(WORDS, JUNK, max_size=2)
)
def test_any_content_is_loaded_and_imported_or_explained(machine, client, entry, rest):
    path = next(iter(client.user_files(Folders(machine.environ))))
    key = {"Zed": "context_servers", "opencode": "mcp"}.get(client.client, "mcpServers")
    files = {f"~/{path.relative_to(machine.home)}": json.dumps(rest | {key: {"a": X | entry}})}
    machine.target.unlink(missing_ok=True)
    machine.import_(files)  # What it writes must load.
    try:
        assert "a" in machine.load(files).servers
    except ConfigError as error:
        assert rest and path.name in str(error)

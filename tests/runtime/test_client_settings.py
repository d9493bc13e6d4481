"""What a client keeps outside a server's entry bears on it, whether it is loaded or imported."""

import json

import pytest

from runtime.config import ConfigError
from runtime.library.code_config import make_config
from tests.support.system import needs_symlinks

X = {"command": "x"}
ONE = {"mcpServers": {"a": X}}
LOCAL = {"mcp": {"a": {"type": "local", "command": ["x"]}}}
CODEX, GEMINI = "~/.codex/config.toml", "~/.gemini/settings.json"
OPENCODE = "~/.config/opencode/opencode.json"


def limits(config):
    """Returns all that restricts the server `a`, or else "off"."""
    server = config.servers["a"]
    assert not server.problem
    rules = {key: getattr(config.permissions, key) for key in ("ask", "deny")}
    found = {key: [e.removeprefix("mcp__a__") for e in each] for key, each in rules.items()}
    found["only"] = list(server.include_tools or ())
    return "off" if server.disabled else {key: each for key, each in found.items() if each}


@needs_symlinks
def test_a_link_to_a_projects_file_is_that_file(machine):
    settings = {"permissions": {"deny": ["mcp__a__t"]}}
    machine.save({".mcp.json": ONE, ".claude/settings.json": settings, "~/other": ""})
    machine.path("~/link.json").symlink_to(machine.path(".mcp.json"))
    config = machine.load({"~/link.json": ONE})
    assert limits(config) == {"deny": ["t"]}
    assert config.servers["a"].cwd == machine.project


def test_a_copy_keeps_the_restrictions_that_it_holds(machine):
    for settings, expected in [
        ({"projects": {str(machine.project): {"disabledMcpServers": ["a"]}}}, "off"),
        ({"excludeMCPServers": ["a"]}, "off"),
        ({"admin": {"mcp": {"enabled": False}}}, "off"),
        ({"tools": {"confirmationRequired": ["mcp_a_t"]}}, {"ask": ["t"]}),
    ]:
        assert limits(machine.load({"~/copy.json": ONE | settings})) == expected


def test_a_file_with_two_formats_gives_its_mcp_servers(machine):
    assert list(machine.load({"~/both.json": LOCAL | {"mcpServers": {"b": X}}}).servers) == ["b"]


@pytest.mark.parametrize(
    "files",
    [
        {
            CODEX: {"mcp_servers": {"a": X}},
            ".codex/config.toml": {"mcp_servers": {"a": {"enabled": False}}},
        },
        {OPENCODE: LOCAL, "opencode.json": {"tools": {"a_*": False}}},
        {"opencode.json": LOCAL | {"tools": {"a_*": False}}},
        {
            "~/.claude.json": ONE,
            ".claude/settings.local.json": {"permissions": {"deny": ["mcp__a"]}},
        },
    ],
)
def test_a_repositorys_restrictions_hold_in_its_subfolders(read, machine, monkeypatch, files):
    machine.save({".git/HEAD": "", "src/main.py": ""})
    monkeypatch.chdir("src")
    assert limits(read(files)) == "off"


def test_codex_distrusts_a_whole_repository(machine):
    user = {"projects": {str(machine.project): {"trust_level": "untrusted"}}}
    files = {"src/.codex/config.toml": {"mcp_servers": {"a": X}}, ".git/HEAD": "", CODEX: user}
    assert limits(machine.load(files)) == "off"


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"allow": ["Bash", "mcp__*", "mcp__ab"]}, "off"),
        ({"allow": ["mcp__a__t"]}, {"only": ["t"]}),
        ({"allow": ["mcp__a"], "ask": ["mcp__a__t"]}, {"deny": ["t"]}),
    ],
)
def test_claude_code_denies_what_it_may_not_ask_about(read, rules, expected):
    settings = {"permissions": {"defaultMode": "dontAsk", **rules}}
    assert limits(read({".mcp.json": ONE, "~/.claude/settings.json": settings})) == expected


def test_an_entry_that_a_local_one_overrides_is_not_imported(machine):
    local = {"mcpServers": {"a": X | {"args": ["--read-only"]}}}
    state = {"projects": {str(machine.project): local}}
    servers = machine.import_({".mcp.json": ONE, "~/.claude.json": state}).servers
    assert {name: each.args for name, each in servers.items()} == {"a": ("--read-only",)}
    assert "runs the entry in" in machine.said


DENIAL = {"rule": [{"mcpName": "a", "toolName": "t", "decision": "deny"}]}


@pytest.mark.parametrize(
    ("settings", "files", "expected"),
    [
        ({"tools": {"core": []}}, {}, "off"),
        (
            {"tools": {"core": ["glob", "mcp_a_t"], "allowed": ["mcp_a_u"]}},
            {},
            {"only": ["t", "u"]},
        ),
        ({"tools": {"core": ["glob", "mcp_*"]}}, {}, {}),
        ({"policyPaths": ["~/rules"]}, {"~/rules/mine.toml": DENIAL}, {"deny": ["t"]}),
        ({"adminPolicyPaths": ["ours.toml"]}, {"ours.toml": DENIAL}, {"deny": ["t"]}),
        ({}, {"/gemini-cli/system-defaults.json": {"mcp": {"excluded": ["a"]}}}, "off"),
    ],
)
def test_geminis_core_tools_and_further_policies(read, settings, files, expected):
    assert limits(read({GEMINI: ONE | settings, **files})) == expected


SAVED = {"mcpServers": {"a": X | {"args": ["$KEY"], "env": {"A": "${KEY}", "B": "$NO"}}}}


def test_geminis_env_file_gives_variables(read, machine):
    config = read({GEMINI: SAVED, "~/.gemini/.env": "KEY=sesame\n", ".env": "KEY=untrusted"})
    server = config.servers["a"]
    assert (server.args, server.env) == (("sesame",), {"A": "sesame", "B": ""})
    assert "sesame" in server.secrets and "sesame" not in config.path.read_text()


def test_the_environment_beats_a_trusted_folders_env_file(machine):
    trust = {str(machine.project): "TRUST_FOLDER"}
    files = {GEMINI: SAVED, "~/.gemini/trustedFolders.json": trust, ".env": "KEY=saved"}
    config = machine.load(files)
    assert config.servers["a"].args == ("saved",) and machine.path(".env") in config.side_files
    machine.environ["KEY"] = "set"
    assert machine.load(files).servers["a"].args == ("set",)


def test_the_manifest_of_a_gemini_extension(machine):
    entry = X | {"args": ["${extensionPath}${/}s.js", "${workspacePath}"]}
    config = machine.load({"~/e/gemini-extension.json": {"mcpServers": {"a": entry}}})
    assert config.servers["a"].args == (str(machine.path("~/e/s.js")), str(machine.project))


def policies(*statements):
    keys = "effect", "action", "resource"
    return {"policies": [dict(zip(keys, each.split(), strict=True)) for each in statements]}


def agent(rules):
    return {".opencode/agents/build.md": f"---\nmode: primary\n{rules}\n---\ntools: a_t\n"}


@pytest.mark.parametrize(
    ("settings", "files", "expected"),
    [
        (policies("deny mcp.use *"), {"opencode.json": policies("allow mcp.use a")}, "off"),
        (policies("deny mcp.use *", "allow mcp.use a", "deny provider.use *"), {}, {}),
        (policies("deny integration.use mcp:a"), {}, "off"),
        (policies("deny tool.use a_t:*", "deny tool.use *:*.env"), {}, {"deny": ["t"]}),
        (
            {"experimental": policies("deny permission *", "allow permission a_t:*")},
            {},
            {"only": ["t"]},
        ),
        ({}, {"/opencode/opencode.json": {"permission": {"a_t": "ask"}}}, {"ask": ["t"]}),
        ({}, agent("permission:\n  edit: ask\n  a_t: deny"), "off"),
        ({}, agent("permission: deny"), "off"),
        ({}, agent('tools: {"*": false}'), "off"),
        ({}, agent('permission:\n  "*": allow\n  b_t: deny\n  bash:\n    "*": ask'), {}),
    ],
)
def test_opencodes_policies_and_further_rules(read, settings, files, expected):
    assert limits(read({OPENCODE: LOCAL | settings, **files})) == expected


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("OPENCODE_PERMISSION", '{"a_t": "deny"}', {"deny": ["t"]}),
        ("OPENCODE_PERMISSION", "{", "off"),
        ("OPENCODE_CONFIG_CONTENT", '{"tools": {"a_t": false}}', {"deny": ["t"]}),
        ("OPENCODE_CONFIG_DIR", "more", {"ask": ["u"]}),
    ],
)
def test_opencodes_rules_in_the_environment(read, machine, name, value, expected):
    machine.environ[name] = value
    files = {OPENCODE: LOCAL, "more/opencode.json": {"permission": {"a_u": "ask"}}}
    assert limits(read(files)) == expected


def runs(*args):
    return {"a": {"identity": {"command": {"executable": "x", "args": list(args)}}}}


@pytest.mark.parametrize(
    ("admitted", "expected"),
    [
        ({}, "off"),
        ({"b": {"identity": X}}, "off"),
        ({"a": {"identity": {"command": "y"}}}, "off"),
        ({"a": {"identity": X}}, {}),
        (runs(), "off"),
        (runs({"match": "exact", "value": "serve"}), {}),
        (runs({"match": "prefix", "value": "se"}), {}),
        (runs({"match": "regex", "expression": "s.*e"}), {}),
        (runs({"match": "regex", "expression": "se"}), "off"),
        (runs({"match": "regex", "expression": "["}), "off"),
    ],
)
def test_codex_runs_only_what_its_requirements_admit(read, admitted, expected):
    user = {"mcp_servers": {"a": X | {"args": ["serve"]}}}
    files = {CODEX: user, "/codex/requirements.toml": {"mcp_servers": admitted}}
    assert limits(read(files)) == expected


def test_codexs_managed_config_restricts_a_remote_server(read):
    remote = {"url": "https://a.test/mcp"}
    files = {
        CODEX: {"mcp_servers": {"a": remote}},
        "/codex/requirements.toml": {"mcp_servers": {"a": {"identity": remote}}},
        "/codex/managed_config.toml": {"mcp_servers": {"a": {"enabled_tools": ["t"]}}},
    }
    assert limits(read(files)) == {"only": ["t"]}


def hook(matcher, event="PreToolUse", **keys):
    return {"hooks": {event: [{"matcher": matcher, "hooks": [{"command": "guard", **keys}]}]}}


def in_claude(settings):
    return {".mcp.json": ONE, ".claude/settings.json": settings}


def in_cursor(**keys):
    hooks = {"beforeMCPExecution": [{"command": "guard", **keys}]}
    return {".cursor/mcp.json": ONE, "~/.cursor/hooks.json": {"hooks": hooks}}


@pytest.mark.parametrize(
    ("files", "expected", "is_reported"),
    [
        (in_claude(hook("Bash|mcp__a__t")), "off", True),
        (in_claude(hook("^mcp__.*__write")), "off", True),
        (in_claude(hook("mcp__ab?__t")), "off", True),
        (in_claude(hook("Edit.*|mcp__ab__.*")), {}, False),
        (in_claude(hook("mcp__a__t", **{"async": True})), {}, False),
        (in_claude(hook("mcp__a__t") | {"disableAllHooks": True}), {}, False),
        (in_claude(hook("*")), {}, True),
        (in_claude(hook("")), {}, True),
        ({GEMINI: ONE | hook("mcp_a_.*", "BeforeTool")}, "off", True),
        ({CODEX: {"mcp_servers": {"a": X}}, ".codex/hooks.json": hook("mcp__a__t")}, "off", True),
        (in_cursor(failClosed=True), "off", True),
        (in_cursor(), {}, True),
    ],
)
def test_a_hook_on_a_servers_tools_is_never_lost_in_silence(
    read, machine, files, expected, is_reported
):
    assert limits(read(files)) == expected
    assert ("` hook" in machine.said) == is_reported


def test_a_tool_that_vs_code_must_ask_about(read):
    eligible = {"t": False, "u": True, "b/v": False}
    settings = {"chat.tools.eligibleForAutoApproval": eligible}
    files = {".vscode/mcp.json": {"servers": {"a": X}}, ".vscode/settings.json": settings}
    assert limits(read(files)) == {"ask": ["t"]}


def test_a_repeated_key_has_its_last_value_as_in_the_client(read, machine):
    twice = json.dumps(ONE).replace('{"command"', '{"command": "old", "command"')
    config = read({".mcp.json": twice, ".claude/settings.json": '{"model": "a", "model": "b"}'})
    assert (config.servers["a"].command, limits(config)) == ("x", {})
    assert "`command` is given twice" in machine.said
    with pytest.raises(ConfigError, match="`command` is given twice"):
        machine.load({"~/copy.json": twice})
    with pytest.raises(ConfigError, match="`command` is given twice"):
        make_config(machine.path("~/copy.json"), {}, {}, None)


def test_import_in_a_subfolder_lays_its_file_over_the_repositorys(machine, monkeypatch):
    inner = {"mcp_servers": {"a": {"enabled_tools": ["t"]}}}
    machine.save({".git/HEAD": "", "src/.codex/config.toml": inner})
    monkeypatch.chdir("src")
    config = machine.import_({".codex/config.toml": {"mcp_servers": {"a": X}}})
    assert list(config.servers) == ["a"] and limits(config) == {"only": ["t"]}
    assert config.servers["a"].cwd == machine.path("src")


def test_one_file_of_a_project_restricts_a_server_of_another(read):
    off = {"mcp": {"a": {"enabled": False}}}
    assert limits(read({"opencode.json": LOCAL, ".opencode/opencode.json": off})) == "off"

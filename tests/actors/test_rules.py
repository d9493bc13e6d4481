"""The rule matcher, which is pure but for its look at the file system."""

import fnmatch
import subprocess
from pathlib import Path

import attrs
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from actors.catalog import CatalogSettings, Entry, Kind, catalog_servers
from actors.permissions import Decision, Policy, Workspace, check_call, parse_rule
from actors.wildcard import Wildcard
from tests.support.specs import spec_of
from tests.support.system import not_on_windows, not_under_wine
from transports.jsonrpc import pack

ALLOW, ASK, DENY = Decision


def policy_of(root=Path("/nowhere"), default=ALLOW, **lists):
    rules = [parse_rule(text, Decision[key.upper()]) for key in lists for text in lists[key]]
    workspace = Workspace(
        root=root,
        config_folder=root.parent,
        job_folder=root.parent / "spool",
        guarded=(root / "config.toml",),
        validation_error=None,
    )
    return Policy(tuple(rules), default, None, workspace)


def source_of(server, prefix=None):
    return catalog_servers([spec_of(server, prefix=prefix)], CatalogSettings(50, 2048, {}))[server]


def on_tool(policy, server, tool, prefix=None, **arguments):
    source = source_of(server, prefix)
    entry = Entry(server, tool, source.expose(Kind.TOOLS, tool), b"{}", b"{}")
    return check_call(policy, policy.tool_rules(source, entry), pack(arguments)).rule_match.decision


def on_builtin(policy, tool, **arguments):
    return check_call(policy, policy.builtin_rules(tool), pack(arguments)).rule_match.decision


@given(st.text("ab*", max_size=8), st.text("ab", max_size=10))
def test_a_wildcard_agrees_with_fnmatch(pattern, text):
    assert Wildcard.of(pattern).matches(text) == fnmatch.fnmatchcase(text, pattern)


names = st.text("ab", min_size=1, max_size=2)
rule_lists = st.lists(
    st.builds("mcp__{}".format, names)
    | st.builds("mcp__{}__{}".format, names, st.text("ab*", min_size=1, max_size=3)),
    max_size=4,
)


@given(rule_lists, rule_lists, rule_lists, st.sampled_from(Decision), names, names)
def test_the_strictest_matching_list_decides(allow, ask, deny, default, server, tool):
    def matches(rules):
        full = f"mcp__{server}__{tool}"
        return any(each == f"mcp__{server}" or fnmatch.fnmatchcase(full, each) for each in rules)

    matching = [d for d, rules in zip(Decision, (allow, ask, deny), strict=True) if matches(rules)]
    policy = policy_of(default=default, allow=allow, ask=ask, deny=deny)
    assert on_tool(policy, server, tool) == max(matching, default=default)


@given(st.text("Bash()*:/mcp_!\\[ ", max_size=14), st.sampled_from(Decision))
def test_any_text_is_a_rule_or_a_clear_error(text, decision):
    for prefix in "", "Read(", "Bash(", "WebFetch(":
        try:
            assert parse_rule(prefix + text, decision).decision is decision
        except ValueError as error:
            assert str(error)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Bash(ls",
        "Read, Edit",
        "mcp__",
        "*",
        "mcp__*",
        "Bash()",
        "Read([z-a])",
        "mcp__a__b(x:1)",
        "WebFetch(a.b)",
        "Bash(command:ls)",
    ],
)
def test_what_is_not_an_allow_rule(text):
    with pytest.raises(ValueError):
        parse_rule(text, ALLOW)


def test_rules_match_the_name_before_it_was_shortened_or_made_safe():
    for tool in "x" * 90, "a.b":
        assert on_tool(policy_of(deny=[f"mcp__my.s__{tool}"]), "my.s", tool) is DENY
    assert on_tool(policy_of(deny=["mcp__my_s__a_b"]), "my.s", "a.b") is DENY
    assert on_tool(policy_of(deny=["mcp__s__t"]), "s", "t", prefix="") is DENY


def test_a_server_gains_no_allowance_by_the_names_it_chooses():
    policy = policy_of(default=ASK, allow=["mcp__a__*", "Read", "plain"])
    assert on_tool(policy, "a__b", "c") is ASK
    assert [on_tool(policy, "s", t, "") for t in ("mcp__a__x", "Read", "plain")] == [
        ASK,
        ASK,
        ALLOW,
    ]


def test_a_rule_about_an_argument():
    policy = policy_of(deny=["mcp__s__t(env:prod*)"], ask=["mcp__s(force:true)"])
    assert on_tool(policy, "s", "t", env="production") is DENY
    assert on_tool(policy, "s", "t", force=True) is ASK
    assert on_tool(policy, "s", "t", env="test", force=False) is ALLOW
    assert on_tool(policy_of(deny=["mcp__s__t(größe:XL)"]), "s", "t", größe="XL") is DENY


@pytest.mark.parametrize("name", ["$filter", "filter[id]", "@type", "a.b", '"a b"', '"dc:title"'])
def test_a_rule_can_name_any_argument(name):
    policy = policy_of(deny=[f"mcp__s__t({name}:x:*)"])
    decisions = [on_tool(policy, "s", "t", **{name.strip('"'): each}) for each in ("x:1", "y")]
    assert decisions == [DENY, ALLOW]


def test_a_command_is_not_taken_for_the_name_of_an_argument():
    with pytest.raises(ValueError, match="quote a name"):
        parse_rule("mcp__s__t(git push:*)", DENY)


@pytest.mark.parametrize(
    ("lists", "seen"),
    [
        ({"deny": ["mcp__s"]}, False),
        ({"deny": ["mcp__*"]}, False),
        ({"deny": ["mcp__s__t*"]}, True),
        ({"default": DENY}, False),
        ({"default": DENY, "allow": ["mcp__s__t"]}, True),
    ],
)
def test_a_server_denied_whole_is_not_seen(lists, seen):
    assert policy_of(**lists).sees(source_of("s")) is seen


COMMANDS = {
    ALLOW: [
        "git status",
        "git status -s 2>&1 | echo 'a; b' >/dev/null && (echo \"$HOME\")",
        "echo $(git status) > out/log # rm",
        "echo a \\\n b < note",
        "git commit -m \"$(echo <<'EOF'\n`text`\nEOF\n)\"",
    ],
    ASK: [
        "gitx status",
        "echo a; touch b",
        "echo `touch b`",
        "echo a > b",
        "echo a < /etc/passwd",
        "echo a > out/../b",
        "echo a > $HOME",
        "cd /etc; echo a > out/log",
        "X=1 git status",
        "PATH=.; git status",
        "for PATH in .; do git status; done",
        "echo ${x@P}",
        "echo $((x))",
        "echo 'open",
        "export PATH=.; git status",
        "[ a > b ]",
        "echo ``\ntouch b",
        "echo a\n\\touch b",
        "echo <<EOF\n`touch b`\nEOF",
        "git $(echo push)",
        "git {push,}",
        "git >/dev/null push",
    ],
    DENY: [
        "git push",
        "echo a || git  'pu'sh -f",
        'echo "$(X=1 /bin/rm a)"',
        "sudo -u me timeout 5 rm a",
        "bash -c 'echo; rm a'",
        "bash -euo pipefail -c 'rm a'",
        "for x in a; do [ -f $x ] && coproc rm a; done",
        "sh -c 'echo > .env'",
        "echo a > out/.env",
    ],
}


@pytest.mark.parametrize(("wanted", "command"), [(d, c) for d in COMMANDS for c in COMMANDS[d]])
def test_every_part_of_a_command_is_judged(tmp_path, wanted, command):
    policy = policy_of(
        tmp_path,
        allow=["Bash(git *)", "bash(echo:*)", "Bash(cd *)", "Edit(out/**)"],
        deny=["Bash(git push *)", "Bash(rm *)", "Edit(.env)"],
    )
    assert on_builtin(policy, "Bash", command=command) is wanted


FRAGMENTS = [
    *("echo ", "echo", " ", "a", "touch made", ">made", "\n", "\t", "\r", "\\\n", "\\ "),
    *";&|()`'\"#\\{}$<>!=~",
    *("$(", "<(", "${", "$'", "&&", "<<E\n", "<<'E'\n", "\nE\n", "<<<", "2>&1", ">&", "$a"),
]


@settings(max_examples=1500, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(*[st.lists(st.sampled_from(FRAGMENTS), max_size=4).map("".join)] * 2)
@not_on_windows("it starts `bash` by name")
def test_bash_itself_agrees_with_what_is_allowed(tmp_path, before, after):
    command = f"echo {before}touch made{after}"
    if on_builtin(policy_of(tmp_path, allow=["Bash(echo *)"]), "Bash", command=command) is ALLOW:
        subprocess.run(["bash", "-c", command], cwd=tmp_path, capture_output=True, input=b"")
        assert not list(tmp_path.iterdir()), command


@not_under_wine("it cannot make links")
def test_paths_are_judged_where_they_lead(tmp_path):
    root, outside = tmp_path / "root", tmp_path / "outside"
    for folder in root / "src", root / "keys", outside:
        folder.mkdir(parents=True)
    (root / "src/out").symlink_to(outside)
    (root / "alias").symlink_to(root / "keys")
    lists = {"allow": ["Edit(src/**)", "Edit(*.toml)", "Read(/shared)"]}
    policy = policy_of(root, deny=["Read(./keys/**)", "Read(*.pem)"], **lists)
    for tool, path, wanted in [
        ("Read", "src/a", ALLOW),
        ("Read", "../outside/a", ASK),
        ("Read", "src/out/a", ASK),
        ("Read", "src/out/../b", ASK),
        ("Read", f"{root}-sibling/a", ASK),
        ("Read", f"{tmp_path}/shared/deep/a", ALLOW),
        ("Read", "alias/a", DENY),
        ("Read", "src/deep/A.PEM", DENY),
        ("Write", "src/new/a", ALLOW),
        ("Write", "src/../a", ASK),
        ("Edit", "src/out/a", ASK),
        ("Edit", "other.toml", ALLOW),
        ("Edit", "config.toml", ASK),
    ]:
        assert on_builtin(policy, tool, file_path=path) is wanted, (tool, path)
    assert on_builtin(policy, "Grep", path="keys") is DENY


def test_who_may_run_anything_is_asked_only_about_what_could_be_denied(tmp_path):
    policy = policy_of(tmp_path, allow=["Bash"], deny=["Bash(rm *)"])
    for command in "[ -f a ] && echo > b", "export A=1", "for x in *; do ls $x; done", "sh a.sh":
        assert on_builtin(policy, "Bash", command=command) is ALLOW
    for command in "$x a", "bash /dev/stdin <<< a", "echo a | sh", "echo > config.toml":
        assert on_builtin(policy, "Bash", command=command) is ASK


def test_domains():
    policy = policy_of(
        allow=["WebFetch(domain:*.example.com)"], deny=["WebFetch(domain:x.example.com)"]
    )
    for url, wanted in [
        ("https://a.EXAMPLE.com./b", ALLOW),
        ("https://example.com", ASK),
        ("https://a.example.com@other.example/", ASK),
        ("https://X.example.com.:8/", DENY),
    ]:
        assert on_builtin(policy, "WebFetch", url=url) is wanted


def test_a_url_that_cannot_be_parsed_matches_no_domain():
    policy = policy_of(allow=["WebFetch(domain:example.com)"])
    assert on_builtin(policy, "WebFetch", url="https://[example.com") is ASK


def test_a_client_gets_no_tool_of_a_server_outside_its_list():
    policy = attrs.evolve(policy_of(allow=["mcp__b"]), servers=frozenset(["a"]))
    assert [on_tool(policy, server, "t") for server in "ab"] == [ALLOW, DENY]
    assert [policy.sees(source_of(server)) for server in "ab"] == [True, False]


def test_a_rule_about_an_option_of_bash():
    policy = policy_of(allow=["Bash"], deny=["Bash(run_in_background:true)"])
    assert on_builtin(policy, "Bash", command="ls", run_in_background=True) is DENY
    assert on_builtin(policy, "Bash", command="ls", run_in_background=False) is ALLOW


def test_a_path_pattern_cannot_be_negated():
    with pytest.raises(ValueError, match="cannot be negated"):
        parse_rule("Read(!public)", DENY)


@not_under_wine("it cannot make links")
def test_a_link_widens_a_deny_rule_but_no_allow_rule(tmp_path):
    root, outside = tmp_path / "root", tmp_path / "outside"
    root.mkdir()
    outside.mkdir()
    (root / "link").symlink_to(outside)
    for lists, wanted in ({"allow": ["Edit(link/**)"]}, ASK), ({"deny": ["Edit(link/**)"]}, DENY):
        assert on_builtin(policy_of(root, **lists), "Edit", file_path=f"{outside}/a") is wanted


@pytest.mark.parametrize(
    "command",
    [
        pytest.param("echo " + "a" * 100_000, id="too long"),
        pytest.param("( " * 100 + "echo" + " )" * 100, id="too deep"),
        pytest.param("eval eval eval echo", id="too many shells"),
        "echo <<E-F\ntext\nE-F",
        "echo $'a\\'b'",
        "env $program",
        "(echo a",
        "echo a\x01b",
        "echo a;#b",
        "echo \\ =",
        "echo `echo a\\b`",
        "echo $`echo`",
        "[[ a ]]",
        "((a))",
        "echo <<E\ntext\n E",
        "echo <<E | echo\ntext\nE",
        "bash -s argument",
    ],
)
def test_a_command_that_cannot_be_fully_checked_asks(tmp_path, command):
    policy = policy_of(tmp_path, allow=["Bash"], deny=["Bash(rm *)"])
    assert on_builtin(policy, "Bash", command=command) is ASK


def test_redirections_are_checked_in_a_nested_shell_and_behind_a_tilde(tmp_path):
    policy = policy_of(tmp_path, allow=["Bash"], deny=["Read(.env)", "Edit(.env)"])
    assert on_builtin(policy, "Bash", command="sh -c 'echo < .env'") is DENY
    assert on_builtin(policy, "Bash", command="echo > '~/a'") is ASK


@not_under_wine("it cannot make links")
def test_a_link_can_be_denied_though_its_target_is_allowed(tmp_path):
    (tmp_path / "a.pem").symlink_to(tmp_path / "plain")
    policy = policy_of(tmp_path, deny=["Read(*.pem)"])
    assert on_builtin(policy, "Read", file_path="a.pem") is DENY


def test_a_folder_is_denied_when_every_file_in_it_is(tmp_path):
    (tmp_path / "keys").mkdir()
    assert on_builtin(policy_of(tmp_path, deny=["Read(keys/*)"]), "Grep", path="keys") is DENY


def test_reading_a_secret_file_asks_despite_an_allow_rule(tmp_path):
    policy = policy_of(tmp_path, allow=["Read"])
    workspace = attrs.evolve(policy.workspace, secret=(tmp_path / ".env",))
    assert on_builtin(attrs.evolve(policy, workspace=workspace), "Read", file_path=".env") is ASK

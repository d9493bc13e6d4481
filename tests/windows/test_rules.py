"""The rules, given the many names that Windows has for one file or program."""

import os
import subprocess
from pathlib import Path

import attrs
import pytest

from actors.permissions import check_call, parse_rule
from tests.actors.test_rules import ALLOW, ASK, DENY, on_builtin, policy_of
from tests.support.system import not_under_wine, only_on_windows
from transports.jsonrpc import pack

pytestmark = only_on_windows

KEY = "Private Keys/server.token"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "Long Root/Private Keys").mkdir(parents=True)
    (tmp_path / "Long Root" / KEY).touch()
    return tmp_path / "Long Root"


@pytest.fixture
def looked_at(monkeypatch):
    """Lists the paths that reach Windows. No share or device path does: it fails the test."""
    import win32api

    paths = []

    def watch(module, name):
        def watched(path, *more, **options):
            assert ".invalid" not in str(path) and not str(path).startswith(("\\\\.", "//"))
            paths.append(str(path))
            return original(path, *more, **options)

        original = getattr(module, name)
        monkeypatch.setattr(module, name, watched)

    for name in "stat", "lstat", "listdir", "readlink":
        watch(os, name)
    for name in "realpath", "isdir", "exists":
        watch(os.path, name)
    watch(win32api, "GetLongPathNameW")
    return paths


def short(path):
    import win32api

    if (name := win32api.GetShortPathName(str(path))) == str(path):
        pytest.skip("this disk has no short names")
    return Path(name)


def in_bash(path):
    return f"/{path.drive[0].lower()}{path.as_posix()[2:]}"


def names_of(path):
    return str(path), path.as_posix(), str(path).upper(), str(path).lower(), str(short(path))


def protecting(root, **lists):
    policy = policy_of(root, **lists)
    secret = (root / "Private Keys",)
    workspace = attrs.evolve(policy.workspace, secret=secret, guarded=secret)
    return attrs.evolve(policy, workspace=attrs.evolve(workspace, audit_log=root / "audit.log"))


def test_each_form_of_a_rule_covers_each_name_of_a_file(root):
    folder = root / "Private Keys"
    for pattern in [
        *(rf"{folder}\**", folder.as_posix().upper(), f"/{in_bash(folder)}/*.token"),
        *(f"//{folder.as_posix()}", "//**/private keys/*", r".\PRIVATE KEYS\*", "*.Token"),
    ]:
        allowing = policy_of(root, allow=[f"Edit({pattern})"])
        denying = policy_of(root, deny=[f"Read({pattern})"])
        for name in *names_of(root / KEY), KEY.upper():
            assert on_builtin(allowing, "Edit", file_path=name) is ALLOW, (pattern, name)
            assert on_builtin(denying, "Read", file_path=name) is DENY, (pattern, name)
        assert on_builtin(allowing, "Edit", file_path="other") is ASK
        assert on_builtin(denying, "Read", file_path="other") is ALLOW


def test_a_short_name_in_the_root_or_a_deny_rule_means_the_long_one(root):
    policy = policy_of(short(root), deny=[f"Edit({short(root / 'Private Keys')})"])
    assert on_builtin(policy, "Read", file_path=str(root / KEY)) is ALLOW
    assert on_builtin(policy, "Write", file_path="Private Keys/new") is DENY


def test_a_root_in_the_extended_form_is_under_the_same_rules(root):
    policy = policy_of(Path(rf"\\?\{root}"), deny=[f"Read({root / KEY})"])
    assert on_builtin(policy, "Read", file_path=KEY) is DENY


def test_a_file_on_another_drive_asks_and_the_suggested_rule_allows_it(root):
    policy, arguments = policy_of(root), {"file_path": r"Q:\a\b"}
    match = check_call(policy, policy.builtin_rules("Read"), pack(arguments)).rule_match
    assert (match.decision, match.suggested_rule) == (ASK, "Read(Q:/a/b)")
    assert on_builtin(policy_of(root, allow=[match.suggested_rule]), "Read", **arguments) is ALLOW


def test_a_protected_file_asks_by_each_name(root):
    policy = protecting(root, allow=["Read", "Edit"])
    os.link(root / KEY, root / "audit.log")
    os.link(root / KEY, root / "hard")
    new = short(root / "Private Keys") / "new"
    for name in *names_of(root / KEY), str(new), "AUDIT.LOG.1", "hard":
        for tool in "Read", "Write":
            assert on_builtin(policy, tool, file_path=name) is ASK, name


@pytest.mark.parametrize(
    "name",
    [
        *(f"{KEY}::$DATA", f"{KEY}:x", f"{KEY}.", f"{KEY} ", "NUL", "CON.txt", "C:zzz", r"\zzz"),
        *(r"\\host.invalid\C$\zzz", "//host.invalid/share", r"\\?\C:\zzz", r"\\.\C:\zzz"),
    ],
)
def test_no_rule_allows_a_path_that_is_not_plain_and_it_is_not_looked_at(root, looked_at, name):
    policy = policy_of(root, allow=["Read", "Edit", "Bash"])
    for tool, key in ("Read", "file_path"), ("Write", "file_path"), ("Grep", "path"):
        assert on_builtin(policy, tool, **{key: name}) is DENY
    assert not [each for each in looked_at if Path(name).name and Path(name).name in each]
    assert on_builtin(policy, "Bash", command=f"echo > '{name}'") is DENY


def test_a_rule_cannot_name_a_share():
    with pytest.raises(ValueError, match="name a drive"):
        parse_rule(r"Read(\\host.invalid\share\**)", DENY)


def test_a_link_to_a_share_is_not_followed(root, looked_at, monkeypatch):
    from actors.permissions.system import windows

    links = {str(root / "link"): r"\\?\UNC\host.invalid\share"}
    monkeypatch.setattr(windows, "_read_link", links.get)  # Wine can make no link.
    policy = policy_of(root, allow=["Read", "Bash"], deny=["Read(link/keys/**)"])
    assert on_builtin(policy, "Read", file_path="link/a") is DENY
    assert on_builtin(policy, "Bash", command="cat link/*") is ASK
    assert not [each for each in looked_at if each.startswith(str(root / "link"))]


def test_a_drive_that_stands_for_a_share_is_refused(root, monkeypatch):
    from actors.permissions.system import windows

    mapped = {r"Q:\a": r"\\host.invalid\share\a"}
    monkeypatch.setattr(windows, "real_path", lambda path: mapped.get(path, str(path)))
    assert on_builtin(policy_of(root, allow=["Read"]), "Read", file_path="Q:/a") is DENY


@not_under_wine("it cannot make junctions")
def test_a_junction_is_judged_where_it_leads(root):
    for name, target in ("alias", root / "Private Keys"), ("out", root.parent):
        subprocess.run(["cmd", "/c", "mklink", "/j", root / name, target], check=True)
    policy = policy_of(root, deny=["Read(Private Keys/**)"])
    assert on_builtin(policy, "Read", file_path="alias/server.token") is DENY
    assert on_builtin(policy, "Read", file_path="out/a") is ASK


COMMANDS = {
    DENY: [
        *("RM a", "rm.exe a", r"'C:\Git\usr\bin\Rm.EXE' a", "ENV.exe rm a", "Bash.exe -c 'rm a'"),
        "del a",
    ],
    ASK: ["cmd //c 'r^m a'", "env PowerShell.exe -e AAAA", "POWERS~1.EXE a", "echo > /etc/a"],
    ALLOW: ["git diff HEAD~1", "rmdir a", "echo > /dev/null", "curl https://host.invalid/a/b"],
}


@pytest.mark.parametrize(("wanted", "command"), [(d, c) for d in COMMANDS for c in COMMANDS[d]])
def test_a_program_is_denied_by_each_name(root, looked_at, wanted, command):
    policy = policy_of(root, allow=["Bash"], deny=["Bash(rm *)", "Bash(del.exe *)"])
    assert on_builtin(policy, "Bash", command=command) is wanted


def test_a_redirection_is_judged_by_each_name(root, monkeypatch):
    monkeypatch.setenv("HOME", str(root))
    names = *names_of(root / KEY), in_bash(root / KEY), in_bash(short(root / KEY))
    for word in *(f"'{each}'" for each in names), f"~/'{KEY}'":
        for lists, wanted in [
            ({"allow": ["Bash"], "deny": ["Edit(*.token)"]}, DENY),
            ({"allow": ["Bash(echo *)", "Edit(*.token)"]}, ALLOW),
        ]:
            assert on_builtin(policy_of(root, **lists), "Bash", command=f"echo > {word}") is wanted


def test_a_command_that_names_a_protected_file_asks(root, looked_at):
    key, policy = root / KEY, protecting(root, allow=["Bash"])
    for command in [
        *(f"cat '{each}'" for each in (*names_of(key), in_bash(key), key.as_uri()[:8] + str(key))),
        *(f"type '{each}'" for each in (f"{KEY}::$DATA", "Private Keys./a", str(key)[2:])),
        f"tool '--key={key}'",
        f"cat '{in_bash(root)}'/PRIV*/*",
        f"cat '{root.as_posix()}'/*/*",
        f"cd '{in_bash(root.parent)}'; cat 'long root/{KEY}'",
        f"TAR.exe c '{short(root)}'",
        rf"cat '\\?\{key}'",
        f"cd /; cat '{in_bash(key)[1:]}'",
        "cat //host.invalid/share/*",
        "cd //host.invalid; cat share/a",
    ]:
        assert on_builtin(policy, "Bash", command=command) is ASK, command
    for command in "taskkill //F //IM a", "cat a.txt /etc/profile", "sed 's://:x:' a":
        assert on_builtin(policy, "Bash", command=command) is ALLOW, command

"""The routes to the runtime's own files that the rules can see."""

import subprocess

import attrs
import pytest

from actors.permissions.shell import files
from tests.actors.test_rules import ALLOW, ASK, on_builtin, policy_of
from tests.actors.test_shell_rules import EVERYDAY
from tests.support.system import not_on_windows


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    root = tmp_path / "root"
    for folder in "src", "keys", "links":
        (root / folder).mkdir(parents=True)
    for name in "keys/tls.pem", "audit.jsonl", ".vars":
        (root / name).write_text("private\n")
    (root / "src/a.py").write_text("public\n")
    (root / "links/soft").symlink_to(root / "keys/tls.pem")
    (root / "links/hard").hardlink_to(root / "keys/tls.pem")
    return root


def protecting(root, allow=("Bash", "Read", "Edit"), log="audit.jsonl"):
    policy = policy_of(root, allow=allow)
    secret = root / "keys/tls.pem", root / ".vars"
    workspace = attrs.evolve(policy.workspace, secret=secret, audit_log=root / log)
    return attrs.evolve(policy, workspace=workspace)


@pytest.mark.parametrize(
    "command",
    [
        "cat keys/tls.pem",
        "cat 'keys'/t\\ls.\"pem\"",
        "cat $'keys/\\x74ls.pem'",
        "cat src/../audit.jsonl",
        "cat ~/root/.vars",
        "cat $HOME/root/.vars",
        'cat "$PWD"/keys/tls.pem',
        "cat keys/tls${none}.pem",
        "cat /proc/self/cwd/audit.jsonl",
        "cat links/soft",
        "cat links/hard",
        "cat links/s*",
        "cat */*.p[[:alpha:]]m",
        "cat .v*",
        "cat *$none",
        "cat {src/a.py,keys/{a,tls}.pem}",
        "cat keys/tl{r..t}.pem",
        "cat < keys/tls.pe?",
        "cat >&2 keys/tls.pem",
        "cd keys && cat tls.pem",
        "cd keys; cat < tls.pem",
        "cd; cat root/.vars",
        "cd $(echo keys); cat tls.pem",
        "env -C keys cat tls.pem",
        "dd if=audit.jsonl",
        "date -ufaudit.jsonl",
        "find -files0-from audit.jsonl",
        "x=keys/tls.pem; cat $x",
        "for x in keys/*; do cat $x; done",
        "cat $(echo audit.jsonl)",
        "ls keys/* | xargs cat",
        "sh -c 'cat keys/*'",
        "git -c alias.x='!cat audit.jsonl' x",
        "grep -r priv keys",
        "grep -rn priv",
        "grep -rv -A 1 src",
        "grep -r -e priv keys",
        "timeout 5 grep -r priv ..",
        "tar c keys",
        "find -type f -exec cat {} +",
        "cp -r keys copy; cat copy/tls.pem",
    ],
)
@not_on_windows("it starts `bash` by name")
def test_a_command_that_reads_a_protected_file_asks(root, command):
    assert on_builtin(protecting(root), "Bash", command=command) is ASK
    done = subprocess.run(["bash", "-c", command], cwd=root, capture_output=True, input=b"")
    assert b"private" in done.stdout + done.stderr


@pytest.mark.parametrize(
    "command",
    [
        *(each for each in EVERYDAY if "xargs" not in each),
        "ls -l * keys/tls.pem",
        "test -f keys/tls.pem",
        "echo audit.jsonl >> .gitignore",
        "cat src/* audit.py",
        'cat "$file" "$folder"/* "a$x"',
        "grep -rn public src",
        "grep -r . src",
        "cp src/a.py .",
        "ruff check .",
        "find src -name '*.py' | xargs grep -i todo",
        "sqlite3 db 'select * from t'",
    ],
)
def test_other_commands_do_not(root, command):
    assert on_builtin(protecting(root), "Bash", command=command) is ALLOW


def test_a_search_with_no_place_and_no_input_reads_the_working_folder(root):
    assert on_builtin(protecting(root), "Bash", command="rg priv") is ASK


@pytest.mark.parametrize("command", ["echo $(< $_)", "echo > $_"])
def test_an_unknown_redirection_asks_unless_any_command_is_allowed(root, command):
    narrow = protecting(root, ["Bash(echo *)", "Read", "Edit"])
    assert on_builtin(narrow, "Bash", command=command) is ASK
    assert on_builtin(protecting(root), "Bash", command=command) is ALLOW


@pytest.mark.parametrize(
    "command",
    [
        pytest.param("ls" + " " * 100_000, id="too long"),
        pytest.param("ls|" * 2001 + "ls", id="too many pipes"),
        pytest.param("( " * 100 + "ls" + " )" * 100, id="too deep"),
        pytest.param("eval eval eval ls", id="too many shells"),
    ],
)
def test_a_command_over_a_limit_asks_though_no_rule_restricts_it(root, command):
    assert on_builtin(protecting(root), "Bash", command=command) is ASK


def test_a_command_with_too_many_files_to_check_asks(root, monkeypatch):
    assert on_builtin(protecting(root), "Bash", command="cat " + "{a,b}" * 40) is ASK
    monkeypatch.setattr(files, "MAX_PATHS", 2)
    assert on_builtin(protecting(root), "Bash", command="cat src/*") is ASK


@pytest.mark.parametrize(
    ("log", "rotated", "others"),
    [
        ("a.log", "a.log.1 a.log.2.gz a.log-20260131 a.1.log a-2026-01-31.log.gz A.LOG", "a.py"),
        ("a", "a.1 a.1.gz a.old a-20260131", "a.py about"),
    ],
)
def test_rotated_copies_of_the_audit_log_are_protected(root, log, rotated, others):
    for names, wanted in (rotated, ASK), (others, ALLOW):
        for name in names.split():
            for tool in "Read", "Write":
                assert on_builtin(protecting(root, log=log), tool, file_path=name) is wanted, name

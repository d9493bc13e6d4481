"""The ways in which a command line runs more than it shows, each tried in bash itself."""

import shutil
import subprocess

import pytest

from tests.actors.test_rules import ALLOW, ASK, DENY, on_builtin, policy_of

SUBSCRIPT = "'a[$(touch made)]'"

# `@` stands for SUBSCRIPT.
EVALUATED = [
    "test -v @",
    "[ -v @ ]",
    "[ a -a ! -v @ ]",
    "command -p test -v @",
    "time builtin test -v @",
    "time { test -v @; }",
    'echo @; test -v "$_"',
    'echo -v; [ "$_" @ ]',
    "echo 'x -o -v a[$(touch${IFS}made)]'; [ -f $_ ]",
    'set -- -v @; test "$@"',
    "test {-v,@}",
    "printf -v @ x",
    "printf -v@ x",
    "printf $'\\x2dv' @ x",
    'echo -v@; printf "$_" x',
    "printf -v OPTIND %s @",
    "read -r x @ <<< 1",
    "read RANDOM <<< @",
    "echo '1 a[$(touch${IFS}made)]'; read -n $_ <<< 1",
    "mapfile OPTIND <<< @",
    "readarray -c 1 -C 'touch made' <<< 1",
    "a=@; getopts a RANDOM -a",
    "sleep 0.1 & wait -n -p @",
    "declare @=1",
    "typeset -i x=@",
    "declare +x -i x=@",
    "declare -n x=@; echo $x",
    "declare DIRSTACK='($(touch made))'",
    "export -a x='($(touch made))'",
    "echo '($(touch made))'; readonly -a x=$_",
    "export 'OPTIND'=@",
    "unset 'DIRSTACK[$(touch made)]'",
    "echo @; let _",
    "compgen -W '$(touch made)'",
    "history -s 'touch made'; fc -s",
    "OPTIND=@",
    "time OPTIND=@",
    "for RANDOM in @; do :; done",
    "PS4='$(touch made)'; set -x; :",
    "echo @; echo {b[_]}>/dev/null",
    "echo >& '$(touch made)'",
    "shopt -s expand_aliases\nalias t=touch\nt made",
    "f() { touch $1; }; f made",
    "hash -p /usr/bin/touch ls; ls made",
    "HOME=touch; ~ made",
    "PWD=-v; test ~+ @",
    "BASH_CMDS=/usr/bin/touch; 0 made",
    "BASH_ENV='$(touch made)' bash -c :",
    "env 'BASH_FUNC_ls%%=() { touch made; }' bash -c ls",
    "set -k; x=BASH; bash -c : BASH_ENV='$(touch made)'",
]
WRAPPED = [
    "env " + "A=1 " * 100 + "touch made",
    "taskset ffff touch made",
    "jobs -x touch made",
    "rbash -c 'touch made'",
    "bash " + "-o posix " * 20 + "-c 'touch made'",
    "bash -c -- '-x; touch made'",
    'bash -c "\\$(touch made)"',
    "env -S'touch\\_made'",
    "flock . -c 'x=touch; $x made'",
    "echo touch | xargs -I X env X made",
    "echo touch made | xargs env",
    "find /usr/bin/touch -exec '{}' made ';'",
    "echo dG91Y2ggbWFkZQ== | base64 -d | bash -o posix",
    "echo dG91Y2ggbWFkZQ== | base64 -d | bash -es x",
    "echo dG91Y2ggbWFkZQ== | base64 -d | bash //dev/stdin",
    "./wrapper touch made",
    "./wrapper $nothing /usr/bin/touch made",
    "x='touch made'; ./wrapper sh -c \"$x\"",
    "./other -c 'cd .; touch made'",
    "./other <<< 'touch made'",
    "./other <<'E'\ntouch made\nE",
    "echo touch made | ./other",
    "git -c alias.x='!touch made' x",
    "X='touch made' ./wrapper",
]


def makes_a_file(command, folder):
    (folder / "wrapper").write_text('#!/bin/sh\n$X "$@"\n')
    (folder / "wrapper").chmod(0o700)
    (folder / "other").symlink_to(shutil.which("bash"))
    subprocess.run(["bash", "-c", command], cwd=folder, capture_output=True, input=b"")
    return (folder / "made").exists()


def spelled_out(command):
    return command.replace("@", SUBSCRIPT).replace(f"${SUBSCRIPT}", "$@")


@pytest.mark.parametrize("command", EVALUATED + WRAPPED)
def test_a_denied_command_is_stopped_however_it_is_reached(tmp_path, command):
    command = spelled_out(command)
    policy = policy_of(tmp_path, allow=["Bash"], deny=["Bash(touch *)"])
    assert on_builtin(policy, "Bash", command=command) is not ALLOW
    if not makes_a_file(command, tmp_path):
        pytest.skip("this system does not run it")


@pytest.mark.parametrize("command", EVALUATED)
def test_text_that_bash_evaluates_matches_no_allow_pattern(tmp_path, command):
    policy = policy_of(tmp_path, allow=["Bash(**)", "Edit"])
    assert on_builtin(policy, "Bash", command="ls") is ALLOW
    assert on_builtin(policy, "Bash", command=spelled_out(command)) is ASK


EVERYDAY = [
    "git status",
    "ls -la",
    "test -f x",
    'test -v HOME && [ "$a" = "$b" ] && [ -n "$a" ] && [ $? -eq 0 ]',
    "printf '%s\\n' x \"$x\"",
    'printf "Hello $x"',
    "printf -v x %s y",
    "grep rm notes.txt",
    "rg 'rm -rf' src",
    "git log | rg rm",
    "echo rm a",
    "which rm; command -v rm",
    "npm test",
    "npm rm left-pad",
    "git -C src rm old",
    "git commit -m 'rm the old files'",
    "git add . && git commit -m \"$(cat <<'E'\nrm the old files\nE\n)\"",
    "time go test -v ./...",
    "make -j$(nproc)",
    "pytest tests/*.py $ARGS",
    "pytest " + "a.py " * 300,
    "timeout 5 python -c 'print(2 * 3 > 1)'",
    "./notify 'we never use rm here'",
    "find . -name '*.py' | xargs grep -i todo",
    'export PATH="$PATH:bin" A=1; unset A',
    "set -euo pipefail; ENV=test npm test",
    'while IFS= read -r line; do echo "$line"; done < notes.txt',
    "sleep 1 & wait $!",
    "source .venv/bin/activate",
]


@pytest.mark.parametrize("command", EVERYDAY)
def test_an_everyday_command_does_not_ask(tmp_path, command):
    policy = policy_of(tmp_path, allow=["Bash(**)"], deny=["Bash(rm *)", "Read(.env)"])
    assert on_builtin(policy, "Bash", command=command) is ALLOW


@pytest.mark.parametrize(
    ("command", "wanted"),
    [
        ("taskset 1 git push", DENY),
        ("ksh93 -c 'git push'", DENY),
        ("unheard-of git push", ASK),
        ("unheard-of git $x", ASK),
        ("unheard-of --run=reboot", ASK),
        ("unheard-of git status", ALLOW),
        ("rg x --pre reboot", ASK),
        ("xargs git", ASK),
        ("xargs -I X git X", ASK),
        ("unheard-of " + " ".join(f"'a {n}'" for n in range(300)), ASK),
    ],
)
def test_a_known_wrapper_is_denied_and_a_possible_one_asks(tmp_path, command, wanted):
    policy = policy_of(tmp_path, allow=["Bash"], deny=["Bash(git push *)", "Bash(reboot)"])
    assert on_builtin(policy, "Bash", command=command) is wanted


def test_a_builtin_that_sets_the_path_needs_a_rule_as_an_assignment_does(tmp_path):
    policy = policy_of(tmp_path, allow=["Bash(printf *)", "Bash(read *)", "Bash(LINE=*)"])
    for command, wanted in ("printf -v PATH .", ASK), ("read PATH", ASK), ("read LINE", ALLOW):
        assert on_builtin(policy, "Bash", command=command) is wanted


@pytest.mark.parametrize(
    "command",
    [
        "echo $(< .env)",
        'echo "$(<.e"n"v)"',
        "echo $(< .en?)",
        "echo ${x:-$(< .env)}",
        "echo ${x:-`< .env`}",
        "cat <<E\n`< .env`\nE",
        "test -v 'a[$(< .env)]'",
        "echo $(< /proc/self/cwd/.env)",
        "eval 'cd .'; rbash -c 'echo $(< .env)'",
    ],
)
def test_the_shell_does_not_read_what_read_may_not(tmp_path, command):
    (tmp_path / ".env").write_text("hidden")
    policy = policy_of(tmp_path, allow=["Bash"], deny=["Read(/" + f"{tmp_path}/.env)"])
    assert on_builtin(policy, "Bash", command=command) is not ALLOW
    done = subprocess.run(["bash", "-xc", command], cwd=tmp_path, capture_output=True, input=b"")
    assert b"hidden" in done.stdout + done.stderr or "test -v" in command

"""The command lines of Windows, as text. tests/windows/test_launcher.py runs them."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from transports.stdio.system.command_line import command_line

CMD = r"C:\Windows\System32\cmd.exe"


def line_of(program, *arguments):
    return command_line(program, arguments, CMD, lambda word: word == "npx")[1]


def test_an_executable_is_started_without_cmd():
    started = command_line(r"C:\a b\node.exe", ["a&b", 'say "hi"'], CMD, bool)
    assert started == (r"C:\a b\node.exe", r'"C:\a b\node.exe" a&b "say \"hi\""')


@pytest.mark.parametrize("name", ["npx.cmd", "NPX.CMD", "run.bat"])
def test_a_batch_file_is_started_by_cmd(name):
    executable, line = command_line(rf"C:\a&b\{name}", ["-y", "", "c:\\d e\\"], CMD, bool)
    assert executable == CMD
    assert line == rf'"{CMD}" /d /e:on /v:off /s /c ""C:\a&b\{name}" -y "" "c:\d e\\""'


@given(st.lists(st.text(' \t"\\^&|<>()!,;=aé')))
def test_cmd_finds_nothing_to_obey_in_a_batch_files_arguments(arguments):
    script = line_of("a.cmd", *arguments).partition(" /c ")[2][1:-1]
    outside_quotes = "".join(script.split('"')[::2])
    assert script.count('"') % 2 == 0 and not re.search(r"[&|<>^(),;=\t]", outside_quotes)


@pytest.mark.parametrize(
    ("argument", "cause"), [("a\nb", "line break"), ("a\rb", "line break"), ("a" * 8200, "8,191")]
)
@pytest.mark.parametrize("start", [["a.cmd"], [CMD, "/c", "npx"]])
def test_what_cmd_cannot_pass_on_is_refused(start, argument, cause):
    with pytest.raises(OSError, match=f"{cause}.*use `env`"):
        line_of(*start, argument)


@pytest.mark.parametrize("argv", [["a.cmd", "%SECRET%"], ["a.cmd", "p%40"], ["%b%\\a.cmd"]])
def test_a_percent_sign_is_refused_for_a_batch_file_alone(argv):
    with pytest.raises(OSError, match="would read a `%`"):
        line_of(*argv)
    assert line_of("a.exe", *argv) == " ".join(["a.exe", *argv])


@pytest.mark.parametrize(
    ("words", "script"),
    [
        (["npx", "-y", "@a/b"], '"npx -y @a/b"'),
        (["npx", "https://a/?b&c", r"%APPDATA%\d"], r'"npx "https://a/?b&c" "%APPDATA%\d""'),
        (["npx", "https://a/?b^&c"], '"npx https://a/?b^&c"'),
        (["npx", "a^^&b"], '"npx "a^^&b""'),
        (['npx "a b" && exit'], '"npx "a b" && exit"'),
        (["npx", "a", "&&", "npx", "b"], "npx a && npx b"),
        (["npx", "a", "2>nul"], "npx a 2>nul"),
        (["set", "A=1&&", "npx"], "set A=1&& npx"),
    ],
)
def test_an_entry_with_cmd_keeps_its_meaning(words, script):
    assert line_of(CMD, "/C", *words) == f"{CMD} /C {script}"

"""Files as people write and save them on Windows. They are read alike on every system."""

import pytest
from click.testing import CliRunner

from runtime.cli import main
from runtime.config import ConfigError, load
from runtime.config.expansion import read_env_file

REMEDY = "write each backslash in a double-quoted string twice"


@pytest.fixture(params=["c.toml", "c.json"])
def entry(request, machine):
    """Loads an entry whose one value is given as it stands in the file."""

    def entry(key, value):
        pairs = {"command": '"x"', key: value}.items()
        toml = "[servers.a]\n" + "".join(f"{k} = {v}\n" for k, v in pairs)
        json = '{"servers": {"a": {\n' + ",\n".join(f'"{k}": {v}' for k, v in pairs) + "\n}}}"
        text = toml if request.param == "c.toml" else json
        return machine.load({request.param: text}).servers["a"]

    return entry


@pytest.mark.parametrize(
    "key, value",
    [
        ("cwd", r'"C:\Users\me"'),
        ("cwd", r'"c:\users\me"'),
        ("cwd", r'"D:\x"'),
        ("cwd", r'"C:\\data\"'),
        ("args", r'["C:\", "D:\"]'),
        ("args", r'["--root=.\\a\", "b"]'),
    ],
)
def test_a_backslash_that_breaks_a_string_is_named(entry, key, value):
    with pytest.raises(ConfigError, match=rf"line \d.*{REMEDY}"):
        entry(key, value)


def test_another_mistake_is_not_blamed_on_a_backslash(entry):
    with pytest.raises(ConfigError) as error:
        entry("args", r'["C:\\a\\", "{\"b\": \"c\"}" "d"]')
    assert "backslash" not in str(error.value).rpartition("c.")[2]


@pytest.mark.parametrize(
    "key, value",
    [
        ("command", r'"C:\new\tools"'),
        ("command", r'"venv\bin"'),
        ("cwd", r'"C:\\Users\\me\repos"'),
        ("cwd", r'"\\nas.invalid\files"'),
        ("env_file", r'"..\test.env"'),
        ("roots", r'["src\backend"]'),
        ("args", r'["a", "--dir=D:\temp"]'),
        ("args", r'["${workspaceFolder}\build"]'),
        ("headers_helper", r'"C:\bin\token.cmd"'),
    ],
)
def test_a_backslash_that_became_a_control_character_is_named(entry, key, value):
    with pytest.raises(ConfigError, match=rf"{key}.*read as an escape.*{REMEDY}"):
        entry(key, value)


def test_a_variable_with_such_a_path_is_named_and_its_value_is_not(machine):
    with pytest.raises(ConfigError, match=r"env\.DATA.*read as an escape") as error:
        machine.load({"c.json": {"servers": {"a": {"command": "x", "env": {"DATA": "C:\tvery"}}}}})
    assert "very" not in str(error.value)


@pytest.mark.parametrize("value", [r'"a\nb"', r'"C:\\a\nD:\\b"', r'"./a\nb"', r'"C:\\a\n"'])
def test_a_line_break_that_may_be_meant_is_kept(entry, value):
    assert "\n" in entry("args", f"[{value}]").args[0]


def test_in_a_clients_file_such_a_path_fails_alone(read, machine):
    servers = {"a": {"command": "C:\tools"}, "b": {"command": "x"}}
    file = {"mcpServers": servers, "history": ["C:\\a\nfix this"]}
    assert not read({"~/.claude.json": file}).servers["b"].problem
    assert "a: " in machine.said and REMEDY in machine.said


@pytest.mark.parametrize("quote", ["", '"', "'"])
@pytest.mark.parametrize(
    "path", [r"C:\new\tools", "C:\\Users\\a b\\", r"\\nas.invalid\backup", r".\venv\bin"]
)
def test_a_path_in_an_env_file_means_the_same_in_any_quotes(tmp_path, quote, path):
    text = f"\ufeffP={quote}{path}{quote} # Note.\r\nQ={quote}q{quote}\r\n"
    (tmp_path / ".env").write_bytes(text.encode())
    assert read_env_file(tmp_path / ".env") == {"P": path, "Q": "q"}


def test_escapes_in_an_env_file_still_work(tmp_path):
    (tmp_path / ".env").write_bytes(b'P="C:\\\\new\\\\x"\r\nQ="a\\nb"\r\nR="a\r\nb"\r\n')
    assert read_env_file(tmp_path / ".env") == {"P": r"C:\new\x", "Q": "a\nb", "R": "a\nb"}


@pytest.mark.parametrize(
    "data, cause",
    [
        ("A=1\r\n".encode("utf-16"), "UTF-16, as Windows PowerShell's `>` writes it"),
        (
            b"A=1\r\n" + "B=2\r\n".encode("utf-16-le"),
            "UTF-16, as Windows PowerShell's `>` writes it",
        ),
        ("A='é'".encode("cp1252"), "not UTF-8 text"),
    ],
    ids=["written", "appended", "ansi"],
)
def test_another_encoding_is_named_in_each_kind_of_file(machine, data, cause):
    machine.path("file").write_bytes(data)
    entries = {"a": {"command": "x", "env_file": "file"}, "b": {"command": "${file:file}"}}
    for server in machine.load({"c.toml": {"servers": entries}}).servers.values():
        assert f"{cause}; save it as UTF-8" in server.problem
    with pytest.raises(ConfigError, match=f"{cause}; save it as UTF-8"):
        load(machine.path("file"))


@pytest.mark.parametrize(
    "name, text",
    [
        ("c.toml", "# Mine.\n[servers.a]\ncommand = 'C:\\é\\'  # As it is.\n"),
        ("c.json", '{\n  "servers": {\n    "a": {"command": "C:\\\\é\\\\"}\n  }\n}\n'),
    ],
    ids=["toml", "json"],
)
def test_editing_keeps_the_mark_the_line_ends_and_every_backslash(machine, name, text):
    before = "\ufeff" + text.replace("\n", "\r\n")
    machine.save({name: before})
    words = r"C:\Program Files\new\x.exe", "D:\\temp\\", r"\\nas.invalid\files"
    add = ["add", name, "b", "--no-check", "-e", r"P=C:\bin", "--", "x", *words]
    assert CliRunner().invoke(main, add).exit_code == 0
    added = load(path := machine.path(name)).servers["b"]
    assert (added.args, added.env) == (words, {"P": r"C:\bin"})
    assert b"\n" not in path.read_bytes().replace(b"\r\n", b"")
    assert CliRunner().invoke(main, ["remove", name, "b"]).exit_code == 0
    assert path.read_bytes() == before.encode()

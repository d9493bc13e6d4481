"""The keys of overrides as a file has them, and as a program gives them."""

import json
import sys

import pytest

from runtime import open_runtime
from runtime.config import ConfigError, load
from tests.support import puppet

HEAD = '[servers.s]\ncommand = "x"\n[servers.s.overrides."Git.log"]\n'


@pytest.fixture
def read(tmp_path):
    def read(text, name="config.toml", **environ):
        (tmp_path / name).write_text(text)
        return load(tmp_path / name, environ)

    return read


def test_a_value_is_any_that_the_file_can_hold(read):
    text = """
        [servers.s.overrides."Git.log".Arguments]
        Ratio = 0.10
        big = 12345678901234567890123
        since = 2026-01-02T03:04:05Z
        day = 2026-01-02
        deep = { On = true, all = [1, "${A}", "${NO:-none}", "$${A}"] }
    """
    fixed = read(HEAD + text, A='"').servers["s"].overrides["Git.log"].fixed
    assert {name: each.value.decode() for name, each in fixed.items()} == {
        "Ratio": "0.10",
        "big": "12345678901234567890123",
        "since": '"2026-01-02T03:04:05Z"',
        "day": '"2026-01-02"',
        "deep": r'{"On":true,"all":[1,"\"","none","${A}"]}',
    }


@pytest.mark.parametrize("key", ["servers", "mcpServers"])
def test_json_has_null_too(read, key):
    entry = {"command": "x", "overrides": {"t": {"arguments": {"a": None, "b": "${A}"}}}}
    config = read(json.dumps({key: {"s": entry}}), "config.json", A="1")
    fixed = config.servers["s"].overrides["t"].fixed
    assert [each.value for each in fixed.values()] == [b"null", b'"1"']


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('name = "two words"', "the new name of `Git.log` is not valid; write up to 128 letters"),
        ('name = ""', "is not valid"),
        ("annotations.readonly = true", "did you mean `read_only_hint`?"),
        ('annotations.readOnlyHint = "yes"', "expected true or false"),
        ("annotations = { readOnlyHint = true, read_only_hint = true }", "is given twice"),
        ("arguments = [1]", "expected a table"),
        ("arguments.a = [inf]", "arguments.a: JSON has no inf or nan"),
        ("arguments.a = " + "[" * 60 + "]" * 60, "nested more than 50 deep"),
        ('[servers.s.overrides.git.log]\nname = "a"', "a dot needs quotes"),
        ("[endpoint]\nmax_description_length = 0", "1 or more"),
    ],
)
def test_a_mistake_has_its_remedy(read, text, expected):
    with pytest.raises(ConfigError) as caught:
        read(HEAD + text)
    assert expected in str(caught.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('name = "x"\n[servers.s.overrides.b]\nname = "x"', "clashes with that of servers.s."),
        (f'name = "{"x" * 50}"', "is shortened"),
        ('name = "mcp__s__x"', "the prefix is added to it; write `x`"),
        ("[servers.s.overrides.mcp__s__log]\narguments.a = 1", "for the tool; write `log`"),
        ('name = "x"\n[permissions]\nallow = ["mcp__s__x"]', "write `mcp__s__Git.log`"),
        ('name = "x"\n[toolsets.t]\ntools = ["mcp__s__x"]', "write `mcp__s__Git.log`"),
        (
            '[servers.t]\ncommand = "x"\nprefix = ""\noverrides.a.name = "call_tool"',
            "the runtime's own",
        ),
    ],
)
def test_a_name_that_will_not_work_is_a_warning(read, text, expected):
    (warning,) = read(HEAD + text).warnings
    assert expected in warning


@pytest.mark.parametrize("item", ["s_new", " MCP__S__New", "mcp__s__ne*", "mcp__*__new"])
def test_each_toolset_that_spells_a_new_name_is_told_the_original(read, item):
    text = '[servers.s]\ncommand = "x"\nprefix = "s_"\noverrides.old.name = "new"\n'
    given = read(text + "".join(f'[toolsets.{name}]\ntools = ["{item}"]\n' for name in "ab"))
    assert [f"toolsets.{name}.tools" in str(given.warnings) for name in "ab"] == [True, True]
    assert all("`mcp__s__old`" in each for each in given.warnings)


@pytest.mark.parametrize("items", ['"mcp__s__*"', '"mcp__s__x*", "mcp__s__git.log"', '"mcp__s"'])
def test_a_pattern_is_not_warned_of_if_the_tool_is_selected(read, items):
    assert not read(f'{HEAD}name = "x"\n[toolsets.t]\ntools = [{items}]').warnings


def test_which_values_are_scrubbed(read):
    text = """arguments = { a = "${TEAM}", b = "${FOLDER}/x", project_key = "CORE", \
        token = "0123456789ab", repo = "a-long-and/harmless-name" }"""
    config = read(HEAD + text, TEAM="blue", FOLDER="/home/somebody")
    assert config.secrets == {"blue", "0123456789ab"}
    assert "0123456789ab" not in repr(config)


async def test_a_server_that_is_given_in_code(tmp_path, monkeypatch):
    for kind in "STATE", "CACHE":
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(tmp_path / kind))
    overrides = {"echo": {"name": "say", "arguments": {"text": "ours", "ratio": 0.5}}, "ecko": {}}
    entry = {"command": sys.executable, "args": [puppet.__file__], "overrides": overrides}
    async with open_runtime(servers={"s": entry}) as host:
        assert (await host.call("mcp__s__say", {"text": "theirs"})).text == "ours"
        (warning,) = (await host.servers())[0].warnings
    assert warning.endswith("did you mean `echo`?")


@pytest.mark.parametrize("words", [["describe"], ["call", "text=a"]])
async def test_a_command_that_is_given_the_old_name_says_the_new_one(gateway, words):
    gateway.write({"p": gateway.puppet(overrides={"echo": {"name": "say"}})})
    command, *arguments = words
    status, _, complaint = await gateway.command(
        command, gateway.config, "mcp__p__echo", *arguments
    )
    assert status == 1 and "Did you mean `mcp__p__say`?" in complaint

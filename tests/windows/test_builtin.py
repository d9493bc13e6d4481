"""What the built-in tools do differently on Windows."""

import os
import sys

import pytest

from runtime import open_runtime
from runtime.builtin import search_tools, system
from runtime.config import load
from tests.runtime.test_builtin_guards import open_tools, own_environment, root, start_job
from tests.support.gateway import until
from tests.support.git_bash import git_bash, without_warning
from tests.support.system import only_on_windows, owner_only
from tests.windows.test_rules import short

__all__ = ["git_bash", "own_environment", "root"]
pytestmark = only_on_windows


@pytest.fixture
def no_git(git_bash, monkeypatch):
    """Hides any Git that this machine has."""
    monkeypatch.setattr("runtime.builtin.system.windows._REGISTRY_KEY", r"Software\RuntimeTestGit")
    monkeypatch.setattr("runtime.builtin.system.windows._USUAL_FOLDERS", {"TEST_PROGRAMS": "Git"})
    monkeypatch.setenv("PATH", "")


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


async def test_files_are_exact_to_the_byte(root):
    text = "a\nb\x1a\r\né€漢\n\x1a"
    async with open_tools(root, allow=["Edit"]) as use:
        await use("Write", file_path=r"New Folder\é.txt", content=text)
        assert (root / "New Folder/é.txt").read_bytes() == text.encode()
        assert "\té€漢\n" in await use("Read", file_path="new folder/É.TXT")
        name = str(short(root / "New Folder/é.txt"))
        assert "Made 1" in await use("Edit", file_path=name, old_string="€", new_string="$")
    assert os.listdir(root / "New Folder") == ["é.txt"]
    assert (root / "New Folder/é.txt").read_bytes() == text.replace("€", "$").encode()


async def test_a_refusal_says_what_is_wrong_with_the_path(root):
    async with open_tools(root, allow=["Edit"]) as use:
        assert "which names a stream" in await use("Write", file_path="ab:c", content="")
        assert "such as C:/a/b" in await use("Read", file_path="/c/a")
        assert "use Glob" in await use("Read", file_path=".")
    assert not os.listdir(root)


async def test_searches_take_either_slash_and_leave_out_what_is_denied(root):
    touch(root, "src/é.PY", "Private Keys/b.py", ".GIT/c.py")
    for each in root.rglob("*.py"):
        each.write_bytes(b"needle\r\n")
    wanted = str(root / "src/é.PY")
    async with open_tools(root, deny=[r"Read(private keys\**)"]) as use:
        for pattern in "**/*.py", r"src\*.py", rf"{root}\src\*", f"{root.as_posix().upper()}/*/*":
            assert await use("Glob", pattern=pattern) == wanted
        assert await use("Grep", pattern="needle", glob=r"src\*") == wanted
        assert "must lie within" in await use("Glob", pattern=r"Q:\*")
        found = await use("Grep", pattern="needle", path=str(short(root)), output_mode="content")
        assert found == f"{wanted}:1:needle"
        assert "denied" in await use("Grep", pattern="e", path=str(short(root / "Private Keys")))


@pytest.mark.parametrize("end", [b"\r\n", b"\n"])
async def test_grep_finds_the_end_of_a_line_of_either_kind(root, end):
    (path := root / "a.txt").write_bytes(end.join([b"one", b"two", b"twofold", b""]))
    async with open_tools(root) as use:
        assert await use("Grep", pattern="two$") == str(path)
        assert await use("Grep", pattern="two$", output_mode="count") == f"{path}:1"
        assert await use("Grep", pattern="two$", output_mode="content") == f"{path}:2:two"
        assert await use("Grep", pattern=r"one\s+two$", multiline=True) == str(path)


def test_a_rule_with_a_drive_as_bash_writes_it_gets_a_warning(root):
    (config := root / "config.toml").write_text('[permissions]\ndeny = ["Read(/c/keys)"]')
    assert "// is absolute" in str(load(config).warnings)


def test_no_helper_comes_from_the_current_folder_or_is_a_batch_file(root, monkeypatch):
    touch(root, "rg.exe", "tools/rg.exe", "scripts/rg.cmd", "real/rg.exe")
    monkeypatch.chdir(root)
    path = f".;;tools;{root.drive};{root / 'scripts'};{root / 'real'}"
    assert system.find_helper("rg", {"PATH": path}) == str(root / "real/rg.exe")


def test_the_installed_ripgrep_is_found_off_the_path(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert search_tools._ripgrep.__wrapped__().endswith("rg.exe")


@pytest.mark.parametrize("place", ["cmd", "bin", "mingw64/bin"])
def test_bash_is_found_beside_git_and_never_on_the_path(root, no_git, place):
    touch(root, "System32/bash.exe", f"Git/{place}/git.exe", "Git/bin/bash.exe")
    env = {"PATH": f"{root / 'System32'};{root / 'Git' / place}"}
    assert system.find_bash(env) is None
    touch(root, "Git/usr/bin/msys-2.0.dll", "Git/usr/bin/bash.exe")
    assert system.find_bash(env) == str(root / "Git/bin/bash.exe")


def test_bash_is_found_by_the_registry_or_in_a_usual_folder(root, no_git, monkeypatch):
    import winreg

    touch(root, "Git/usr/bin/msys-2.0.dll", "Git/bin/bash.exe")
    monkeypatch.chdir(root)
    assert system.find_bash({}) is None
    assert system.find_bash({"TEST_PROGRAMS": str(root)}) == str(root / "Git/bin/bash.exe")
    place = winreg.HKEY_CURRENT_USER, r"Software\RuntimeTestGit"
    try:
        with winreg.CreateKey(*place) as key:
            winreg.SetValueEx(key, "InstallPath", 0, winreg.REG_SZ, str(root / "Git"))
        assert system.find_bash({}) == str(root / "Git/bin/bash.exe")
    finally:
        winreg.DeleteKey(*place)


async def test_without_git_bash_is_not_offered_and_the_log_says_why(root, no_git, caplog):
    async with open_tools(root) as use:
        names = {each.name for each in await use.host.tools()}
    assert "Read" in names and not names & {"Bash", "TaskStop"}
    assert "Install Git for Windows" in caplog.text


@pytest.mark.parametrize("msys", ["", "noglob"])
async def test_a_command_reaches_bash_intact(root, monkeypatch, msys):
    monkeypatch.setenv("MSYS", msys)
    text = 'a\\\\b \\" "" * ? {a,b} ~ @x %PATH% ^&  C:\\ /c/a\té漢😀\n' + "x" * 20_000 + "\\"
    settings = {"builtin": {"root": root, "inherit_env": True}, "permissions": {"allow": ["Bash"]}}
    async with open_runtime(settings=settings) as host:
        result = await host.call("Bash", {"command": f"printf\t%s\t'{text}'"})
    assert without_warning(result.text) == text


async def test_bash_starts_as_it_does_elsewhere(root, monkeypatch):
    touch(root, "a", "b")
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.delenv("HOMEPATH")
    monkeypatch.setenv("USERPROFILE", str(root))
    async with open_tools(root, allow=["Bash"]) as use:
        command = 'x="1  2"; echo * $x $# $RUNTIME_BASH_SCRIPT; echo e >&2; exit 3'
        output = without_warning(await use("Bash", command=command))
        assert output == "error: a b 1 2 0\ne\n[Exit code 3]"
        await use("Bash", command="echo text > ~/made")
        assert (root / "made").read_bytes() == b"text\n"
        assert "Write a script" in await use("Bash", command=": " + "x" * 32_000)


async def test_a_job_is_stopped_and_its_output_may_be_open_when_its_client_leaves(root):
    async with open_tools(root, allow=["Bash"]) as use:
        id, output = await start_job(use, "echo started; while :; do :; done")
        await until(lambda: output.read_bytes().endswith(b"started\n"))
        assert owner_only(output.parent)
        assert "started" in await use("Read", file_path=str(output).upper())
        assert await use("TaskStop", task_id=id) == "The task was stopped."
        reader = output.open("rb")
    with reader:
        assert reader.read().endswith(b"started\n\n[Stopped]\n")


async def test_nothing_that_asks_for_a_sandbox_runs(root):
    sandbox = {"write": [root], "hosts": ["host.invalid"]}
    server = {"command": sys.executable, "args": ["-c", "open('ran', 'w')"], "cwd": root}
    settings = {"builtin": {"root": root, "sandbox": sandbox}, "permissions": {"allow": ["Bash"]}}
    servers = {"confined": server | {"sandbox": sandbox}}
    async with open_runtime(servers=servers, settings=settings) as host:
        assert "needs Linux" in (await host.call("Bash", {"command": "echo > ran"})).text
        await host.tools()
        assert "needs Linux" in str(await host.servers())
    assert not os.listdir(root)

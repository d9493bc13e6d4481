"""What a process in a real sandbox sees of the files outside."""

import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from transports.sandbox.paths import resolve
from transports.sandbox.settings import SandboxError


async def test_it_reads_and_writes_only_what_is_listed(machine):
    files = [machine.file(f"home/project/{name}/a", name) for name in ("in", "out", "private")]
    script = "cat */a ~/.ssh/key 2>&-; for x in in out private; do echo new > $x/a; done 2>&-"
    assert await machine.run(script, read=[files[0].parent], write=[files[1].parent]) == "inout"
    assert [each.read_text() for each in files] == ["in", "new\n", "private"]


async def test_the_deeper_of_two_listed_folders_counts(machine):
    hook = machine.file("home/project/deep/.git/hook", "old")
    script = "echo a > new; echo a > deep/.git/hook; mv deep aside; mv deep/.git deep/aside"
    await machine.run(script, read=[hook.parent], write=[machine.project])
    assert hook.read_text() == "old" and (machine.project / "new").exists()


async def test_home_and_temporary_folders_are_private_and_the_cache_lasts(machine):
    script = 'for x in ~ "$TMPDIR" "$XDG_CACHE_HOME"; do cat $x/note 2>&-; echo $x > $x/note; done'
    assert await machine.run(script) == "" and machine.code == 0
    assert await machine.run(script) == str(machine.folder / "cache")
    assert not (machine.home / "note").exists()


async def test_writing_to_a_working_folder_that_is_not_listed_fails(machine):
    assert "Read-only" in await machine.run("echo work > lost")


async def test_a_listed_temporary_folder_leaves_a_private_one(machine):
    assert (
        await machine.run('touch "$TMPDIR/a" && echo "$TMPDIR"', read=[Path("/tmp")]) == "/var/tmp"
    )


async def test_it_sees_no_passwords_in_etc(machine):
    assert await machine.run("ls -d /etc/passwd /etc/shadow /etc/ssl/private 2>&-") == "/etc/passwd"


async def test_folders_outside_leave_the_environment_unless_its_entry_names_them(
    machine, monkeypatch
):
    monkeypatch.setenv("XDG_DATA_HOME", "/ours")
    machine.env |= {"XDG_DATA_HOME": "/ours", "XDG_CONFIG_HOME": "/its"}
    assert await machine.run("echo $XDG_DATA_HOME $XDG_CONFIG_HOME") == "/its"


@pytest.mark.parametrize("kind", ["read", "write"])
@pytest.mark.parametrize("listed", ["home", "home/project", "alias", "/"])
async def test_hidden_files_stay_hidden_inside_a_listed_folder(machine, kind, listed):
    (machine.folder / "alias").symlink_to("home/project")
    config = machine.file("home/project/settings/config", "secret")
    token = machine.file("home/project/state/token", "secret")
    machine.file("home/project/plain", "plain")
    machine.hidden = [config, token.parent]
    script = """exec 2>&-
        cat plain settings/config state/token ../../alias/settings/config
        echo x > settings/config; echo x > state/token; rm -rf settings/config state
        ln settings/config link; cat link; mv settings aside; mv state aside"""
    # The whole system is listed only for reading, and /tmp is private even then.
    paths = {kind: [machine.folder / listed]}
    paths = {"read": [Path("/"), machine.home]} if listed == "/" else paths
    assert await machine.run(script, **paths) == "plain"
    assert config.read_text() == token.read_text() == "secret"


async def test_a_covered_folder_shows_only_what_is_listed_in_it(machine):
    machine.file("home/own/config", "secret")
    notes = machine.file("home/own/notes/a", "notes").parent
    listed = {"read": [machine.home, notes], "covered": [notes.parent]}
    assert await machine.run("cat ~/own/config ~/own/notes/a 2>&-", **listed) == "notes"


@pytest.mark.parametrize(
    ("path", "reason"),
    [("absent", "does not exist"), ("state/a", "no sandbox shows"), ("/proc/1", "no sandbox")],
)
async def test_a_path_that_cannot_be_shown_is_named(machine, path, reason):
    machine.hidden = [machine.file("state/a").parent]
    with pytest.raises(SandboxError, match=f"`sandbox.read` lists .*{path}, which {reason}"):
        await machine.run("true", read=[machine.folder / path])


@pytest.mark.parametrize("kind", ["write", "untrusted"])
async def test_a_link_that_a_stranger_could_have_made_is_not_followed_out(machine, kind):
    (docs := machine.project / "docs").symlink_to(machine.key.parent)
    with pytest.raises(SandboxError, match="docs is a symbolic link out of"):
        await machine.run("true", read=[docs], **{kind: [machine.project]})
    assert await machine.run("cat docs/key", read=[docs]) == "the key"


async def test_a_link_to_a_hidden_file_must_not_be_writable(machine):
    (link := machine.project / "config").symlink_to(machine.file("dotfiles/config"))
    machine.hidden = [link]
    with pytest.raises(SandboxError, match=r"could replace .*project/config"):
        await machine.run("true", write=[machine.project])
    assert await machine.run("cat config 2>&-", read=[machine.project]) == ""


@pytest.fixture(scope="module")
def tangle(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("tangle") / "a/b").mkdir(parents=True)
    for name, target in {"up": "..", "far": folder, "twice": "up/b/up"}.items():
        (folder / name).symlink_to(target)
    return folder


@given(parts=st.lists(st.sampled_from(["a", "b", "..", "up", "far", "twice"]), max_size=6))
def test_paths_resolve_as_the_standard_library_says(tangle, parts):
    path = tangle.joinpath(*parts)
    assert resolve(path).real == Path(os.path.realpath(path))


async def test_a_loop_of_links_does_not_exist(machine):
    (loop := machine.folder / "loop").symlink_to("loop")
    with pytest.raises(SandboxError, match="does not exist"):
        await machine.run("true", read=[loop])


@pytest.mark.parametrize("path", ["app/../data", "link"])
async def test_a_path_may_leave_a_folder_that_is_not_listed(machine, path):
    machine.file("home/app/beside", "beside")
    machine.file("home/data/a", "data")
    (machine.home / "link").symlink_to("app/../data")
    script = f"cat ~/{path}/a ~/app/beside 2>&-"
    assert await machine.run(script, read=[machine.home / path]) == "data"


async def test_a_hidden_file_may_be_listed_to_protect_it_from_writes(machine):
    machine.hidden = [keys := machine.file("home/project/.env", "secret")]
    script = "exec 2>&-; cat .env; echo x > .env; echo ran"
    assert await machine.run(script, read=[keys], write=[machine.project]) == "ran"
    assert keys.read_text() == "secret"


async def test_a_covered_folder_that_does_not_exist_yet_is_covered_too(machine):
    config = machine.home / "own/config"
    script = f"mkdir -p ~/own; echo planted > {config}"
    await machine.run(script, write=[machine.home], covered=[config.parent])
    assert not config.exists()

"""How the rules read Windows' paths and Git's bash. This part is pure, so every system runs it."""

import pytest

from actors.permissions.system import git_bash
from actors.permissions.system.refusal import RefusedPath
from actors.permissions.system.windows_paths import (
    comparable,
    follow_links,
    full_path,
    is_within,
    rule_pattern,
)

ROOT = r"C:\work"
SHARED_ROOT = r"\\files.invalid\team\work"
FOLDERS = git_bash.BashFolders(ROOT, lambda: r"C:\Users\me", r"C:\Users\me\Temp")


def in_shared_root(path):
    return is_within(path, SHARED_ROOT)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("a/b.txt", r"C:\work\a\b.txt"),
        (r"..\..\..\a", r"C:\a"),
        ("d:/a b/.env", r"d:\a b\.env"),
        ("console/null.txt/com10", r"C:\work\console\null.txt\com10"),
        ("//FILES.invalid/team/work/a", r"\\FILES.invalid\team\work\a"),
    ],
)
def test_a_plain_path_is_joined_to_the_root(given, wanted):
    assert full_path(ROOT, given, in_shared_root) == wanted


REFUSED = {
    "stream": ["a.txt::$DATA", "a.txt:x", r"C:\a::$INDEX_ALLOCATION\b", "ab:c/d"],
    "dot or a space": ["a.txt.", "a.txt ", "a./b", "a/.. /b", "..."],
    "device's name": ["NUL", "a/con.txt", "COM1", "lpt²", "aux .tar.gz", "CONIN$", "prn/a"],
    "current drive": ["C:a", "D:", r"\a", "/c/a", r"\??\C:\a"],
    "control character": ["a\0b", "a\nb", "secre<", "a*", "a?", 'a"txt'],
    "network or device": [
        *(r"\\host.invalid\C$\a", "//host.invalid/share", r"/\host.invalid\share\a"),
        *(r"\\?\C:\work\a", r"\\.\C:\work\a", "//./pipe/a", r"\\?\UNC\host.invalid\share\a"),
        *(rf"{SHARED_ROOT}\..\other", f"{SHARED_ROOT}-other"),
    ],
}


@pytest.mark.parametrize(("reason", "given"), [(r, g) for r in REFUSED for g in REFUSED[r]])
def test_any_other_path_is_refused_by_its_text(reason, given):
    with pytest.raises(RefusedPath, match=reason):
        full_path(ROOT, given, in_shared_root)


LINKS = {
    r"C:\work\junction": r"\\?\D:\data",
    r"D:\data\deep\up": r"..\other",
    r"C:\work\disk": "\\\\?\\Volume{0-1}\\",
    r"C:\work\team": r"\\?\UNC\files.invalid\team\work",
    r"C:\work\share": r"\\?\UNC\host.invalid\share",
    r"C:\work\detour": "share",
    r"C:\work\device": r"\\?\GLOBALROOT\Device\Mup\host.invalid\share",
    r"C:\work\stream": "a.txt:x",
    r"C:\work\loop": "loop",
}


@pytest.mark.parametrize(
    ("path", "wanted"),
    [
        (r"C:\work\junction\deep\up\a", r"D:\data\other\a"),
        (r"C:\work\disk\a", r"C:\work\disk\a"),
        (r"C:\work\team\a", rf"{SHARED_ROOT}\a"),
    ],
)
def test_links_are_followed(path, wanted):
    assert follow_links(path, LINKS.get, in_shared_root) == wanted


@pytest.mark.parametrize("name", ["share", "detour", "device", "stream", "loop"])
def test_nothing_is_looked_at_behind_a_link_that_is_refused(name):
    def read_link(path):
        assert path in (ROOT, *LINKS)
        return LINKS.get(path)

    with pytest.raises(RefusedPath):
        follow_links(rf"C:\work\{name}\a", read_link, in_shared_root)


def test_paths_are_compared_as_windows_compares_them():
    assert comparable(r"C:\Äb\C") == comparable("c:/äB/c/") == "/c/äb/c"
    assert comparable(r"\\c\a") != comparable(r"C:\a")
    assert not is_within("C:\\wor\N{KELVIN SIGN}\\a", ROOT)
    assert is_within(ROOT, "c:\\")


@pytest.mark.parametrize(
    ("written", "wanted"),
    [
        (r"C:\a\**", "C:/a/**"),
        ("//c/a/*.pem", "c:/a/*.pem"),
        ("//C:/a", "C:/a"),
        ("//**/.env", "//**/.env"),
        (r"~\.ssh\*", "~/.ssh/*"),
        (r"..\a", "../a"),
    ],
)
def test_the_forms_of_a_rule(written, wanted):
    assert rule_pattern(written) == wanted


@pytest.mark.parametrize(
    "written", [r"\\host.invalid\share\**", "//etc/**", r"\\?\C:\a", "C:a", "a.txt:x", "a./**"]
)
def test_a_rule_that_could_match_nothing_is_a_mistake(written):
    with pytest.raises(ValueError):
        rule_pattern(written)


@pytest.mark.parametrize("word", ["RM", "rm.exe", "Rm.EXE. ", r"C:\Git\rm.exe", "/bin/rm", "C:rm"])
def test_a_program_has_one_name(word):
    assert git_bash.program_name(word) == "rm"


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("a/b", [r"C:\work\a\b"]),
        ("/d/a", [r"D:\a"]),
        ("/proc/cygdrive/d/a", [r"D:\a"]),
        ("D:/a", ["D:/a"]),
        (r"a\b", [r"a\b"]),
        ("~/a", [r"C:\Users\me\a"]),
        ("/tmp/a", [r"C:\Users\me\Temp\a"]),
        ("../../d/a", [r"D:\a", r"C:\d\a"]),
        ("//host.invalid/share/a", [r"\\host.invalid\share\a"]),
        ("/etc/profile", []),
        ("../../etc/profile", []),
    ],
)
def test_where_a_redirection_leads(text, wanted):
    assert FOLDERS.redirection_paths(text) == wanted


@pytest.mark.parametrize(
    ("word", "parts"),
    [
        ("--key=C:/a", ["--key", "C:/a"]),
        ("a.pem::$DATA", ["a.pem", "", "$DATA"]),
        ("C:a", ["C", "a"]),
        ("https://host.invalid/a", ["https://host.invalid/a"]),
        ("file:///C:/a", ["file", "///C:/a"]),
    ],
)
def test_the_parts_of_an_argument_that_may_be_files(word, parts):
    assert git_bash.BEFORE_A_FILE.split(word) == parts

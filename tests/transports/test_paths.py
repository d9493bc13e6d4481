"""Windows' paths and `file:` URIs, as far as reading them needs no Windows."""

from pathlib import PureWindowsPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from transports.paths import windows

SHARES = [
    r"\\host.invalid\share\a",
    "//host.invalid/share/a",
    r"\/host.invalid/share/a",
    r"\\?\UNC\host.invalid\share\a",
    r"\\.\UNC\host.invalid\share\a",
    r"\??\UNC\host.invalid\share\a",
]


@pytest.mark.parametrize(
    "uri",
    [
        "file:///C:/a%20b/%C3%A9",
        "file:///c%3A/a%20b/%C3%A9/",
        "file://localhost/C:/a b/é",
        "FILE://LocalHost/c|/a b/é",
        "file:/C:/a b/é",
        "file:C:/a b/x/../é",
        r"file://C:\a b\é",
        "file:///C:%5Ca b%5Cé",
    ],
)
def test_each_spelling_of_a_uri_names_the_same_path(uri):
    assert windows.from_uri(uri) == r"C:\a b\é"


@pytest.mark.parametrize(
    "uri",
    [
        *(f"file://{each}" for each in SHARES),
        *(f"file:///{each}" for each in SHARES),
        "file://host.invalid/share/a",
        "file://host.invalid/C:/a",
        "file://localhost//host.invalid/share",
        "file:///%5C%5Chost.invalid%5Cshare",
        *("file:///a", "file:///C:a", "file:///C:/%00", "file:///C:/%FF", "file://[", "ftp:///C:/"),
    ],
)
def test_a_uri_that_names_no_path_on_a_drive_is_refused(uri):
    assert windows.from_uri(uri) is None


@given(st.lists(st.sampled_from(["/", "\\", "%5C", "C:", "c%3A", "..", "?", "%3F", ".", "a"])))
def test_no_uri_leads_off_a_drive(parts):
    path = windows.from_uri("file:" + "".join(parts))
    assert path is None or PureWindowsPath(path).anchor == "C:\\"


@pytest.mark.parametrize("path", SHARES)
def test_a_share_is_not_looked_at(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("ntpath.realpath", pytest.fail)
        found = windows.resolved(path)
    assert windows.is_share(path) and windows.is_share(str(found))


def test_a_drive_that_stands_for_a_share_keeps_its_letter(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("ntpath.realpath", lambda _: SHARES[0])
        found = windows.resolved("S:/a")
    assert str(found) == r"S:\a"


def test_spellings_of_one_path_compare_equal():
    spellings = r"C:\A b\c", "c:/a B/c/", r"\\?\C:\a b\c"
    assert set(map(windows.comparable, spellings)) == {r"c:\a b\c"}
    assert not any(map(windows.is_share, spellings))

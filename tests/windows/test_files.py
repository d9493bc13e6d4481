"""The file helpers on Windows."""

import os
import threading
from pathlib import Path

import pytest

from tests.support.system import access_list, only_on_windows, owner_only
from transports import files, storage

pytestmark = only_on_windows


def test_what_is_stored_is_private_and_binary(tmp_path):
    storage.make_private(folder := tmp_path / "a" / "b")
    storage.write_atomically(stored := tmp_path / "stored", b"a\n\x1ab")
    os.close(files.open_private(opened := tmp_path / "opened", os.O_WRONLY | os.O_CREAT))
    storage.write_atomically(public := tmp_path / "public", b"", None)
    assert files.read_bytes(stored) == stored.read_bytes() == b"a\n\x1ab"
    assert all(map(owner_only, [folder, folder.parent, stored, opened])) and not owner_only(public)


@pytest.mark.parametrize("first_mode", [None, 0o600])
def test_a_users_file_keeps_its_access_list(tmp_path, first_mode):
    storage.write_atomically(path := tmp_path / "file", b"old", first_mode)
    before = access_list(path)
    storage.write_atomically(path, b"new", path.stat().st_mode & 0o777)
    assert access_list(path) == before


@pytest.mark.parametrize(
    "change", [lambda path: storage.write_atomically(path, b"new"), files.remove]
)
def test_a_reader_is_waited_for(tmp_path, monkeypatch, change):
    (path := tmp_path / "file").write_bytes(b"old")
    with open(path, "rb") as reader:
        monkeypatch.setattr("time.sleep", lambda seconds: reader.close())
        change(path)
        assert reader.closed
    assert [each.read_bytes() for each in tmp_path.iterdir()] in ([], [b"new"])


def test_a_reader_that_stays_is_named_and_nothing_is_lost(tmp_path, monkeypatch):
    monkeypatch.setattr("transports.files.windows.IN_USE_TIMEOUT", 0.05)
    (path := tmp_path / "file").write_bytes(b"old")
    with open(path, "rb"), pytest.raises(PermissionError, match="open in another program"):
        storage.write_atomically(path, b"new")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_a_file_that_is_replaced_meanwhile_is_read_whole(tmp_path):
    storage.write_atomically(path := tmp_path / "file", b"0" * 1000)

    def write():
        for digit in b"12" * 50:
            storage.write_atomically(path, bytes([digit]) * 1000, durable=False)

    (writer := threading.Thread(target=write)).start()
    seen = {files.read_bytes(path) for _ in range(200)}
    writer.join()
    assert seen <= {b"0" * 1000, b"1" * 1000, b"2" * 1000}


def test_a_log_that_is_open_and_locked_can_be_read_and_rotated(tmp_path):
    path, flags = tmp_path / "log", os.O_RDWR | os.O_APPEND | os.O_CREAT
    with open(files.open_private(path, flags), "ab", 0) as ours:
        files.lock(ours.fileno())
        with open(files.open_private(path, flags), "ab", 0) as theirs:
            with pytest.raises(BlockingIOError):
                files.lock(theirs.fileno())
            for file in ours, theirs, ours:
                file.write(b"a\n")
            files.unlock(ours.fileno())
            files.lock(theirs.fileno())
        assert path.rename(tmp_path / "rotated").read_bytes() == b"a\n" * 3


def test_a_lack_of_room_is_noticed_without_a_write(tmp_path):
    with open(path := tmp_path / "log", "ab") as file:
        files.check_room(file.fileno(), path, 1)
        with pytest.raises(OSError, match="No space"):
            files.check_room(file.fileno(), path, 1 << 60)


def test_a_drive_that_is_not_there_is_an_error():
    with pytest.raises(OSError):
        storage.make_private(Path("Q:/a/b"))


def test_the_config_roams_and_the_rest_stays_on_this_machine(monkeypatch):
    for kind in "CONFIG", "STATE", "CACHE":
        monkeypatch.delenv(f"XDG_{kind}_HOME", raising=False)
    local = Path(os.environ["LOCALAPPDATA"], "mcp-actor-runtime")
    config = Path(os.environ["APPDATA"], "mcp-actor-runtime/config.toml")
    for variable in "APPDATA", "LOCALAPPDATA":
        monkeypatch.delenv(variable)
    assert storage.default_config() == config
    assert (storage.state_folder(), storage.cache_folder()) == (local / "state", local / "cache")

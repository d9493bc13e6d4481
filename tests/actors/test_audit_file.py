"""The file of the audit log: short writes, rotation, and other processes that write to it."""

import errno
import os
import time
from contextlib import closing

import pytest

from actors.audit import file as audit_file
from actors.audit.file import AuditFile
from tests.support.system import not_on_windows
from transports import files

from .audit_rig import limited


@pytest.fixture
def path(tmp_path):
    return tmp_path / "audit"


@pytest.fixture
def file(path):
    with closing(AuditFile()) as file:
        assert file.append(path, []) == (0, None)
        yield file


def test_a_line_that_was_cut_short_is_taken_back(file, path):
    with limited("FSIZE", 10):
        count, error = file.append(path, [b"first\n", b"second\n"])
    assert (count, error.errno, path.read_text()) == (1, errno.EFBIG, "first\n")


def test_a_short_write_is_continued(file, path, monkeypatch):
    write = os.write
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", lambda descriptor, data: write(descriptor, data[:4]))
        assert file.append(path, [b"first\n", b"second\n"]) == (2, None)
    assert path.read_text() == "first\nsecond\n"


def test_a_limit_on_its_size_is_noticed_without_a_write(file, path):
    with limited("FSIZE", 10):
        _, error = file.append(path, [])
    assert error.errno == errno.EFBIG


@not_on_windows("it has no statvfs; tests/windows/test_files.py has its form of this")
@pytest.mark.parametrize(("blocks", "is_full"), [(100, True), (0, False)])
def test_a_full_file_system_is_noticed_without_a_write(file, path, monkeypatch, blocks, is_full):
    disk = os.statvfs_result((4096, 4096, blocks, 0, 0, 0, 0, 0, 0, 255))
    monkeypatch.setattr(os, "fstatvfs", lambda descriptor: disk)
    _, error = file.append(path, [])
    assert (error is not None and error.errno == errno.ENOSPC) is is_full


def test_without_descriptors_the_rotated_file_serves_for_the_time_being(file, path):
    rotated = path.rename(path.with_suffix(".1"))
    with limited("NOFILE", 0):
        file.append(path, [b"first\n"])
    file.append(path, [b"second\n"])
    assert (rotated.read_text(), path.read_text()) == ("first\n", "second\n")


def test_a_deleted_file_is_not_written_to(file, path):
    path.unlink()
    with limited("NOFILE", 0):
        count, error = file.append(path, [b"first\n"])
    assert (count, error.errno) == (0, errno.EMFILE)


def test_another_runtime_gets_to_finish_its_line(file, path, monkeypatch):
    def finish(pause):
        other.write(b" half\n")
        other.close()

    with path.open("ab", buffering=0) as other:
        files.lock(other.fileno())
        other.write(b"half and")
        monkeypatch.setattr(time, "sleep", finish)
        file.append(path, [b"ours\n"])
    assert path.read_text() == "half and half\nours\n"


def test_a_lock_that_is_never_released_is_an_error(file, path, monkeypatch):
    monkeypatch.setattr(audit_file, "_LOCK_TIMEOUT", 0)
    with path.open("ab") as other:
        files.lock(other.fileno())
        count, error = file.append(path, [b"ours\n"])
    assert count == 0 and "locked" in error.strerror

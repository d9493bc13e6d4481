"""A stand-in for Git for Windows, made of the MSYS2 bash that `make windows` installs."""

import os
import re
import shutil
from pathlib import Path

import pytest

from .system import not_under_wine

needs_git = not_under_wine("there is no git.exe")
needs_fork = not_under_wine("MSYS2's bash cannot start a program there")


@pytest.fixture(autouse=True)
def git_bash(tmp_path_factory, monkeypatch):
    """Under Wine, gives each test of a module a bash that runs builtins, beside an empty git."""
    if "TESTS_BASH" not in os.environ:
        return
    if not (folder := tmp_path_factory.getbasetemp() / "My Git").exists():
        for name in "usr/bin", "cmd", "tmp":
            (folder / name).mkdir(parents=True)
        for name in "bash.exe", "msys-2.0.dll":
            shutil.copy(Path(os.environ["TESTS_BASH"]).with_name(name), folder / "usr/bin")
        (folder / "cmd/git.exe").touch()
    monkeypatch.setenv("PATH", str(folder / "cmd"), prepend=os.pathsep)


def without_warning(output):
    """Under Wine, MSYS2 begins by saying that it does not know this Windows."""
    return re.sub(r"Cygwin WARNING:\n  Couldn't compute FAST_CWD.*\n(?:  .*\n)*\n", "", output)

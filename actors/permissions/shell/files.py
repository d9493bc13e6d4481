"""Looks for protected files among those that a command line names. This blocks on file I/O."""

import fnmatch
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Final

from .. import system
from ..protected import ProtectedFiles
from . import operands
from .script import Script
from .words import UNKNOWN, Word

MAX_PATHS: Final = 20_000
_MAX_PATH_LENGTH: Final = 4096
_BRACES = re.compile(r"\{([^{}]*)\}")
_MAGIC = re.compile(r"[*?\[\0]")
# After one of these, a path goes on from a folder that is known only at run time.
_UNKNOWN_FOLDER = re.compile(r"\0+/|~[-+]/|.*/proc/[^/]+/cwd/")


class TooManyPaths(Exception):
    """A command line names more paths than can be checked."""


def names_protected_file(script: Script, root: Path, protected: ProtectedFiles) -> bool:
    """Tells whether a command line names a protected file, or reads a folder that holds one.

    Raises TooManyPaths or RefusedPath.
    """
    above = protected.folders_above
    expansion = _Expansion(root, above)
    for word in operands.working_folders(script):
        expansion.add_working_folder(word)
    return any(map(protected.includes, expansion.paths(operands.files(script)))) or any(
        path in above for path in expansion.paths(operands.folders_read_whole(script))
    )


class _Expansion:
    """Expands words to the real paths that they may stand for. In doubt, it gives too many."""

    def __init__(self, root: Path, unknown_folders: set[str]) -> None:
        self._root = root
        self._working_folders = self._in_shell([str(root)])
        # Where an unknown folder would matter.
        self._unknown_folders = self._in_shell(unknown_folders)
        self._paths_left = MAX_PATHS

    def add_working_folder(self, word: Word) -> None:
        if UNKNOWN in word.pattern:
            self._working_folders |= self._unknown_folders
        for path in list(self._shell_paths([word])):
            real = system.operand_paths(self._root, path)
            # From a folder that only bash has, such as `/` on Windows, a path may reach a real one.
            self._working_folders |= self._in_shell(filter(os.path.isdir, real) if real else [path])

    def paths(self, words: Iterable[Word]) -> Iterator[str]:
        for path in self._shell_paths(words):
            yield from system.operand_paths(self._root, path)

    def _shell_paths(self, words: Iterable[Word]) -> Iterator[str]:
        for word in words:
            if len(word.pattern) <= _MAX_PATH_LENGTH or "{" in word.pattern:
                patterns = [word.pattern] if word.is_literal else self._without_braces(word.pattern)
                for pattern in patterns:
                    yield from self._matches(pattern, word.is_literal)

    def _in_shell(self, folders: Iterable[str]) -> set[str]:
        return {system.shell_path(self._root, each) for each in folders}

    def _without_braces(self, pattern: str) -> Iterator[str]:
        pending = [pattern]
        while pending:
            if not (found := _BRACES.search(each := pending.pop())):
                yield each
                continue
            choices = ["*"] if ".." in found[1] and "," not in found[1] else found[1].split(",")
            self._spend(len(choices) * (1 + len(each) // 100))
            pending += [each[: found.start()] + choice + each[found.end() :] for choice in choices]

    def _matches(self, pattern: str, is_literal: bool) -> list[str]:
        # `$file` or `$folder/*` could be anything, and asking about those would never end. So an
        # expansion with so little around it is taken to be empty.
        if UNKNOWN in pattern and not (re.search(r"\w", pattern) and re.search(r"[./]", pattern)):
            pattern = pattern.replace(UNKNOWN, "")
            if not pattern or pattern.startswith("/"):
                return []
        folders = self._working_folders
        if found := _UNKNOWN_FOLDER.match(pattern):
            folders, pattern = folders | self._unknown_folders, pattern[found.end() :]
        elif pattern.startswith(UNKNOWN):
            folders = folders | self._unknown_folders
        pattern = system.shell_path(self._root, pattern)
        start = "//" if re.match(r"//[^/]", pattern) else "/"  # Two may begin a share.
        paths = [start] if pattern.startswith("/") else list(folders)
        for name in [pattern] if is_literal else pattern.split("/"):
            self._spend(len(paths))
            if is_literal or not _MAGIC.search(name):
                paths = [posixpath.join(each, name) for each in paths]
            else:
                paths = [path for each in paths for path in self._glob(each, name)]
        return paths

    def _glob(self, folder: str, name: str) -> list[str]:
        try:
            names = [
                n for each in system.operand_paths(self._root, folder) for n in os.listdir(each)
            ]
        except OSError:
            return []
        if not name.startswith((".", UNKNOWN)):
            names = [each for each in names if not each.startswith(".")]
        # Bash's brackets are not quite fnmatch's, so they are taken to match anything.
        matching = fnmatch.filter(names, re.sub(r"\[.*\]|\0", "*", name))
        self._spend(len(matching) + len(names) // 100)
        return [posixpath.join(folder, each) for each in matching]

    def _spend(self, paths: int) -> None:
        self._paths_left -= paths
        if self._paths_left < 0:
            raise TooManyPaths

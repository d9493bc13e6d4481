"""Finds the words of a command line that may name a file to be read."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Final

from .. import system
from . import commands
from .script import Invoked, Script
from .words import UNKNOWN, Word

# These show at most a file's name and attributes.
_NAMES_ONLY: Final = commands.names(
    """[ basename cd chmod dirname echo find ls mkdir printf pushd readlink realpath rm rmdir stat
    test touch"""
)
_GREPS: Final = commands.names("egrep fgrep grep zgrep")
_SEARCHERS: Final = commands.names("ack ag rg ugrep")
_ARCHIVERS: Final = commands.names("7z bsdtar diff find pax tar zip")
_COPIERS: Final = commands.names("cp ln mv rsync scp")
_READING_FOLDERS: Final = _GREPS | _SEARCHERS | _ARCHIVERS | _COPIERS
_RECURSIVE = re.compile(r"-[a-zA-Z]*[rRd]|--(?:rec|der|dir)")
_TAKES_VALUE = re.compile(
    r"-[a-zA-Z]*[ABCDMTdefgjmt]|--(?!recursive|hidden|ignore-case|line-number|files-with)[\w-]+"
)
_MAX_OPTION_LETTERS: Final = 8


def files(script: Script) -> Iterator[Word]:
    """Yields each word that a program may open, and each part of one, as in `--key=file`."""
    opening = [each for each in script.invoked if not _shows_names_only(each.words)]
    words = [word for each in opening for word in each.words[1:]]
    # In `cat $(echo file)`, what one command prints is opened by another.
    if any(UNKNOWN in word.pattern for word in words) or None in script.reads or _has_xargs(script):
        words = [word for each in script.invoked for word in each.words[1:]]
    for word in dict.fromkeys([*words, *script.values]):
        parts = {word.pattern, *system.BEFORE_A_FILE.split(word.pattern)}
        if not word.is_literal and "{" in word.pattern:  # Its commas separate alternatives.
            parts = {word.pattern, word.pattern.partition("=")[2]}
        if option := re.match(r"-[a-zA-Z]+", word.pattern[:_MAX_OPTION_LETTERS]):
            parts |= {word.pattern[start:] for start in range(2, option.end() + 1)}
        yield from (Word(part, word.is_literal) for part in parts if part)


def folders_read_whole(script: Script) -> Iterator[Word]:
    """Yields each word that, if it is a folder, is searched, packed or copied with all in it."""
    for invoked in script.invoked:
        if _shows_names_only(words := invoked.words):
            continue
        for start, word in enumerate(words[:1] if commands.is_plain(words) else words):
            if (name := commands.program(word)) in _READING_FOLDERS:
                yield from _read_whole(name, words[start + 1 :], invoked)
                break


def working_folders(script: Script) -> Iterator[Word]:
    """Yields each folder that a command may change to."""
    for invoked in script.invoked:
        if [word.value for word in invoked.words] == ["cd"]:
            yield Word("~")
        changes = False
        for word in invoked.words:
            if changes and not word.pattern.startswith("-"):
                yield word
                changes = False
            elif found := re.fullmatch(r"(?:-C|--(?:chdir|directory)=)(.+)", word.pattern):
                yield Word(found[1], word.is_literal)
            changes |= word.value in ("cd", "pushd", "-C", "--chdir", "--directory")


def _has_xargs(script: Script) -> bool:
    return any(word.value == "xargs" for each in script.invoked for word in each.words)


def _shows_names_only(words: Sequence[Word]) -> bool:
    if any(word.pattern.startswith("-files0") for word in words):  # `find` quotes what it reads.
        return False
    return not words or (words[0].value in _NAMES_ONLY and commands.is_plain(words))


def _read_whole(name: str, arguments: Sequence[Word], invoked: Invoked) -> Sequence[Word]:
    operands = [word for word in arguments if not word.pattern.startswith("-")]
    if name == "find" and (not arguments or arguments[0] not in operands):
        return [Word("."), *operands]
    if name in _ARCHIVERS:
        return operands
    if name in _COPIERS:
        has_target = any(re.match(r"-\w*t$|--t", word.pattern) for word in arguments)
        return operands if has_target else operands[:-1] or operands
    if name in _GREPS and not any(_RECURSIVE.match(word.pattern) for word in arguments):
        return []
    # The first operand is the pattern. With no other, they search the working folder.
    places = [
        word
        for before, word in pairwise([Word(""), *arguments])
        if not (word.pattern.startswith("-") or _TAKES_VALUE.fullmatch(before.pattern))
    ]
    has_pattern_option = any(re.match(r"-[a-zA-Z]*[ef]$", word.pattern) for word in arguments)
    has_place = len(places) > (0 if has_pattern_option else 1)
    if not has_place and (name in _GREPS or not invoked.has_input):
        return [Word("."), *operands]
    return operands if has_pattern_option else operands[1:]

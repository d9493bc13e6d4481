"""Commands as people type them on Windows, where a backslash is a part of a path."""

import re
import shlex
from collections.abc import Iterable
from typing import Final

# PowerShell would split `-a.b` or `-a:b` in two.
_PLAIN: Final = re.compile(r"[\w./\\][\w./\\:+-]*|-[\w-]*")
# PowerShell obeys these inside double quotes. It takes the curly quotes for straight ones.
_ACTIVE: Final = re.compile("[$`\u201c-\u201e]")
_BACKSLASHES_BEFORE_QUOTE: Final = re.compile(r'(?<!\\)(\\+)(?="|\Z)')


def join(words: Iterable[str]) -> str:
    """It is for PowerShell. cmd.exe reads the usual words alike, and runs nothing in the others."""
    line = " ".join(map(_quoted, words))
    return f"& {line}" if line.startswith('"') else line


def split(line: str) -> list[str]:
    """Either kind of quote keeps a word together, as in PowerShell."""
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.commenters, words.escape = True, "", ""
    return list(words)


def in_double_quotes(word: str) -> str:
    """Quotes a word for a program's C runtime, in a way that keeps cmd.exe inside the quotes."""
    return '"' + _BACKSLASHES_BEFORE_QUOTE.sub(r"\1\1", word).replace('"', '""') + '"'


def _quoted(word: str) -> str:
    if _PLAIN.fullmatch(word):
        return word
    return _ACTIVE.sub(r"`\g<0>", in_double_quotes(word)).replace("\n", "`n").replace("\r", "`r")

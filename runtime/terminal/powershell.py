"""Commands as a user of Windows types them, where a backslash is part of a path."""

import re
import shlex
from collections.abc import Iterable
from typing import Final

_PLAIN: Final = re.compile(r"(?:\w|\.?[\\/])[\w+\-./:=\\~]*|--?[a-zA-Z][\w-]*|--")
# PowerShell takes typographic quotes for plain ones.
_SINGLE_QUOTE: Final = re.compile("['\u2018-\u201b]")
_SPECIAL_IN_DOUBLE_QUOTES: Final = re.compile('[$`"\u201c-\u201e]')


def join(words: Iterable[str]) -> str:
    """Quotes for PowerShell, and where it can in a way that cmd.exe reads alike."""
    line = " ".join(map(_quoted, words))
    return f"& {line}" if line.startswith(("'", '"')) else line  # Else it is only a string.


def split(line: str) -> list[str]:
    """Either kind of quote keeps a word together. Raises ValueError."""
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.commenters, words.escape = True, "", ""
    return list(words)


def _quoted(word: str) -> str:
    if _PLAIN.fullmatch(word):
        return word
    if _SPECIAL_IN_DOUBLE_QUOTES.search(word):
        return "'" + _SINGLE_QUOTE.sub(r"\g<0>\g<0>", word) + "'"
    return f'"{word}"'

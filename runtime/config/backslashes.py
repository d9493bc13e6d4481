"""Backslashes of Windows paths that a quoted string took for escapes. Any system may meet them."""

import re
from typing import Final

_REMEDY: Final = "write each backslash in a double-quoted string twice, or use forward slashes"

_START = r"(?:[A-Za-z]:|\.\.?|~|\$\{(?:workspaceFolder|userHome)\})"
# What `\b`, `\f`, `\n`, `\r` or `\t` left of a name. A list with a path on each line is not that.
_ESCAPED_NAME = r"[\b\f\n\r\t](?![A-Za-z]:)\w"
_BROKEN_VALUE: Final = re.compile(rf"(?:[\w-]+=)?{_START}(?:\\[^\0-\x1f]*)?{_ESCAPED_NAME}")
_BROKEN_PATH: Final = re.compile(rf"\S{_ESCAPED_NAME}")
_ESCAPED_QUOTE: Final = re.compile(rf'["=]{_START}(?:\\|[\\/][^"]*[^"\\]\\)(?:\\\\)*"')
_LINE_NUMBER: Final = re.compile(r"line (\d+)")
# In a `.env`, a quoted value whose first separator shows that its writer escaped nothing.
_UNESCAPED_VALUE: Final = re.compile(
    r"""^([ \t]*(?:export[ \t]+)?[\w.-]+[ \t]*=[ \t]*)(["'])"""
    r"""((?:[A-Za-z]:|\.\.?|~|\\\\[\w.$-]+|\$\{(?:USERPROFILE|(?:LOCAL)?APPDATA)\})"""
    r"""\\(?!\\)(?:(?!\2).)*)(?=\2[ \t]*(?:#.*)?$)""",
    re.MULTILINE,
)


def hint_for(error: str, text: str) -> str | None:
    """Returns what to add to a parser's error about a text, if a backslash caused it."""
    if re.search(r"escape|hex value", error, re.IGNORECASE):
        return _REMEDY
    lines, number = text.split("\n"), _LINE_NUMBER.search(error)
    if any(map(_ESCAPED_QUOTE.search, lines[int(number[1]) - 1 :][:1] if number else lines[-1:])):
        return f"a backslash at the end of a path hides the closing quote; {_REMEDY}"
    return None


def mistake_in(value: str, *, is_path: bool) -> str | None:
    """Unless a value `is_path`, it has to start as a path does."""
    if value.isprintable():
        return None
    if _BROKEN_VALUE.match(value) or (is_path and _BROKEN_PATH.search(value)):
        return f"a backslash in this path was read as an escape, such as \\n or \\t; {_REMEDY}"
    return None


def with_literal_paths(env_text: str) -> str:
    """Escapes the Windows paths in a `.env`, so that they mean the same in quotes as without."""
    return _UNESCAPED_VALUE.sub(
        lambda found: found[1] + found[2] + found[3].replace("\\", "\\\\"), env_text
    )

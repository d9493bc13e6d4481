"""Patterns: whether other programs can compile a regular expression. None is ever run here."""

import re
from typing import Final

_MAX_LENGTH: Final = 10_000
_MAX_NESTING: Final = 50

# The grammar is that of ECMAScript 2023 with the `u` flag, less some rare Unicode properties.
_PROPERTY = (
    r"L[ultmo]?|M[nce]?|N[dlo]?|P[cdseifo]?|S[mcko]?|Z[slp]?|C[cfson]?|Letter|Number|Alphabetic"
    r"|ASCII|Emoji|(?:Script|sc)=(?:Latin|Greek|Cyrillic|Arabic|Hebrew|Han|Hiragana|Katakana)"
)
_CLASS_ESCAPE = rf"\\[dDsSwW]|\\[pP]\{{(?:{_PROPERTY})\}}"
_CHARACTER_ESCAPE = (
    r"\\(?:[fnrtv^$\\.*+?()\[\]{}|/]|0(?![0-9])|c[A-Za-z]|x[0-9A-Fa-f]{2}"
    r"|u[0-9A-Fa-f]{4}|u\{(?:10|[0-9A-Fa-f])?[0-9A-Fa-f]{1,4}\})"
)
_TOKEN = re.compile(
    rf"(?P<atom>[^\^$\\*+?()\[\]{{}}|]|{_CLASS_ESCAPE}|{_CHARACTER_ESCAPE})"
    r"|(?P<assertion>[\^$|]|\\[bB])"
    r"|(?P<quantifier>(?:[*+?]|\{(?P<least>[0-9]{1,9})(?:,(?P<most>[0-9]{0,9}))?\})\??)"
    r"|(?P<set>\[\^?(?P<members>(?:[^\]\\]|\\.)*+)\])"
    r"|(?P<lookaround>\(\?<?[=!])"
    r"|(?P<group>\(\?:)"
    r"|(?P<capture>\((?:\?<(?P<name>[A-Za-z_$][A-Za-z0-9_$]*)>)?)"
    r"|(?P<close>\))"
    r"|(?P<reference>\\(?:(?P<number>[1-9][0-9]*)|k<(?P<named>\w+)>))"
    r"|(?P<invalid>.)",
    re.DOTALL,
)
_MEMBER = rf"[^\\]|\\[b-]|{_CLASS_ESCAPE}|{_CHARACTER_ESCAPE}"
_RANGE = re.compile(rf"({_MEMBER})(?:-({_MEMBER}))?|\\")
_CONTROLS: Final = dict(zip("0btnvfr", "\0\b\t\n\v\f\r", strict=True))

_ESCAPED_PUNCTUATION = re.compile(r"\\([ -/:-@\[-`{-~])")
_NOT_IN_PYTHON = re.compile(r"\\[pPkc]|\\u\{|\(\?<[^=!]|\[\^?\]")


def is_ecmascript(pattern: str) -> bool:
    """Whether `new RegExp(pattern, "u")`, which is what Ajv calls, surely succeeds."""
    if len(pattern) > _MAX_LENGTH:
        return False
    open_groups: list[str] = []
    captures: set[str] = set()  # Their numbers and their names.
    references: set[str] = set()
    count, can_repeat = 0, False
    for token in _TOKEN.finditer(pattern):
        kind = token.lastgroup
        match kind:
            case "invalid":
                return False
            case "quantifier":
                if not can_repeat or (token["most"] and int(token["least"]) > int(token["most"])):
                    return False
            case "set":
                if not all(map(_is_range, _RANGE.finditer(token["members"]))):
                    return False
            case "lookaround" | "group" | "capture":
                open_groups.append(kind)
                if len(open_groups) > _MAX_NESTING or f"<{token['name'] or ''}>" in captures:
                    return False
                if kind == "capture":
                    captures.add(str(count := count + 1))
                if token["name"]:
                    captures.add(f"<{token['name']}>")
            case "close":
                if not open_groups:
                    return False
                kind = "assertion" if open_groups.pop() == "lookaround" else "atom"
            case "reference":
                references.add(token["number"] or f"<{token['named']}>")
        can_repeat = kind in ("atom", "set", "reference")
    return not open_groups and references <= captures


def is_portable(pattern: str) -> bool:
    """Whether it keeps to what ECMAScript shares with Python, whose `re` OpenAI's API uses."""
    # Only the `u` flag minds an escape that was not needed.
    plain = _ESCAPED_PUNCTUATION.sub(lambda found: rf"\x{ord(found[1]):02x}", pattern)
    return not _NOT_IN_PYTHON.search(plain) and is_ecmascript(plain) and _python_compiles(plain)


def _python_compiles(pattern: str) -> bool:
    """Python wants a lookbehind of one length, and a group closed before a reference to it."""
    tokens = list(_TOKEN.finditer(pattern))
    if not any(each.lastgroup == "reference" or each[0].startswith("(?<") for each in tokens):
        return True
    try:  # A character class can be slow to compile, and makes no difference.
        re.compile("".join("." if each.lastgroup == "set" else each[0] for each in tokens))
    except (re.error, OverflowError):
        return False
    return True


def _is_range(found: re.Match[str]) -> bool:
    """Whether this is one valid member of a character class, or two in order."""
    if found[2] is None:
        return found[1] is not None
    low, high = _code_point(found[1]), _code_point(found[2])
    return low is not None and high is not None and low <= high


def _code_point(member: str) -> int | None:
    if len(member) == 1:
        return ord(member)
    if member[1] in "dDsSwWpP":
        return None
    if member[1] in "xu":
        code = int(member[2:].strip("{}"), 16)
        return None if 0xD800 <= code <= 0xDFFF else code  # It may pair with its neighbour.
    return ord(member[2]) % 32 if member[1] == "c" else ord(_CONTROLS.get(member[1], member[1]))

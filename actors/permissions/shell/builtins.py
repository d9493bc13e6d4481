"""Bash's builtins and variables that turn text into code.

Bash evaluates the subscript in a variable's name, and any arithmetic, even if it was quoted. So
`test -v 'a[$(rm x)]'` runs `rm`. Other builtins change what a later command's name means.
"""

import re
from collections.abc import Sequence
from itertools import dropwhile, pairwise
from typing import Final

from .words import UNKNOWN, Word

# Bash evaluates what is assigned to these as arithmetic, or runs it, or takes settings from it.
_SPECIAL_VARIABLE = re.compile(
    r"(?:S?RANDOM|OPTIND|HISTCMD|MAILCHECK|PS[0-4]|PROMPT_COMMAND|SHELLOPTS|BASH\w*)\b"
)
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_PREFIXES: Final = "builtin", "command", "time", "!"
# The parser takes these for plain words when they follow `time`.
_RESERVED: Final = "{", "[[", "case", "for", "function", "if", "select", "until", "while"
_ALWAYS: Final = "bind", "compgen", "complete", "coproc", "enable", "fc", "let", *_RESERVED
# Of each builtin that assigns: the options that take a value, and those whose value is a name.
_ASSIGNING: Final = {
    "getopts": ("", ""),
    "mapfile": ("CcdnOsu", ""),
    "printf": ("v", "v"),
    "read": ("adinNptu", "a"),
    "readarray": ("CcdnOsu", ""),
    "wait": ("p", "p"),
}


def without_prefixes(words: Sequence[Word]) -> Sequence[Word]:
    """Drops `command`, `time` and the like, after which a builtin is still a builtin."""
    if not words or words[0].value not in _PREFIXES:
        return words
    return list(
        dropwhile(
            lambda word: word.value in (*_PREFIXES, "-p", "--") or _assigns_plainly(word), words
        )
    )


def is_plain_variable(name: str) -> bool:
    return bool(_NAME.fullmatch(name)) and not _SPECIAL_VARIABLE.match(name)


def sets_special_variable(word: Word) -> bool:
    """Tells whether a word would set such a variable if it were given to `env`."""
    return "=" in word.pattern and bool(_SPECIAL_VARIABLE.match(word.pattern))


def assigned_variables(words: Sequence[Word]) -> list[str]:
    """Returns the names that a builtin such as `read` assigns to. They may hold UNKNOWN."""
    if not words or (name := words[0].pattern) not in _ASSIGNING:
        return []
    with_value, naming = _ASSIGNING[name]
    options, operands = _options(words[1:], with_value)
    names = [value for letter, value in options if letter in (*naming, UNKNOWN)]
    if name == "getopts":  # If its first operand splits, the name is within that.
        names += [_name(each) for each in operands[:1] if each.splits]
        operands = operands[1:2]
    return names if name in ("printf", "wait") else names + list(map(_name, operands))


def evaluates_text(words: Sequence[Word]) -> bool:
    """Tells whether a command may run code that its syntax does not show as a command."""
    if not words:
        return False
    if not all(map(is_plain_variable, assigned_variables(words))):
        return True
    name, arguments = words[0].pattern, words[1:]
    match name:
        case "test" | "[":
            return any(each.splits for each in arguments) or any(
                (first.value == "-v" or (first.may_be_option and not first.is_literal))
                and "[" in (second.pattern if second.is_literal else "[")
                for first, second in pairwise(arguments)
            )
        case "declare" | "typeset" | "local":  # The variable may be an array already.
            return _has_option(arguments, "in") or not _declares_plainly(arguments, arrays=True)
        case "export" | "readonly":
            return not _declares_plainly(arguments, arrays=_has_option(arguments, "aA"))
        case "unset":
            return not all(_NAME.fullmatch(_name(each)) for each in _options(arguments)[1])
        case "mapfile" | "readarray":
            return _has_option(arguments, "C", _ASSIGNING[name][0])
        case "alias":
            return any("=" in each.pattern or not each.is_literal for each in arguments)
        case "hash":
            return _has_option(arguments, "p")
        case "shopt":
            return _has_option(arguments, "o")
        case "set":  # These make arguments into assignments, and `!` into an earlier command.
            return any(
                not each.is_literal or re.match(r"-\w*[kH]|keyword|histexpand", each.pattern)
                for each in _before_double_dash(arguments)
            )
    return name in _ALWAYS or sets_special_variable(words[0]) or bool(re.match(r"\w+\[", name))


def _name(word: Word) -> str:
    return word.pattern if word.is_literal else UNKNOWN


def _assigns_plainly(word: Word) -> bool:
    name, equals, _ = word.pattern.partition("=")
    return bool(equals) and is_plain_variable(name)


def _before_double_dash(words: Sequence[Word]) -> Sequence[Word]:
    values = [word.value for word in words]
    return words[: values.index("--")] if "--" in values else words


def _declares_plainly(arguments: Sequence[Word], *, arrays: bool) -> bool:
    for word in _options(arguments)[1]:
        name, _, value = word.pattern.partition("=")
        if word.splits or not is_plain_variable(name.removesuffix("+")):
            return False
        if arrays and (value.startswith("(") or not word.is_literal):
            return False
    return True


def _has_option(arguments: Sequence[Word], letters: str, with_value: str = "") -> bool:
    return any(letter in (*letters, UNKNOWN) for letter, _ in _options(arguments, with_value)[0])


def _options(
    arguments: Sequence[Word], with_value: str = ""
) -> tuple[list[tuple[str, str]], Sequence[Word]]:
    """Splits arguments as bash's builtins do, into options with their values, and operands."""
    options: list[tuple[str, str]] = []
    rest = iter(arguments)
    for word in rest:
        if word.value == "--":
            break
        if not word.may_be_option:
            return options, [word, *rest]
        if not word.is_literal:
            return [*options, (UNKNOWN, UNKNOWN)], [word, *rest]
        for end, letter in enumerate(word.pattern[1:], 2):
            if letter not in with_value:
                options.append((letter, ""))
                continue
            value = Word(word.pattern[end:]) if word.pattern[end:] else next(rest, Word(""))
            options.append((UNKNOWN if value.splits else letter, _name(value)))
            break
    return options, list(rest)

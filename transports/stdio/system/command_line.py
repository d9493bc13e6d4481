"""Command lines on Windows, where a program gets one string and a batch file is read by cmd.exe.

cmd.exe replaces `%NAME%` everywhere, and then obeys `& | < > ^ ( )` outside double quotes. It
knows no backslash, so `\\"` would end its quotes. A doubled quote keeps it inside them, and the C
runtime of the program that the batch file starts reads that as one quote.

No escape keeps a percent sign: a batch file that passes it on with `call` has it read again.
"""

import errno
import re
import subprocess
from collections.abc import Callable, Sequence
from pathlib import PureWindowsPath
from typing import Final

from ...shell_words.windows import in_double_quotes

BATCH_SUFFIXES: Final = ".bat", ".cmd"

_MAX_LENGTH: Final = 8191
_PLAIN: Final = re.compile(r"[\w#$*+\-./:?@\\]+", re.ASCII)
_OPERATOR: Final = re.compile(r"&&?|\|\|?|\d?[<>].*")
_ALREADY_ESCAPED: Final = re.compile(r'(?:\^[&|<>^()]|[^\s"&|<>^()])+')
_HAS_PERCENT: Final = (
    "it is a batch file, for which cmd.exe would read a `%` in its path or arguments. For a "
    'variable, write ${NAME}. Else use `env`, or run it through `command = "cmd"` and `/c`'
)


def command_line(
    program: str, arguments: Sequence[str], cmd: str, is_program: Callable[[str], bool]
) -> tuple[str, str]:
    """Returns the executable and the command line that give `program` its arguments.

    Raises OSError if a batch file cannot be given them.
    """
    path = PureWindowsPath(program)
    if path.suffix.lower() in BATCH_SUFFIXES:
        words = [_quoted(each) for each in (program, *arguments)]
        if any("%" in each for each in words):
            raise OSError(errno.EINVAL, _HAS_PERCENT)
        # No AutoRun commands, and no `!NAME!`. With /s, only the outer quotes are removed.
        return cmd, _checked(f'"{cmd}" /d /e:on /v:off /s /c "{" ".join(words)}"')
    flags = [each.lower() for each in arguments]
    if path.name.lower() == "cmd.exe" and "/c" in flags:
        start = flags.index("/c") + 1
        head, words = subprocess.list2cmdline([program, *arguments[:start]]), [*arguments[start:]]
        if len(words) == 1:  # A whole script, whose quotes are meant for cmd.exe.
            return program, f'{head} "{words[0]}"'
        if words and is_program(words[0]) and not any(map(_OPERATOR.fullmatch, words)):
            # `cmd /c npx URL` means no second command by the URL's `&`. `%NAME%` is still replaced.
            words = [each if _is_escaped(each) else _quoted(each) for each in words]
            return program, _checked(f'{head} "{" ".join(words)}"')
    return program, subprocess.list2cmdline([program, *arguments])


def _is_escaped(word: str) -> bool:
    return "^" in word and bool(_ALREADY_ESCAPED.fullmatch(word))


def _quoted(word: str) -> str:
    return word if _PLAIN.fullmatch(word) else in_double_quotes(word)


def _checked(line: str) -> str:
    remedy = "; use `env` for the value, or give the program that the batch file runs as `command`"
    if "\n" in line or "\r" in line:
        raise OSError(errno.EINVAL, f"cmd.exe cannot pass on a line break in an argument{remedy}")
    if len(line) > _MAX_LENGTH:
        raise OSError(errno.E2BIG, f"cmd.exe takes at most {_MAX_LENGTH:,} characters{remedy}")
    return line

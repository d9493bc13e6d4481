"""The parameters that commands share, and their completion. CONFIG comes first, and is optional."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Final

import click
from click.core import ParameterSource
from click.shell_completion import CompletionItem

from transports.paths import from_argument
from transports.storage import default_config

from .known_names import known_names

CONFIG_SUFFIXES: Final = ".toml", ".json", ".jsonc"
_JSON: Final = re.compile(r"""-\Z|\s*[{\["']""")
# A shell would expand, split or obey other characters, and servers choose these names.
_SAFE_NAME: Final = re.compile(r"\w[\w.@/+-]*")
_FILES: Final = [CompletionItem("", type="file")]


def is_json(word: str) -> bool:
    """Whether an argument of a tool is meant as JSON, and not as key=value."""
    return "=" not in word or bool(_JSON.match(word))


def split_call(words: Sequence[str]) -> tuple[Path, str, Sequence[str]]:
    """Splits `[CONFIG] TOOL [ARGUMENT...]`. There is a CONFIG if the second word is no ARGUMENT."""
    if len(words) > 1 and not ("=" in words[1] or _JSON.match(words[1])):
        if not (_is_path(words[0]) or Path(words[0]).exists()):
            raise click.UsageError(
                f"There is no file {words[0]!r}. If that is the tool, "
                "give its arguments as key=value or as one JSON object."
            )
        return from_argument(words[0]), words[1], words[2:]
    if not words or _is_path(words[0]):
        raise click.UsageError("Missing argument 'TOOL'.")
    return default_config(), words[0], words[1:]


def _is_path(word: str) -> bool:
    return bool(os.path.dirname(word)) or word.lower().endswith(CONFIG_SUFFIXES)


def _config(ctx: click.Context, _: click.Parameter, words: tuple[str, ...]) -> Path:
    if len(words) > 1:
        raise click.UsageError(f"Got too many arguments. Only {words[0]!r} can be CONFIG.")
    return from_argument(words[0]) if words else default_config()


def _name(ctx: click.Context, param: click.Parameter, name: str) -> str:
    if not (ctx.resilient_parsing or _has_config(ctx)) and name.lower().endswith(CONFIG_SUFFIXES):
        raise click.MissingParameter(ctx=ctx, param=param)
    return name


def _has_config(ctx: click.Context) -> bool:
    return ctx.get_parameter_source("path") is ParameterSource.COMMANDLINE


def _complete_config(
    ctx: click.Context, _: click.Parameter, start: str
) -> list[CompletionItem[str]]:
    """Completes SERVER and TOOL too, since click takes every word to be one more of CONFIG."""
    if _has_config(ctx):
        return []
    following = {each.metavar for each in ctx.command.params}
    if following.isdisjoint(["SERVER", "TOOL"]):
        return _FILES
    kind = "servers" if "SERVER" in following else "tools"
    if first := ctx.params.get("name"):
        return _matching(known_names(_as_typed(first), kind), start)
    return _matching(known_names(default_config(), kind), start) or _FILES


def _complete_call(ctx: click.Context, _: click.Parameter, start: str) -> list[CompletionItem[str]]:
    words = list(ctx.params["words"] or ())
    if not words:
        return _matching(known_names(default_config(), "tools"), start) or _FILES
    # Bash makes three words of key=value.
    has_config = _is_path(words[0]) or (_as_typed(words[0]).is_file() and "=" not in words[1:3])
    path = _as_typed(words.pop(0)) if has_config else default_config()
    if not words:
        return _matching(known_names(path, "tools"), start)
    if words[-1] == "=" or "=" in start:
        return []
    given = {word.partition("=")[0] for word in words[1:]}
    keys = [key for key in known_names(path, "arguments", words[0]) if key not in given]
    found = [f"{each.value}=" for each in _matching(keys, start)]
    # A shell puts a space after a sole match. Of two, it puts in what they have in common.
    if len(found) == 1:
        found.append(f"{found[0]}VALUE")
    return list(map(CompletionItem, found))


def _complete_toolset(
    ctx: click.Context, _: click.Parameter, start: str
) -> list[CompletionItem[str]]:
    # Click has not yet given out the words before an option that lacks its value.
    given = [word for word in ctx.args[:1] if _is_path(word)]
    path = _as_typed(given[0]) if given else default_config()
    return _matching(known_names(path, "toolsets"), start)


def _as_typed(word: str) -> Path:
    """A shell has not expanded the words that it asks about."""
    return Path(os.path.expandvars(os.path.expanduser(word)))


def _matching(names: Iterable[str], start: str) -> list[CompletionItem[str]]:
    return [
        CompletionItem(name)
        for name in names
        if name.startswith(start) and _SAFE_NAME.fullmatch(name)
    ]


# With nargs=-1, click fills the arguments after this one first.
config_argument = click.argument(
    "path", metavar="[CONFIG]", nargs=-1, callback=_config, shell_complete=_complete_config
)
server_argument = click.argument("name", metavar="SERVER", callback=_name)
tool_argument = click.argument("name", metavar="TOOL", callback=_name)
call_words = click.argument(
    "words", metavar="[CONFIG] TOOL [KEY=VALUE... | JSON]", nargs=-1, shell_complete=_complete_call
)
verbose_option = click.option("-v", "--verbose", is_flag=True, help="Log in more detail.")
toolset_option = click.option(
    "--toolset",
    metavar="NAME",
    help="Only what [toolsets.NAME] has.",
    shell_complete=_complete_toolset,
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

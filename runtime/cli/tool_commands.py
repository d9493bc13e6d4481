"""The commands `runtime call` and `runtime describe`."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click
import msgspec

from runtime.control.instances import most_useful, running
from transports.jsonrpc import Fields

from .control_requests import instances_of
from .errors import WRONG_USAGE, CommandError
from .parameters import (
    call_words,
    config_argument,
    is_json,
    json_option,
    split_call,
    tool_argument,
    toolset_option,
    verbose_option,
)


@click.command()
@call_words
@click.option("--attach", is_flag=True, help="Call through the running instance.")
@toolset_option
@json_option
@verbose_option
def call(
    words: tuple[str, ...], attach: bool, toolset: str | None, as_json: bool, verbose: bool
) -> None:
    """Call TOOL, and print its text.

    The arguments are key=value, typed by the tool's schema, or one JSON object. `-` reads that
    from stdin.
    """
    from .tool_use import work

    path, tool, given = split_call(words)
    if len(given) == 1 and is_json(given[0]):
        arguments, texts = _json_arguments(given[0]), {}
    else:
        arguments, texts = {}, _key_values(given)
    if not _is_utf8(tool):
        raise CommandError("The tool's name is not UTF-8.", WRONG_USAGE)
    instance = most_useful(instances_of(path, None)) if attach else None
    calling = partial(work.call, tool, arguments, texts, as_json)
    work.run_with_caller(calling, tool, path, instance, verbose, toolset)


@click.command()
@config_argument
@tool_argument
@json_option
@verbose_option
def describe(path: Path, name: str, as_json: bool, verbose: bool) -> None:
    """Show what TOOL does, and its arguments.

    It asks the running instance. If there is none, it starts the tool's server.
    """
    from .tool_use import work

    name = name.encode(errors="replace").decode()
    instance = most_useful(running(path))
    work.run_with_caller(partial(work.describe, name, as_json), name, path, instance, verbose)


def _json_arguments(word: str) -> Fields:
    try:
        text = sys.stdin.buffer.read().decode("utf-8-sig") if word == "-" else word
        return msgspec.json.decode(text, type=Fields)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        hint = """The arguments must be a JSON object, such as '{"text": "hello"}', or key=value"""
        raise CommandError(f"{hint}: {error}", WRONG_USAGE) from None


def _key_values(words: Sequence[str]) -> dict[str, str]:
    texts: dict[str, str] = {}
    for number, word in enumerate(words, 1):
        key, _, text = word.partition("=")
        if is_json(word) or not key:
            raise CommandError(
                f"Argument {number} is not key=value. Quote a value that has spaces, and do not "
                "mix key=value with a JSON object.",
                WRONG_USAGE,
            )
        if not _is_utf8(word):
            raise CommandError(f"Argument {number} is not UTF-8.", WRONG_USAGE)
        if key in texts:
            raise CommandError(
                f"""`{key}` is given twice. An array is JSON: {key}='["a", "b"]'""", WRONG_USAGE
            )
        texts[key] = text
    return texts


def _is_utf8(word: str) -> bool:
    return word.encode(errors="ignore").decode() == word

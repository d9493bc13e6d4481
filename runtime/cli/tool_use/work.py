"""Calling a tool, and describing one."""

import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, TextIO

import click
import msgspec

from actors.display import printable, printable_json
from runtime.app.status import ServerStatus
from runtime.config.mistakes import closest
from runtime.control.instances import Instance
from runtime.library.results import Result
from transports.jsonrpc import INVALID_PARAMS, Fields, RpcError, pack, read

from ..common import only_toolset, prepare, run_to_exit
from ..errors import FAILED, WRONG_USAGE, CommandError
from .callers import ToolCaller, open_attached_caller, open_own_caller
from .description import describe_tool
from .key_values import typed_arguments
from .schemas import ValueSchema

Opening = AbstractAsyncContextManager[ToolCaller]


def run_with_caller(
    work: Callable[[Opening, TextIO], Awaitable[int]],
    tool: str,
    path: Path,
    instance: Instance | None,
    verbose: bool,
    toolset: str | None = None,
) -> NoReturn:
    """Without an instance, it starts the servers that the tool may belong to."""
    if instance:
        opening = open_attached_caller(instance, tool, toolset)
    else:
        config = only_toolset(toolset, prepare(path, verbose=verbose))
        opening = open_own_caller(config, tool, toolset)
    out = sys.stdout
    with redirect_stdout(sys.stderr):  # An in-process server may print.
        run_to_exit(partial(work, opening, out))


async def call(
    tool: str,
    arguments: Fields,
    texts: Mapping[str, str],
    as_json: bool,
    opening: Opening,
    out: TextIO,
) -> int:
    async with opening as caller:
        try:
            if texts:
                arguments = _typed(texts, await _definition(caller, tool))
            result = await caller.request(
                "tools/call", pack({"name": tool, "arguments": arguments})
            )
        except RpcError as error:
            if as_json:
                click.echo(_pretty({"error": error.fields}), out)
            raise CommandError(_with_causes(str(error), caller.statuses())) from None
    text = _pretty(result) if as_json else Result._of(result).full_text
    # A pipe gets the very text, escapes and all; a terminal must not obey it.
    click.echo(printable(text) if out.isatty() else text, out, color=True)
    return FAILED if read(result, "isError", bool) else 0


async def describe(tool: str, as_json: bool, opening: Opening, out: TextIO) -> int:
    async with opening as caller:
        try:
            definition = await _definition(caller, tool)
        except RpcError as error:
            raise CommandError(_with_causes(str(error), caller.statuses())) from None
    lines = describe_tool(definition)
    click.echo(printable_json(_pretty(definition)) if as_json else "\n".join(lines), out)
    return 0


async def _definition(caller: ToolCaller, name: str) -> dict[str, Any]:
    """Raises RpcError."""
    result = await caller.request("tools/list", pack({"name": name}))
    listed = read(result, "tools", list[dict[str, Any]]) or []
    tools = {each["name"]: each for each in listed}
    if name in tools:
        return tools[name]
    guess = read(result, "newName", str) or _closest_tool(name, tools)
    flag = f" --toolset {caller.toolset}" if caller.toolset else ""
    hint = f"Did you mean `{guess}`?" if guess else f"`runtime tools{flag}` lists them."
    raise RpcError(INVALID_PARAMS, f"Unknown tool: {name}. {hint}")


def _closest_tool(name: str, tools: Iterable[str]) -> str | None:
    """Compares the ends first: a long prefix makes all names alike, and is often left out."""
    ends = {each: each.rpartition("__")[2] for each in tools}
    end = closest(name.rpartition("__")[2], ends.values())
    alike = [each for each in ends if ends[each] == end]
    return closest(name, alike, 0) or closest(name, ends, 0.9)


def _typed(texts: Mapping[str, str], tool: dict[str, Any]) -> Fields:
    try:
        return typed_arguments(texts, ValueSchema.of_input(tool))
    except ValueError as error:
        hint = f"`runtime describe {tool['name']}` shows its arguments. JSON is sent unchecked."
        raise CommandError(f"{error}\n{hint}", WRONG_USAGE) from None


def _with_causes(message: str, servers: list[ServerStatus]) -> str:
    untold = [each for each in servers if each.error and (each.stderr or each.error not in message)]
    return "\n".join([message, *(each.explanation for each in untold)])


def _pretty(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode()

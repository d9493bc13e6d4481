"""`runtime check`, `tools` and `call`: the commands that do one thing and exit."""

import json
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import attrs
import click
import msgspec

from actors.catalog import Describe, Kind, Tool
from actors.endpoint.local import open_caller
from runtime.config import Config
from runtime.status import ServerStatus, statuses
from runtime.terminal import one_line, printable
from runtime.wiring import open_actors
from transports.jsonrpc import Fields, RpcError, pack, read

from .common import (
    FAILED,
    WRONG_USAGE,
    Problem,
    config_argument,
    json_option,
    prepare,
    run_to_exit,
    verbose_option,
)


@click.command()
@config_argument
def check(path: Path) -> None:
    """Validate CONFIG, and start nothing."""
    servers = prepare(path).servers.values()
    troubled = [server for server in servers if server.problem and not server.disabled]
    for server in troubled:
        click.echo(printable(f"{server.name} will not start: {server.problem}"), err=True)
    plural = "" if len(servers) == 1 else "s"
    click.echo(printable(f"{path} is valid: {len(servers)} server{plural}."))


@click.command()
@config_argument
@json_option
@verbose_option
def tools(path: Path, as_json: bool, verbose: bool) -> None:
    """Connect to the servers in CONFIG, and list their tools."""
    run_to_exit(partial(_tools, prepare(path, verbose=verbose), as_json, sys.stdout))


async def _tools(config: Config, as_json: bool, out: TextIO) -> int:
    found: list[Tool] = []
    with redirect_stdout(sys.stderr):  # An in-process server may print.
        async with open_actors(config) as actors:
            await actors.listed()
            for name in config.servers:
                found += await actors.catalog.mailbox.ask(partial(Describe, name))
            servers = statuses(actors)
    if as_json:
        report = {
            "tools": list(map(_definition, found)),
            "servers": list(map(attrs.asdict, servers)),
        }
        click.echo(json.dumps(report, indent=2), out)
    else:
        width = max((len(tool.name) for tool in found), default=0)
        for tool in found:
            click.echo(f"{tool.name:{width}}  {one_line(tool.description, 70)}".rstrip(), out)
    failed = [server for server in servers if server.error]
    for server in failed:
        click.echo(printable(server.explanation), err=True)
    return FAILED if failed else 0


def _definition(tool: Tool) -> dict[str, Any]:
    core = {"name": tool.name, "description": tool.description, "inputSchema": tool.input_schema}
    return {"server": tool.server, **tool.extras, **core}


@click.command()
@config_argument
@click.argument("tool")
@click.argument("arguments", metavar="[JSON]", default="{}")
@json_option
@verbose_option
def call(path: Path, tool: str, arguments: str, as_json: bool, verbose: bool) -> None:
    """Call TOOL with the arguments in JSON, and print its text. `-` reads them from stdin."""
    try:
        text = sys.stdin.buffer.read().decode("utf-8-sig") if arguments == "-" else arguments
        params = pack({"name": tool, "arguments": msgspec.json.decode(text, type=Fields)})
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        hint = """The arguments must be a JSON object, such as '{"text": "hello"}'"""
        raise Problem(f"{hint}: {error}", WRONG_USAGE) from None
    run_to_exit(partial(_call, prepare(path, verbose=verbose), tool, params, as_json, sys.stdout))


async def _call(config: Config, tool: str, params: Fields, as_json: bool, out: TextIO) -> int:
    with redirect_stdout(sys.stderr):
        async with open_actors(config, only_for=tool) as actors:
            catalog = actors.catalog
            await catalog.wait_until(
                lambda: (
                    catalog.is_listed(Kind.TOOLS)
                    or tool in catalog.snapshot.listings[Kind.TOOLS].routes
                )
            )
            try:
                async with open_caller(actors.endpoint) as caller:
                    result = await caller.request("tools/call", params)
            except RpcError as error:
                if as_json:
                    click.echo(_pretty({"error": error.fields}), out)
                raise Problem(_with_causes(error, statuses(actors))) from None
    text = _pretty(result) if as_json else "\n".join(_texts(result))
    # A pipe gets the very text, escapes and all; a terminal must not obey it.
    click.echo(printable(text) if out.isatty() else text, out, color=True)
    return FAILED if read(result, "isError", bool) else 0


def _with_causes(error: RpcError, servers: list[ServerStatus]) -> str:
    untold = [
        each for each in servers if each.error and (each.stderr or each.error not in str(error))
    ]
    return "\n".join([str(error), *(each.explanation for each in untold)])


def _pretty(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode()


def _texts(result: Fields) -> Iterator[str]:
    blocks = read(result, "content", list[dict[str, Any]]) or []
    for block in blocks:
        inner = block["resource"] if isinstance(block.get("resource"), dict) else block
        if isinstance(text := inner.get("text"), str):
            yield text
        else:
            yield f"[{block.get('type')}: {inner.get('uri') or inner.get('mimeType')}]"
    if not blocks and "structuredContent" in result:
        yield _pretty(result["structuredContent"])

"""The command `runtime import`."""

import codecs
import os
import stat
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import tomlkit

from actors.display import one_line, printable
from runtime.config import ConfigError, dialects, parse_address
from runtime.config.address import DEFAULT_PORT
from runtime.config.clients import ForeignServer, locate
from runtime.config.files import read_table
from runtime.config.importer import Importer
from runtime.config.mistakes import fold, key_like
from transports.storage import write_atomically

from .common import WRONG_USAGE, CommandError


@click.command("import")
@click.argument("path", metavar="[CONFIG]", default="config.toml", type=click.Path(path_type=Path))
@click.option("--dry-run", is_flag=True, help="Report, and write nothing.")
def import_(path: Path, dry_run: bool) -> None:
    """Add the servers of your other MCP clients to CONFIG, by default config.toml."""
    target = path.resolve()
    try:
        if path.suffix.lower() != ".toml" or locate({}, path, os.environ):
            raise ValueError(f"{path} must be a .toml file, and not another client's.")
        table = read_table(path) if target.exists() else {}
        config = dialects.translate(table, path, os.environ).table
    except (ConfigError, ValueError) as error:
        raise CommandError(str(error), WRONG_USAGE) from None
    importer = Importer(path, config, _own_urls(table), os.environ)
    importer.run()
    for name, (_, file) in importer.added.items():
        click.echo(printable(f"{file.path}: {name}: new, from {file.client}"))
    for note in importer.notes:
        click.echo(printable(note))
    if importer.added and not dry_run:
        try:
            _write(target, importer)
        except (OSError, ValueError) as error:
            raise CommandError(
                f"{path} cannot be written: {getattr(error, 'strerror', error)}"
            ) from None
    count, verb = len(importer.added), "Would add" if dry_run else "Added"
    summary = f"{verb} {count} server{'s' * (count != 1)} to {path}."
    click.echo(printable(summary if importer.files else "No other client's config was found."))


def _own_urls(table: dict[str, Any]) -> tuple[str, ...]:
    port = DEFAULT_PORT
    with suppress(LookupError, TypeError, ValueError):
        port = parse_address(str(table["endpoint"]["http"])).port
    return (f"http://127.0.0.1:{port}/mcp",)


def _write(path: Path, importer: Importer) -> None:
    old = path.read_bytes() if path.exists() else b""
    text = old.decode("utf-8-sig").replace("\r\n", "\n")
    tables = tomllib.loads(text)
    key = next((each for each in tables if fold(each) in ("servers", "mcpservers")), "servers")
    servers = {name: _entry(server) for name, (server, _) in importer.added.items()}
    # At the end, where nothing comes between a comment and what it is about.
    text = f"{text.rstrip()}\n\n{tomlkit.dumps({key: servers})}".lstrip("\n")
    try:
        tomllib.loads(text)
    except ValueError:
        raise ValueError(f"`{key}` is an inline table; write each as [{key}.NAME]") from None
    if rules := importer.rules():
        text = _with_rules(text, rules)
    data = (text.replace("\n", "\r\n") if b"\r\n" in old else text).encode()
    bom = codecs.BOM_UTF8 if old.startswith(codecs.BOM_UTF8) else b""
    # A new file is private, since entries often hold keys.
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, bom + data, stat.S_IMODE(path.stat().st_mode) if old else 0o600)


def _entry(server: ForeignServer) -> object:
    table = tomlkit.table()
    for key, value in server.as_table().items():
        table[key] = _inline(value) if isinstance(value, dict) else value
    if reason := server.restrictions.reason:
        table["disabled"] = tomlkit.item(True).comment(one_line(f"As {reason}.", 300))
    return table


def _with_rules(text: str, rules: dict[str, list[str]]) -> str:
    document = tomlkit.parse(text)
    section = document.setdefault(key_like("permissions", document), tomlkit.table())
    for decision, new in rules.items():
        key = key_like(decision, section) if isinstance(section, dict) else None
        if key is None or not isinstance(given := section.setdefault(key, []), list):
            raise ValueError(f"`permissions.{decision}` is not a list; run `runtime check` on it")
        given.extend(each for each in new if each not in given)
    return tomlkit.dumps(document)


def _inline(values: dict[str, object]) -> object:
    table = tomlkit.inline_table()
    table.update({k: _inline(v) if isinstance(v, dict) else v for k, v in values.items()})
    return table

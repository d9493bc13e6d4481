"""The command `runtime import`."""

import codecs
import stat
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import tomlkit

from actors.display import printable
from runtime.config import ConfigError, dialects, parse_address
from runtime.config.address import DEFAULT_PORT
from runtime.config.files import read_table
from runtime.config.importer import Importer, client_files, normalized
from runtime.config.mistakes import fold
from transports.storage import write_atomically

from .common import WRONG_USAGE, CommandError


@click.command("import")
@click.argument("path", metavar="[CONFIG]", default="config.toml", type=click.Path(path_type=Path))
@click.option("--dry-run", is_flag=True, help="Report, and write nothing.")
def import_(path: Path, dry_run: bool) -> None:
    """Add the servers of your other MCP clients to CONFIG, by default config.toml."""
    target, found = path.resolve(), list(client_files())
    if path.suffix.lower() != ".toml" or any(each.path.resolve() == target for each in found):
        raise CommandError(f"{path} must be a .toml file, and not another client's.", WRONG_USAGE)
    try:
        table = read_table(path) if target.exists() else {}
        known = dialects.translate(table, path, lambda warning: None)["servers"]
    except (ConfigError, ValueError) as error:
        raise CommandError(str(error), WRONG_USAGE) from None
    entries = {
        name: normalized(each) if isinstance(each, dict) else {} for name, each in known.items()
    }
    importer = Importer(entries, path, _own_urls(table))
    for file in found:
        importer.import_from(file)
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
    click.echo(printable(summary if found else "No other client's config was found."))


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
    servers = {
        name: {k: _inline(v) if isinstance(v, dict) else v for k, v in entry.items()}
        for name, (entry, _) in importer.added.items()
    }
    # At the end, where nothing comes between a comment and what it is about.
    text = f"{text.rstrip()}\n\n{tomlkit.dumps({key: servers})}".lstrip("\n")
    try:
        tomllib.loads(text)
    except ValueError:
        raise ValueError(f"`{key}` is an inline table; write each as [{key}.NAME]") from None
    data = (text.replace("\n", "\r\n") if b"\r\n" in old else text).encode()
    bom = codecs.BOM_UTF8 if old.startswith(codecs.BOM_UTF8) else b""
    # A new file is private, since entries often hold keys.
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, bom + data, stat.S_IMODE(path.stat().st_mode) if old else 0o600)


def _inline(values: dict[str, object]) -> object:
    table = tomlkit.inline_table()
    table.update(values)
    return table

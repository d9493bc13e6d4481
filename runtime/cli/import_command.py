"""The command `runtime import`."""

import os
from contextlib import suppress
from pathlib import Path

import click

from runtime.config import ConfigError
from runtime.config.editing.document import locked
from runtime.config.editing.own_config import OwnConfig
from runtime.config.importer import Importer
from transports.paths import from_argument
from transports.storage import default_config

from .offers import (
    explaining_errors,
    imported_entries,
    offer_to_store_keys,
    save_imported,
    say,
    store_keys_option,
)


@click.command("import")
@click.argument("path", metavar="[CONFIG]", required=False, type=click.Path(path_type=Path))
@click.option("--dry-run", is_flag=True, help="Report, and write nothing.")
@store_keys_option
@explaining_errors()
def import_(path: Path | None, dry_run: bool, store_keys: bool | None) -> None:
    """Add the servers of your other MCP clients to CONFIG.

    Without CONFIG, a config.toml with servers in this folder is meant, or else your own config.
    """
    path = from_argument(str(path)) if path else _usual_target()
    importer = _collect(path)[1]
    for name, (_, file) in importer.added.items():
        say(f"{file.path}: {name}: new, from {file.client}")
    for note in importer.notes:
        say(note)
    if importer.added and not dry_run:
        store_keys = offer_to_store_keys(imported_entries(importer), store_keys)
        with locked(path):
            config, importer = _collect(path)  # It may have changed while we asked.
            save_imported(config, importer, store_keys)
    count, verb = len(importer.added), "Would add" if dry_run else "Added"
    summary = f"{verb} {count} server{'s' * (count != 1)} to {path}."
    say(summary if importer.files else "No other client's config was found.")


def _usual_target() -> Path:
    # Earlier versions wrote here, and whoever has such a file expects it to grow.
    with suppress(ConfigError):
        if OwnConfig(here := Path("config.toml")).load().servers:
            return here
    return default_config()


def _collect(path: Path) -> tuple[OwnConfig, Importer]:
    config = OwnConfig(path)
    importer = Importer(path, config.table, os.environ)
    importer.run()
    return config, importer

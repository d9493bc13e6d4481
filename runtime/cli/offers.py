"""What the commands that edit files share: their questions, and saving entries with their keys."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import click

from actors.display import one_line, printable
from runtime import terminal
from runtime.config import ConfigError, system
from runtime.config.editing.own_config import OwnConfig
from runtime.config.files import Table
from runtime.config.importer import Importer
from runtime.config.keys import KeyMover
from transports import shell_words
from transports.credentials import secret_store
from transports.link import Unreachable

from .errors import WRONG_USAGE, CommandError

store_keys_option = click.option(
    "--store-keys/--no-store-keys",
    default=None,
    help="Move keys to the encrypted store, or leave them in the config, without asking.",
)


def say(text: str) -> None:
    click.echo(printable(text))


def has_terminal() -> bool:
    return sys.stdin is not None and terminal.is_terminal(sys.stdin)


def agrees(answer: bool | None, question: str, *, default: bool = True) -> bool:
    """Returns a flag's answer, or else asks. With no terminal to ask on, it is no."""
    if answer is not None:
        return answer
    return has_terminal() and click.confirm(printable(question), default, err=True)


@contextmanager
def explaining_errors() -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise CommandError(str(error), WRONG_USAGE) from None
    except Unreachable as error:
        raise CommandError(str(error)) from None


def offer_to_store_keys(entries: Mapping[str, Table], answer: bool | None) -> bool:
    if answer is not None:
        return answer
    if not (places := _places_of_keys(entries)):
        return False
    if not has_terminal():
        say("Keys stay in the config as plain text; --store-keys moves them to the secret store.")
        return False
    say("\n  ".join(["These look like keys:", *places]))
    return agrees(None, "Move them to the encrypted secret store?")


def _places_of_keys(entries: Mapping[str, Table]) -> list[str]:
    mover = KeyMover()
    for name, entry in entries.items():
        mover.without_keys(name, entry)
    return mover.places


def save_entries(
    config: OwnConfig,
    entries: Mapping[str, Table],
    store_keys: bool,
    reasons: Mapping[str, str] = {},
) -> None:
    """`reasons` says why entries are disabled. The caller holds the config's lock."""
    mover = KeyMover()
    for name, entry in entries.items():
        keys = config.add(name, mover.without_keys(name, entry) if store_keys else entry)
        if reason := reasons.get(name):
            config.document.comment([*keys, "disabled"], one_line(f"As {reason}.", 300))
    config.check()
    if mover.values:  # First, so that a running instance finds them.
        protection = secret_store.save(mover.values)
        say("\n  ".join([f"Keys are encrypted with {protection}:", *mover.places]))
    config.document.save()
    if not store_keys and system.is_open_to_others(config.path) and _places_of_keys(entries):
        command = shell_words.join(["chmod", "600", str(config.path)])
        say(f"Other users may be able to read the keys in the config. To stop that: {command}")


def imported_entries(importer: Importer) -> dict[str, Table]:
    return {name: server.as_table() for name, (server, _) in importer.added.items()}


def save_imported(config: OwnConfig, importer: Importer, store_keys: bool) -> None:
    config.add_rules(importer.rules())
    reasons = {name: each.restrictions.reason for name, (each, _) in importer.added.items()}
    save_entries(config, imported_entries(importer), store_keys, reasons)

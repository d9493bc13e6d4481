"""The commands `runtime cluster import` and `rekey`."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Final

import click
from mcp.client.oauth import OAuthError

from actors.approvals import grants
from actors.catalog import pins
from actors.public_url import PublicUrl
from actors.sign_in.errors import SignInUnavailable
from actors.sign_in.seals import derived_keys, retire
from runtime.app import cluster_import
from runtime.app.shared_state import LOGINS, SharedState, open_shared_state
from runtime.config import Config
from transports.cluster.interface import StoreUnavailable, Undecryptable
from transports.credentials import records, token_store
from transports.link import Unreachable

from .common import prepare, run_to_exit
from .errors import WRONG_USAGE, CommandError
from .parameters import config_argument

# What else the store holds expires, and some of it is not encrypted.
_LASTING: Final = (
    *records.PREFIXES,
    token_store.SHARED_PREFIX,
    grants.PREFIX,
    pins.PREFIX,
    cluster_import.PREFIX,
)


@click.group()
def cluster() -> None:
    """Look after the store that replicas share."""


@cluster.command("import")
@config_argument
@click.option(
    "--from",
    "source",
    metavar="PATH",
    type=click.Path(path_type=Path),
    help="Where the single runtime's config was, if not at CONFIG.",
)
def import_(path: Path, source: Path | None) -> None:
    """Copy a single runtime's logins, sign-ins, grants and pins into the store.

    Stop that runtime first, and run this as its user, on its machine.
    """
    run_to_exit(partial(_run, prepare(path), partial(_import, source or path)))


@cluster.command()
@config_argument
def rekey(path: Path) -> None:
    """Encrypt what is stored with the first secret, so that the others can be dropped."""
    run_to_exit(partial(_run, prepare(path), _rekey))


async def _run(config: Config, work: Callable[[Config, SharedState], Awaitable[None]]) -> int:
    async with open_shared_state(config) as shared:
        if not shared:
            problem = f"{config.path} has no [cluster]; add one with `store` and `secret`."
            raise CommandError(problem, WRONG_USAGE)
        try:
            if cause := shared.cluster.valkey.problem:
                raise StoreUnavailable(cause)
            await work(config, shared)
        except StoreUnavailable as error:
            raise CommandError(f"The store is not available: {error}. Run this again.") from None
        except (Unreachable, OAuthError, SignInUnavailable) as error:
            raise CommandError(str(error)) from None
        await shared.changes.ask_others_to_sync()
    return 0


async def _import(source: Path, config: Config, shared: SharedState) -> None:
    copying = cluster_import.ClusterImport(config, source, shared.store)
    await copying.run()
    for kind, count in copying.copied.items():
        click.echo(f"Copied {kind}: {count}")
    if copying.skipped:
        click.echo(f"Skipped, as the store has or had them: {copying.skipped}")
    elif not copying.copied:
        click.echo("Nothing is stored here for this config. If it has moved, give --from.")
    if not await shared.changes.announce(LOGINS):
        raise StoreUnavailable("the replicas could not be told")


async def _rekey(config: Config, shared: SharedState) -> None:
    if config.auth and config.auth.client_id and config.endpoint.public_url:
        url = str(PublicUrl.parse(config.endpoint.public_url))
        others = dict.fromkeys(derived_keys(shared.cluster.keys, url)[1:], time.time())
        await retire(token_store.shared_token_store(shared.store).store, url, others)
    store, done, unreadable = shared.cluster.store, 0, 0
    for key in await store.keys(""):
        try:
            done += await store.encrypt_again(key)
        except Undecryptable:
            unreadable += key.startswith(_LASTING)
    click.echo(f"Values encrypted with the first secret: {done}")
    if unreadable:
        raise CommandError(
            f"Values that no secret opens: {unreadable}. "
            "Put the secret that they were stored with in cluster.secret, and run this again."
        )

"""The commands `runtime login` and `runtime logout`."""

import os
import re
import sys
import threading
import webbrowser
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Final

import click
import trio

from actors.display import one_line, printable
from actors.scrubbing import scrub
from runtime import terminal
from runtime.app.credentials import has_local_login, protected, uses_oauth
from runtime.app.shared_state import LOGINS, open_shared_state
from runtime.config import Config, ServerConfig
from transports.cluster.interface import StoreUnavailable
from transports.credentials import records, url_login
from transports.credentials.bearers import load_token_store
from transports.link import LinkClosed
from transports.store import Store

from .common import prepare, run_to_exit, run_until_done, server_named
from .errors import WRONG_USAGE, CommandError
from .parameters import config_argument, server_argument, verbose_option

_DESCRIPTION_WIDTH: Final = 400


@click.command()
@config_argument
@server_argument
@click.option("--no-browser", is_flag=True, help="Only print the address to visit.")
@verbose_option
def login(path: Path, name: str, no_browser: bool, verbose: bool) -> None:
    """Sign in to SERVER. A running instance picks the login up at once."""
    config = prepare(path, verbose=verbose)
    server, token = _server_with_login(config, name), None
    if server.type == "claudeai-proxy":
        token = (
            click.prompt("Account token", hide_input=True)
            if terminal.is_terminal(sys.stdin)
            else sys.stdin.read()
        )
        if not re.fullmatch(r"[!-~]+", token := token.strip()):
            raise CommandError("A token is one word of ASCII characters.", WRONG_USAGE)
    log_in_interactively(config, server, no_browser, token)


def log_in_interactively(
    config: Config, server: ServerConfig, no_browser: bool, token: str | None = None
) -> None:
    work = partial(_log_in, config, server, token, no_browser)
    run_until_done(partial(_run_and_report, config, server, work))


@click.command()
@config_argument
@server_argument
@verbose_option
def logout(path: Path, name: str, verbose: bool) -> None:
    """Revoke and forget the login to SERVER."""
    config = prepare(path, verbose=verbose)
    server = _server_with_login(config, name)
    run_to_exit(partial(_run_and_report, config, server, partial(_log_out, config, server)))


def _server_with_login(config: Config, name: str) -> ServerConfig:
    server = server_named(config, name)
    if server.problem:
        raise CommandError(f"{name}: {server.problem}", WRONG_USAGE)
    if not (uses_oauth(server) or server.type == "claudeai-proxy"):
        reason = "its credentials come from the config" if server.url else "it is a local server"
        raise CommandError(f"{name} has no login: {reason}.", WRONG_USAGE)
    if not has_local_login(server, config):
        raise CommandError(
            f"{name} has no login: each person's token comes from the issuer in [auth].",
            WRONG_USAGE,
        )
    return server


async def _run_and_report(
    config: Config, server: ServerConfig, work: Callable[[Store | None], Awaitable[str]]
) -> int:
    from mcp.client.oauth import OAuthError

    from transports.credentials.advice import explain_failure

    try:
        summary = await _changing_logins(config, work)
    except OAuthError as error:
        text = scrub(explain_failure(error, protected(server, config)), config.secrets)
        if said := one_line(scrub(error.description or "", config.secrets), _DESCRIPTION_WIDTH):
            text += f" (the provider says: {said})"
        raise CommandError(text) from None
    except StoreUnavailable as error:
        raise CommandError(f"The store is not available: {error}.") from None
    except (LinkClosed, OSError, ValueError) as error:
        raise CommandError(scrub(str(error), config.secrets)) from None
    click.echo(printable(summary))
    return 0


async def _changing_logins(config: Config, work: Callable[[Store | None], Awaitable[str]]) -> str:
    """Does the work, and tells the running instances."""
    async with open_shared_state(config) as shared:
        summary = await work(shared.store if shared else None)
        if not shared:
            records.announce_change()
        elif not await shared.changes.announce(LOGINS):
            raise CommandError(f"{summary} But the replicas could not be told; run this again.")
        return summary


async def _log_in(
    config: Config, server: ServerConfig, token: str | None, no_browser: bool, shared: Store | None
) -> str:
    from transports.credentials.login import log_in, set_account_token

    token_store = await load_token_store(shared)
    if token:
        await set_account_token(server.url, token_store, token)
    else:
        await log_in(
            protected(server, config, shared),
            token_store,
            partial(_prompt_for_authorization, no_browser=no_browser),
        )
    return f"Logged in to {server.name}. Tokens are encrypted with {token_store.protection}."


async def _log_out(config: Config, server: ServerConfig, shared: Store | None) -> str:
    from transports.credentials.login import log_out, set_account_token

    token_store, resource = await load_token_store(shared), protected(server, config, shared)
    if server.type == "claudeai-proxy":
        await set_account_token(server.url, token_store, None)
    elif await log_out(resource, token_store):
        return f"Logged out of {server.name}; its tokens were revoked."
    elif others := ", ".join(await url_login.sharers(resource)):
        return (
            f"Logged out of {server.name}; nothing was revoked, and the login stays with {others}."
        )
    return f"Logged out of {server.name}; nothing was revoked, and no token of it is left here."


async def _prompt_for_authorization(url: str, *, no_browser: bool) -> str | None:
    """Shows the authorization URL, and returns the redirect URL if the user pastes it."""
    click.echo(f"Open this address to sign in:\n\n  {printable(url)}\n", err=True)
    click.echo(
        "If the browser ends on a page that does not load, paste its address here.", err=True
    )
    # Windows would give any other address to whichever program claims it.
    if not no_browser and _has_browser() and url.lower().startswith(("https://", "http://")):
        # Some browsers do not return until they are closed.
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
    typed = b""
    while data := await trio.to_thread.run_sync(_read_stdin, abandon_on_cancel=True):
        *lines, typed = (typed + data).split(b"\n")
        for line in filter(None, map(bytes.strip, lines)):
            if b"state=" in line:
                return line.decode(errors="replace").strip("'\"")
            click.echo("That is not the whole address; it should hold `state=`.", err=True)
    return typed.decode(errors="replace").strip() or None


def _read_stdin() -> bytes:
    try:
        return os.read(0, 1 << 16)  # Bypasses sys.stdin, whose lock would block our exit.
    except OSError:
        return b""


def _has_browser() -> bool:
    if os.environ.get("BROWSER"):
        return True
    return terminal.has_screen() and "SSH_CONNECTION" not in os.environ

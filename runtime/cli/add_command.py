"""The commands `runtime add` and `runtime remove`."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Final

import attrs
import click

from actors.catalog import tool_definition
from actors.display import one_line, printable
from runtime.app.credentials import protected, uses_oauth
from runtime.app.sandboxes import own_files
from runtime.app.status import ServerStatus
from runtime.app.wiring import open_actors
from runtime.config import Config
from runtime.config.command_lines import typed_entry, typed_sandbox
from runtime.config.editing.document import locked
from runtime.config.editing.own_config import OwnConfig
from runtime.config.expansion import has_reference, names_project, secrets_named
from runtime.config.files import Table
from runtime.config.model import PermissionsConfig
from transports import paths, shell_words
from transports.stdio.system import find_program
from transports.storage import default_config

from .common import prepare, require_server, run_until_done
from .errors import WRONG_USAGE, CommandError, require_file
from .login import log_in_interactively
from .login_shell import LoginShell
from .offers import (
    agrees,
    explaining_errors,
    offer_to_store_keys,
    save_entries,
    say,
    store_keys_option,
)
from .parameters import CONFIG_SUFFIXES, config_argument, server_argument, verbose_option

_URL: Final = re.compile(r"[A-Za-z][\w+.-]*://|\$\{[^}]*(?i:url)\}")
_HEADER: Final = re.compile(r"([^:=\s]+)\s*[:=]\s*(.*)", re.DOTALL)
_VARIABLE: Final = re.compile(r"([^=]+)=(.*)", re.DOTALL)
# `npx`, `uvx` and `docker` download a server when they first run it.
_FIRST_START: Final = {"connect_timeout": 180}


@click.command()
@click.argument("words", metavar="[CONFIG] NAME (URL | -- COMMAND...)", nargs=-1)
@click.option("-e", "--env", multiple=True, metavar="K=V", help="A variable for the command.")
@click.option("-H", "--header", multiple=True, metavar="'K: V'", help="A header for the URL.")
@click.option("--cwd", metavar="DIR", help="Where the command runs.")
@click.option(
    "--isolation",
    type=click.Choice(["shared", "project", "client", "none"]),
    help="By default project if it names the project, as with `.`, and else shared.",
)
@click.option("--sandbox", is_flag=True, help="Confine the command. The next three imply this.")
@click.option("--read", multiple=True, metavar="PATH", help="A path that it may read.")
@click.option("--write", multiple=True, metavar="PATH", help="A path that it may write.")
@click.option("--host", multiple=True, metavar="HOST", help="A host that it may reach.")
@click.option("--replace", is_flag=True, help="Replace this server, keeping its restrictions.")
@click.option("--no-check", is_flag=True, help="Add it without trying it.")
@store_keys_option
@click.option("--login/--no-login", default=None, help="Sign in if need be, or not, unasked.")
@click.option("--no-browser", is_flag=True, help="Only print the address to sign in at.")
@verbose_option
@explaining_errors()
def add(
    words: tuple[str, ...],
    env: tuple[str, ...],
    header: tuple[str, ...],
    cwd: str | None,
    isolation: str | None,
    sandbox: bool,
    read: tuple[str, ...],
    write: tuple[str, ...],
    host: tuple[str, ...],
    replace: bool,
    no_check: bool,
    store_keys: bool | None,
    login: bool | None,
    no_browser: bool,
    verbose: bool,
) -> None:
    """Try a server, show its tools, and add it to CONFIG."""
    path, name, target = _split(words)
    entry = _entry(target, env, header, cwd, isolation)
    if sandbox or read or write or host:
        if "url" in entry:
            raise click.UsageError("A sandbox is for a command. A URL's server runs elsewhere.")
        entry["sandbox"] = typed_sandbox(entry, {"read": read, "write": write, "hosts": host})
    typed = *target, *env, *header, *read, *write, *host, cwd or ""
    if re.search(r"[\ud800-\udfff]", "".join(typed)):
        raise click.UsageError("An argument is not UTF-8 text.")
    draft = _open_for(path, name, replace)
    draft.add(name, entry | _FIRST_START if "command" in entry else entry)
    config = _only(name, draft.load())
    prepare(path, verbose=verbose, read=lambda _: config)
    draft.check()
    needs_login = _check(config, name, entry, should_try=not no_check)
    store_keys = offer_to_store_keys({name: entry}, store_keys)
    with locked(path):
        save_entries(saved := _open_for(path, name, replace), {name: entry}, store_keys)
    runs = " It runs once for each project." * (config.servers[name].isolation == "project")
    say(f"Added {name} to {path}.{runs}")
    shell, has_secrets = LoginShell(), secrets_named(repr(saved.entry(name)))
    lacking = shell.lacks(entry, config.servers[name], config)
    if not lacking and (has_secrets or needs_login):
        lacking = shell.lacks_key()
    if lacking:
        say(f"It will not work through `runtime attach` yet: {lacking}.")
    if not needs_login:
        return
    if not agrees(login, f"{name} needs a login. Sign in now?"):
        return say(f"Sign in with `{protected(config.servers[name], config).login_command}`.")
    log_in_interactively(config, config.servers[name], no_browser)
    if (status := _try(config)).error:
        raise CommandError(status.explanation)


def _split(words: Sequence[str]) -> tuple[Path, str, Sequence[str]]:
    path = default_config()
    if words and words[0].lower().endswith(CONFIG_SUFFIXES):
        path, words = paths.from_argument(words[0]), words[1:]
    if len(words) < 2 or _URL.match(words[0]):
        raise click.UsageError("Give a name, and then a URL, or `--` and a command.")
    if not words[0].isprintable():
        raise click.UsageError("A name may hold no control characters.")
    return path, words[0], words[1:]


def _entry(
    target: Sequence[str],
    env: Sequence[str],
    headers: Sequence[str],
    cwd: str | None,
    isolation: str | None,
) -> Table:
    if not _URL.match(target[0]):
        if headers:
            raise click.UsageError("--header is for a URL, which starts with https:// or http://.")
        if len(target) == 1 and " " in target[0] and not _is_file(target[0]):
            raise click.UsageError("Give the command without quotes around it, after `--`.")
        return typed_entry(target, _pairs(env, _VARIABLE, "--env NAME=value"), cwd, isolation)
    if env or cwd or target[1:]:
        raise click.UsageError("A URL takes no --env, --cwd or arguments. For a key, use --header.")
    entry: Table = {"url": target[0], "headers": _pairs(headers, _HEADER, "--header 'Name: value'")}
    entry["isolation"] = isolation or (names_project(repr(entry)) and "project")
    return {key: value for key, value in entry.items() if value}


def _is_file(command: str) -> bool:
    return os.path.exists(command) or bool(find_program(command, os.environ))


def _pairs(texts: Sequence[str], pattern: re.Pattern[str], form: str) -> dict[str, str]:
    found = [match for each in texts if (match := pattern.fullmatch(each))]
    if len(found) < len(texts):
        raise click.UsageError(f"Write it as {form}.")  # What was given may be a key.
    return {each[1]: each[2] for each in found}


def _open_for(path: Path, name: str, replace: bool) -> OwnConfig:
    if name in (config := OwnConfig(path)).names and not replace:
        raise CommandError(
            f"{path} already has a server `{name}`; choose another name, or add --replace.",
            WRONG_USAGE,
        )
    return config


def _only(name: str, config: Config) -> Config:
    """Returns a config that starts and lists this server, and does nothing else."""
    return attrs.evolve(
        config,
        servers={name: config.servers[name]},
        side_files=own_files(config),  # A sandbox hides the other servers' keys too.
        builtin=None,
        audit=None,
        clients={},
        toolsets={},
        rate_limits=(),
        call_hooks=(),
        auth=None,
        permissions=PermissionsConfig(),
        warnings=(),
    )


def _check(config: Config, name: str, entry: Table, *, should_try: bool) -> bool:
    """Returns whether the server needs a login. Raises CommandError if it is not to be added."""
    server = config.servers[name]
    for warning in server.warnings:
        say(f"{name}: {warning}")
    if server.problem and not has_reference(repr(entry)):
        raise CommandError(f"{name} was not added: {server.problem}", WRONG_USAGE)
    if server.problem:  # The entry may be right, and the secret or variable yet to be set.
        say(f"{name} will not start yet: {server.problem}")
    if server.problem or not should_try:
        return False
    with suppress(OSError):  # The server starts there. If this fails, the try says so.
        config.path.parent.mkdir(parents=True, exist_ok=True)
    if server.command:
        click.echo(printable(f"Starting {name}. A first start may download it."), err=True)
    status = _try(config)
    if status.state == "needs-auth" and uses_oauth(server):
        return True
    if status.error:
        click.echo(printable(status.explanation), err=True)
        if not agrees(None, "Add it anyway?", default=False):
            raise CommandError(f"{name} was not added. To add it untried, use --no-check.")
    return False


def _try(config: Config) -> ServerStatus:
    """Connects to the config's one server, and shows its tools."""

    async def connect() -> tuple[ServerStatus, list[Table]]:
        with redirect_stdout(sys.stderr):
            async with open_actors(
                config, use_cache="none", sole_project=Path(), searches=False
            ) as actors:
                listing = await actors.local_tools()
                return actors.statuses()[0], list(map(tool_definition, listing.routes.values()))

    status, tools = run_until_done(connect)
    if not status.error:
        say(f"{status.name} has {len(tools)} tool{'s' * (len(tools) != 1)}{':' if tools else '.'}")
        width = max((len(each["name"]) for each in tools), default=0)
        for tool in tools:
            say(f"  {tool['name']:{width}}  {one_line(tool['description'], 70)}".rstrip())
    return status


@click.command()
@config_argument
@server_argument
@explaining_errors()
def remove(path: Path, name: str) -> None:
    """Remove SERVER from CONFIG, with the rules that name only it."""
    require_file(path)
    with locked(path):
        config = OwnConfig(path)
        require_server(path, name, config.names)
        removed = config.remove(name)
        config.check()
        config.document.save()
    say("\n".join([f"Removed {name} from {path}.", *(f"Removed {each}." for each in removed)]))
    in_use = secrets_named(repr(config.document.table))
    for secret in dict.fromkeys(secrets_named(repr(config.table["servers"][name]))):
        if secret not in in_use:
            command = shell_words.join(["runtime", "secret", "remove", secret])
            say(f"Its secret is kept, as another config may use it. To forget it: {command}")

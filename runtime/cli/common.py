"""What the commands share: loading the config, setting up logging, and handling signals."""

import logging
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Final, NoReturn, TypeVar

import trio

from actors.kernel import GaveUp, leaves
from runtime import logs, terminal
from runtime.config import Config, ConfigError, ServerConfig, load
from runtime.config.mistakes import closest
from runtime.config.toolsets import unknown_toolset, with_only_servers_of
from runtime.errors import Error
from transports.storage import default_config
from transports.streams import raise_descriptor_limit

from .errors import FAILED, WRONG_USAGE, CommandError, require_file

T = TypeVar("T")

# Used as the config file's name, which error messages cite and grants are stored under.
SERVE_CONFIG: Final = "runtime serve"

# Each server and client holds a few descriptors, and the usual soft limit is 256 or 1,024.
_DESCRIPTORS: Final = 65_536
_SIGNALS: Final = tuple(filter(None, [signal.SIGINT, terminal.TERMINATE, terminal.HANG_UP]))


def prepare(
    path: Path,
    *,
    verbose: bool = False,
    level: int = logging.WARNING,
    json_logs: bool = False,
    read: Callable[[Path], Config] = load,
) -> Config:
    """Loads the config, sets up logging, and logs the config's warnings."""
    try:
        config = read(path)
    except ConfigError as error:
        if path == default_config():
            require_file(path)
        raise CommandError(str(error), WRONG_USAGE) from None
    logs.set_up(logging.DEBUG if verbose else level, config.secrets, as_json=json_logs)
    for warning in config.warnings:
        logging.getLogger("runtime").warning("%s", warning)
    return config


def require_server(path: Path, name: str, names: list[str]) -> None:
    if name not in names:
        guess = closest(name, names)
        hint = f"did you mean `{guess}`?" if guess else f"it has {', '.join(names[:20]) or 'none'}"
        raise CommandError(f"{path} has no server `{name}`; {hint}", WRONG_USAGE)


def server_named(config: Config, name: str) -> ServerConfig:
    require_server(config.path, name, list(config.servers))
    return config.servers[name]


def require_toolset(name: str | None, config: Config) -> None:
    if name is not None and (mistake := unknown_toolset(name, config)):
        raise CommandError(f"--toolset: {mistake}", WRONG_USAGE)


def only_toolset(name: str | None, config: Config) -> Config:
    """Returns a config that starts no server outside the toolset, if one is named."""
    require_toolset(name, config)
    return config if name is None else with_only_servers_of(name, config)


def run_to_exit(
    work: Callable[[], Awaitable[int]],
    *,
    if_stopped: int = FAILED,
    takes_signal: Callable[[int], bool] = lambda number: False,
) -> NoReturn:
    """Runs `work` under trio, and exits with the status that it returns.

    A signal for which `takes_signal` returns False cancels the work. Later signals do not interrupt
    its clean-up.
    """
    status = if_stopped

    async def main() -> None:
        nonlocal status
        with trio.open_signal_receiver(*_SIGNALS) as signals:
            async with trio.open_nursery() as nursery:

                async def stop_on_signal() -> None:
                    async for number in signals:
                        if not takes_signal(number):
                            break
                    nursery.cancel_scope.cancel()

                nursery.start_soon(stop_on_signal)
                status = await work()
                nursery.cancel_scope.cancel()

    terminal.interrupt_on_close()
    raise_descriptor_limit(_DESCRIPTORS)
    try:
        trio.run(main)
    except* (CommandError, Error, GaveUp, BrokenPipeError) as group:
        error = next(leaves(group))
    except* KeyboardInterrupt:  # A second Ctrl-C, delivered once the clean-up is over.
        error = SystemExit(status)
    else:
        error = SystemExit(status)
    finally:
        logs.flush()
    if isinstance(error, GaveUp | Error):
        raise CommandError(str(error), WRONG_USAGE if isinstance(error, ConfigError) else FAILED)
    raise error


def run_until_done(work: Callable[[], Awaitable[T]]) -> T:
    """Like `run_to_exit`, but returns the result of work that neither failed nor was stopped."""
    results: list[T] = []

    async def keep_result() -> int:
        results.append(await work())
        return 0

    with suppress(SystemExit):
        run_to_exit(keep_result)
    if not results:
        raise SystemExit(FAILED)
    return results[0]

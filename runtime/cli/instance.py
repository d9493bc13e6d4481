"""The commands for the instance that windows share: `attach`, `stop`, and the instance itself."""

import logging
import os
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Final, NoReturn

import attrs
import click

from runtime import logs, terminal
from runtime.attach import command, failed_start
from runtime.attach.starting import READY, naming_log
from runtime.attach.system import finish_detaching
from runtime.config import Config, from_table, load
from runtime.control.environment import adopt_environment, login_environment
from runtime.control.instances import Instance, ask, connect, log_file, running, start_lock
from runtime.control.lifetime import InstanceLifetime
from transports import files
from transports.jsonrpc import RpcError, read
from transports.storage import default_config

from .common import prepare, run_to_exit
from .control_requests import pid_option
from .errors import CommandError
from .parameters import config_argument, toolset_option
from .run import Serving, refuse_own_config

logger = logging.getLogger(__name__)

# Beyond the drain: the time in which servers are asked, told and then made to end.
EXIT_TIMEOUT: Final = 30.0
_TEMPORARY_FAILURE: Final = 75  # EX_TEMPFAIL.


@click.command()
@config_argument
@click.option(
    "--project",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="By default the client's first root, or else the current folder.",
)
@toolset_option
def attach(path: Path, project: Path | None, toolset: str | None) -> None:
    """Serve stdio from the one instance that runs CONFIG, and start that if need be."""
    sys.exit(command.attach(path, project, toolset))


@click.command()
@config_argument
@pid_option
def stop(path: Path, pid: int | None) -> None:
    """Let the calls in flight finish, and stop the instance that runs CONFIG."""
    if not running(path):
        with suppress(OSError), start_lock(path):
            pass  # One that was starting has now left its record.
    instances = [each for each in running(path) if pid in (None, each.pid)]
    if not instances:
        which = f"No instance with pid {pid}" if pid else "No instance"
        click.echo(f"{which} is running {click.format_filename(path)}.")
    stop_all(instances, lambda each: click.echo(f"Stopped the instance with pid {each.pid}."))


def stop_all(instances: list[Instance], report: Callable[[Instance], None]) -> None:
    """Returns when they and their servers have gone. Raises CommandError for those that stay."""
    problems = []
    for each in instances:
        kill = terminal.kill_command(each.pid)
        try:
            # An instance keeps this connection until its process ends.
            with suppress(ConnectionError, FileNotFoundError), connect(each) as connection:
                drain_timeout = read(ask(connection, "stop", {}), "drain_timeout", float) or 0
                connection.settimeout(drain_timeout + EXIT_TIMEOUT)
                connection.recv(1)
        except RpcError:
            problems.append(f"The instance is older than this command. Run `{kill}`.")
        except OSError:
            problems.append(f"The instance does not stop. End it with `{kill}`.")
        else:
            report(each)
    if problems:
        raise CommandError("\n".join(problems))


@click.command(hidden=True)
@click.argument("path", type=click.Path(path_type=Path))
@click.option("--service", is_flag=True)
def instance(path: Path, service: bool) -> None:
    """Run the shared instance. `runtime attach` and the service launch this."""
    stamp = failed_start.stamp_of(path)
    warnings: list[str] = []
    try:
        if service:
            with ExitStack() as starting:
                starting.enter_context(start_lock(path))
                _run(path, InstanceLifetime("service"), starting.close, warnings)
        finish_detaching(warnings.append)
        _run(path, InstanceLifetime("attach"), partial(_tell_window, READY), warnings)
    except (CommandError, OSError) as error:
        if not service:
            # The next window may get the lock before ours has heard the reason.
            failed_start.save(path, stamp, naming_log(str(error), path))
            _tell_window(str(error).encode(errors="replace"))
        raise error if isinstance(error, CommandError) else CommandError(str(error)) from None


def _run(
    path: Path, lifetime: InstanceLifetime, ready: Callable[[], None], warnings: list[str]
) -> NoReturn:
    logs.keep_in(log := log_file(path))
    refuse_own_config(path)
    # A service's PATH was chosen when it was installed, and a window's is mere chance.
    more_path = os.environ.get("PATH", "") if lifetime.started_by == "service" else ""
    adopt_environment(login_environment(os.environ, warnings.append, more_path))
    config = prepare(path, level=logging.INFO, read=load_or_empty)
    for warning in warnings:
        logger.warning("%s", warning)
    if lifetime.started_by == "service":
        replaced = [each for each in running(path) if each.started_by == "attach"]
        stop_all(replaced, lambda each: logger.info("Took over from pid %d", each.pid))
    serving = Serving(config, lifetime=lifetime, log=log, ready=ready)

    async def work() -> int:
        address = config.endpoint.http
        await (serving.serve_http(address) if address else serving.serve_windows())
        # A service manager starts again what has failed.
        return _TEMPORARY_FAILURE if lifetime.is_upgraded else 0

    run_to_exit(work, if_stopped=0, takes_signal=serving.takes_signal)


def load_or_empty(path: Path, environ: Mapping[str, str] = os.environ) -> Config:
    """The default config is there once `runtime add` has run, and is then loaded as any change."""
    now = time.time()
    if path == default_config() and not os.path.lexists(path):
        return attrs.evolve(from_table({"servers": {}}, path, environ), read_at=now)
    return load(path, environ)


def _tell_window(text: bytes) -> None:
    """Also lets go of the start lock, which is our stdin."""
    with suppress(OSError):  # The window has gone.
        os.write(1, text)
    with suppress(OSError):  # For the window's copy too, in case it is suspended.
        files.unlock(0)
    with open(os.devnull, "r+b") as nothing:
        for descriptor in 0, 1:
            os.dup2(nothing.fileno(), descriptor)

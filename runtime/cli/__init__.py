"""The `runtime` command."""

import click

from transports.identity import NAME, VERSION

from .login import login, logout
from .oneshot import call, check, tools
from .run import run


@click.group(name=NAME, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name=NAME)
def main() -> None:
    """Connect to all of your MCP servers, and serve them on one endpoint."""


for _command in run, check, tools, call, login, logout:
    main.add_command(_command)

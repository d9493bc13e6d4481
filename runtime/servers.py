"""From a server's entry in the config to the spec that its actor runs by."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from actors.connection import ServerSpec
from transports.link import Dial, Link, Unreachable
from transports.protocol import Era
from transports.sdk import open_sdk_server
from transports.stdio import Command, Warden, open_process, server_environment

from .config import LimitsConfig, ServerConfig


def make_spec(server: ServerConfig, limits: LimitsConfig, warden: Warden) -> ServerSpec:
    return ServerSpec(
        name=server.name,
        dial=_dial(server, warden),
        origin=server,
        remote=server.type not in ("stdio", "sdk"),
        disabled=server.disabled,
        era=None if server.protocol == "auto" else Era(server.protocol),
        prefix=server.prefix,
        include_tools=server.include_tools,
        exclude_tools=server.exclude_tools,
        roots=server.roots,
        connect_timeout=server.connect_timeout,
        request_timeout=server.request_timeout,
        call_timeout=server.call_timeout,
        max_calls=limits.calls_per_server,
        secrets=server.secrets,
    )


def _dial(server: ServerConfig, warden: Warden) -> Dial:
    if server.problem:
        return partial(_refuse, server.problem)
    if server.type == "stdio":
        env = server_environment(os.environ, server.inherit_env, server.env)
        return partial(
            open_process, Command([server.command, *server.args], env, server.cwd), warden
        )
    if server.type == "sdk":
        return partial(open_sdk_server, server.factory, server.cwd)
    return partial(_refuse, "this version does not connect to remote servers")


@asynccontextmanager
async def _refuse(reason: str) -> AsyncIterator[Link]:
    raise Unreachable(reason)
    yield

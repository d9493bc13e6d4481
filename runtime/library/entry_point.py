"""`open_runtime`, the entry point of the library."""

import logging
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Any, Unpack

import trio

from actors.approvals import AddApprover, Approver
from actors.kernel import GaveUp, background
from runtime.app.wiring import open_actors
from runtime.errors import Error

from .code_config import Server, make_config
from .handlers import HandlerOptions, Handlers
from .hooks import hooks_among
from .host import Bridge, Host
from .local_client import open_local_client

logger = logging.getLogger(__name__)


def open_runtime(
    config: str | os.PathLike[str] | None = None,
    *,
    servers: Mapping[str, Server] | None = None,
    settings: Mapping[str, Any] | None = None,
    **handlers: Unpack[HandlerOptions],
) -> AbstractAsyncContextManager[Host]:
    """Run the servers of a config file, of `servers`, or of both, for the length of a block.

    `settings` holds sections of a config, such as {"permissions": {"default": "ask"}}. Each
    replaces the file's section of that name.
    """
    return open_host(config, servers or {}, settings or {}, handlers, None)


@asynccontextmanager
async def open_host(
    file: str | os.PathLike[str] | None,
    servers: Mapping[str, Server],
    settings: Mapping[str, Any],
    given: Mapping[str, Any],
    bridge: Bridge | None,
) -> AsyncIterator[Host]:
    if unknown := given.keys() - HandlerOptions.__optional_keys__:
        raise TypeError(f"open_runtime() got an unexpected keyword argument {min(unknown)!r}")
    for name in "before_call", "after_call":
        if (function := given.get(name)) is not None and not callable(function):
            raise TypeError(f"{name} must be one function, not a {type(function).__name__}")
    if not trio.lowlevel.in_trio_task():
        raise Error("This open_runtime needs trio. With asyncio, import it from runtime.aio.")
    runner = bridge.outward if bridge else None
    config = await trio.to_thread.run_sync(make_config, file, servers, settings, runner)
    for warning in config.warnings if file is not None or servers else ():
        logger.warning("%s", warning)
    # The block's own exception is carried past our nurseries, and so leaves just as it was raised.
    raised: BaseException | None = None
    try:
        async with background() as answering:
            handlers = Handlers(given, runner, answering)
            async with (
                open_actors(
                    config,
                    roots_from=handlers.receive if "roots" in handlers.given else None,
                    sole_project=Path(),
                    own_hooks=hooks_among(handlers.given, handlers.run),
                ) as actors,
                open_local_client(
                    actors.endpoint, handlers.capabilities, handlers.answer
                ) as caller,
                background() as nursery,
            ):
                if "approval" in handlers.given:
                    actors.approvals.mailbox.post(
                        AddApprover(Approver("handler", handlers.approve))
                    )
                host = Host(actors, caller, nursery, bridge)
                try:
                    yield host
                except (Exception, KeyboardInterrupt, SystemExit) as error:
                    raised = error
                finally:
                    host._closed = True
    except GaveUp as error:
        raise Error(str(error)) from error
    finally:
        if raised:
            raise raised

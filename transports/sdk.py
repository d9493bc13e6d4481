"""The transport that runs a server of the official SDK in this process, behind a linked pair."""

import importlib
import inspect
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Final

import trio

from .decoder import decode_tolerantly
from .dial_settings import DialSettings
from .jsonrpc import (
    INVALID_REQUEST,
    Failure,
    Notification,
    Request,
    RpcError,
    Success,
    encode,
)
from .link import Dial, Link, LinkClosed, Unreachable
from .memory import MemoryLink, linked_pair

# Time for the server's lifespan to end once its input has closed.
_STOP_GRACE: Final = 2.0


def make_dial(settings: DialSettings) -> Dial:
    return partial(open_sdk_server, settings.factory, settings.folder)


@asynccontextmanager
async def open_sdk_server(factory: object, folder: Path | None) -> AsyncIterator[Link]:
    """Opens a link to an SDK server.

    `factory` is the server itself, or the "module:name" of a server or of a function that returns
    one.
    """
    # Importing the SDK takes about a second, which the event loop does not have.
    server = await trio.to_thread.run_sync(_build, factory, folder, abandon_on_cancel=True)
    ours, theirs = linked_pair()
    hosting = trio.CancelScope(shield=True)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_host, server, theirs, hosting)
        try:
            yield ours
        finally:
            ours.close()
            hosting.deadline = trio.current_time() + _STOP_GRACE


def _import(factory: str, folder: Path | None) -> object:
    if folder and str(folder) not in sys.path:
        sys.path.append(str(folder))
    module, _, name = factory.partition(":")
    try:
        importlib.invalidate_caches()
        found = importlib.import_module(module)
        for attribute in name.split("."):
            found = getattr(found, attribute)
        return found() if callable(found) else found
    except (Exception, SystemExit) as error:
        raise Unreachable(f"factory {factory} failed: {type(error).__name__}: {error}") from None


def _build(factory: object, folder: Path | None) -> Any:
    from mcp.server import MCPServer, Server

    server = _import(factory, folder) if isinstance(factory, str) else factory
    if isinstance(server, MCPServer):
        return server._lowlevel_server  # The SDK has no public way to it, and does the same.
    if isinstance(server, Server):
        return server
    if inspect.iscoroutine(server):
        server.close()
    raise Unreachable(
        f"factory {factory} gave a {type(server).__name__}; "
        "name an MCPServer or Server of the mcp package, or a plain function that returns one"
    )


async def _host(server: Any, link: MemoryLink, scope: trio.CancelScope) -> None:
    from mcp.shared.memory import create_client_server_memory_streams

    try:
        with scope:
            async with (
                create_client_server_memory_streams() as ((output, input), streams),
                trio.open_nursery() as nursery,
            ):
                nursery.start_soon(_forward_to_server, link, input)
                nursery.start_soon(_forward_from_server, output, link)
                await server.run(*streams, server.create_initialization_options())
                nursery.cancel_scope.cancel()
    except* (Exception, SystemExit) as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        link.close(f"it crashed: {type(error).__name__}: {error}")
    finally:
        link.close("it stopped")


async def _forward_to_server(link: MemoryLink, input: Any) -> None:
    from mcp.shared.message import SessionMessage
    from mcp.types import jsonrpc_message_adapter

    async with input:
        with suppress(LinkClosed):
            while isinstance(message := await link.receive(), _Sendable):
                try:
                    typed = jsonrpc_message_adapter.validate_json(encode(message))
                except ValueError:
                    if isinstance(message, Request):
                        refusal = RpcError(INVALID_REQUEST, "The SDK cannot read this request.")
                        link.send(Failure(message.id, refusal))
                else:
                    await input.send(SessionMessage(typed))


async def _forward_from_server(output: Any, link: MemoryLink) -> None:
    async for sent in output:
        text = sent.message.model_dump_json(by_alias=True, exclude_unset=True)
        with suppress(LinkClosed):
            link.deliver(decode_tolerantly(text.encode()))


_Sendable = Request | Notification | Success | Failure

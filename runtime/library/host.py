"""`Host`: a running runtime, as a program uses it. The endpoint treats it like any client."""

import functools
import inspect
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar

import attrs
import msgspec
import trio

from actors import errors
from actors.catalog import Kind, PersonCatalog
from actors.connection.pool import HANDOVER
from actors.endpoint import own_tools
from actors.endpoint.settings import FROM_HOOK_FUNCTION
from actors.kernel import Stopped, background
from actors.principal import LOCAL
from runtime.app.events import Event, Watcher
from runtime.app.listeners import listen
from runtime.app.status import ServerStatus
from runtime.app.wiring import Actors
from runtime.config import ConfigError, parse_address
from runtime.errors import Error, Interrupted, NotFound, RequestError, ServerUnavailable
from transports.jsonrpc import INVALID_PARAMS, Fields, RpcError, pack, raw, read
from transports.own_stdio import open_own_stdio
from transports.protocol import RESOURCE_NOT_FOUND

from .code_config import Server, with_server, without_server
from .functions import Runner
from .hooks import is_in_hook
from .local_client import LocalClient
from .results import Result
from .signatures import to_plain
from .tools import OnProgress, Progress, Tool

P = ParamSpec("P")
T = TypeVar("T")

_KINDS: Mapping[int, type[RequestError]] = {
    errors.UNAVAILABLE: ServerUnavailable,
    errors.BUSY: ServerUnavailable,
    errors.INTERRUPTED: Interrupted,
    errors.TIMED_OUT: Interrupted,
    RESOURCE_NOT_FOUND: NotFound,
}


@attrs.frozen
class Prompt:
    name: str
    description: str
    arguments: list[dict[str, Any]]


@attrs.frozen
class Resource:
    uri: str  # Of a template, with its {variables}.
    name: str
    description: str
    mime_type: str | None


class Bridge(Protocol):
    """Carries calls between a program on another event loop and the trio thread that serves it."""

    async def inward(self, call: Callable[[], Awaitable[T]]) -> T: ...

    async def outward(self, call: Callable[[], Awaitable[T]]) -> T: ...


def _on_trio(
    method: Callable[Concatenate["Host", P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Host", P], Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def wrapper(host: "Host", /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            if host._closed:
                raise Stopped
            if host._bridge and not trio.lowlevel.in_trio_run():
                return await host._bridge.inward(partial(method, host, *args, **kwargs))
            return await method(host, *args, **kwargs)
        except RpcError as error:
            raise _translated(error) from None
        except Stopped:
            raise Error("The runtime has stopped; use it within `open_runtime`.") from None

    return wrapper


def _translated(error: RpcError) -> RequestError:
    unknown = isinstance(error, errors.UnknownName)
    kind = NotFound if unknown else _KINDS.get(error.code, RequestError)
    return kind(str(error), error.code, read(error.fields, "data", object))


class Host:
    """A running runtime. `open_runtime` makes it."""

    def __init__(
        self, actors: Actors, caller: LocalClient, nursery: trio.Nursery, bridge: Bridge | None
    ) -> None:
        self._actors = actors
        self._caller = caller
        self._nursery = nursery
        self._bridge = bridge
        self._runner: Runner | None = bridge.outward if bridge else None
        self._token = trio.lowlevel.current_trio_token()
        self._changing = trio.Lock()
        self._closed = False

    @_on_trio
    async def tools(self) -> list[Tool]:
        """Return the tools that a model may see, once each server has connected or failed."""
        definitions = await self._list(Kind.TOOLS)
        listing = PersonCatalog(self._actors.catalog, LOCAL).snapshot.listings[Kind.TOOLS]
        tools = []
        for each in definitions:
            invoke = partial(self._invoke, name := each["name"])
            if name == own_tools.SCRIPT and self._actors.endpoint.settings.scripts:
                tools.append(Tool(each, None, invoke))
            elif entry := listing.in_any_variant(name):  # Else it has just been removed.
                tools.append(Tool({"description": ""} | each, entry.server, invoke))
        return tools

    @_on_trio
    async def call(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        progress: OnProgress | None = None,
    ) -> Result:
        """Call a tool. One that fails, or that is refused, gives a result with `is_error`."""
        catalog = self._actors.catalog
        if name not in catalog.snapshot.listings[Kind.TOOLS].routes:
            await catalog.wait_until(lambda snapshot: snapshot.has_listed_tool(name))
        encoded = msgspec.Raw(msgspec.json.encode(dict(arguments or {}), enc_hook=to_plain))
        params = {"name": raw(name), "arguments": encoded}
        if is_in_hook():
            params[FROM_HOOK_FUNCTION] = raw(True)
        if progress is None:
            return Result._of(await self._caller.request("tools/call", params))
        return Result._of(await self._call_with_progress(params, progress))

    @_on_trio
    async def prompts(self) -> list[Prompt]:
        return [
            Prompt(each["name"], each.get("description", ""), each.get("arguments", []))
            for each in await self._list(Kind.PROMPTS)
        ]

    @_on_trio
    async def get_prompt(
        self, name: str, arguments: Mapping[str, str] | None = None
    ) -> list[dict[str, Any]]:
        """Return a prompt's messages."""
        params = pack({"name": name, "arguments": dict(arguments or {})})
        return _objects(await self._caller.request("prompts/get", params), "messages")

    @_on_trio
    async def resources(self, *, templates: bool = False) -> list[Resource]:
        kind = Kind.TEMPLATES if templates else Kind.RESOURCES
        return [
            Resource(
                each[kind.key], each["name"], each.get("description", ""), each.get("mimeType")
            )
            for each in await self._list(kind)
        ]

    @_on_trio
    async def read_resource(self, uri: str) -> list[dict[str, Any]]:
        """Return a resource's contents, each with `text` or `blob`."""
        return _objects(
            await self._caller.request("resources/read", pack({"uri": uri})), "contents"
        )

    @_on_trio
    async def servers(self) -> list[ServerStatus]:
        """Return each server's status."""
        await trio.lowlevel.checkpoint()
        return self._actors.statuses()

    def events(self) -> AsyncIterator[Event]:
        """Iterate over the events from now on, until the runtime stops."""
        watcher = Watcher()
        if self._closed:
            return _EventStream(self, None)
        if trio.lowlevel.in_trio_run():
            self._actors.events.add(watcher)
        else:
            self._token.run_sync_soon(self._actors.events.add, watcher)
        return _EventStream(self, watcher)

    @_on_trio
    async def add_server(self, name: str, server: Server) -> None:
        async with self._changing:
            config = self._actors.config
            if name in config.server_names:
                raise ConfigError(
                    config.path, f"servers.{name}: there is one already; remove it first"
                )
            await self._actors.apply(with_server(config, name, server, self._runner))

    @_on_trio
    async def remove_server(self, name: str) -> None:
        """Remove a server, once its calls in flight have finished."""
        async with self._changing:
            if name not in self._actors.config.server_names:
                raise NotFound(f"No server is named {name}.", INVALID_PARAMS)
            connection = self._actors.pool[name]
            await self._actors.apply(without_server(self._actors.config, name))
        with trio.move_on_after(HANDOVER):
            await connection.gone.wait()

    @_on_trio
    async def serve_http(self, address: str = "127.0.0.1:8765") -> str:
        """Serve the endpoint until the runtime stops. Returns its URL at once."""
        config = self._actors.config
        try:
            parsed = parse_address(address)
        except ValueError as error:
            raise Error(f"{address}: {error}") from None
        listeners, url = await listen(config, parsed)
        self._nursery.start_soon(self._actors.endpoint.serve_http, listeners)
        return url

    @_on_trio
    async def serve_stdio(self) -> None:
        """Serve the client that launched this program, until it leaves."""
        async with open_own_stdio() as link:
            await self._actors.endpoint.serve_link(link)

    async def _invoke(
        self, name: str, arguments: Mapping[str, Any], progress: OnProgress | None
    ) -> Result:
        return await self.call(name, arguments, progress=progress)

    async def _list(self, kind: Kind) -> list[dict[str, Any]]:
        await self._actors.catalog.wait_until(lambda snapshot: snapshot.is_listed(kind))
        return _objects(await self._caller.request(kind.method, {}), kind.member)

    async def _call_with_progress(self, params: Fields, progress: OnProgress) -> Fields:
        sender, receiver = trio.open_memory_channel[Fields](math.inf)

        async def report(update: Fields) -> None:
            numbers = read(update, "progress", float) or 0.0, read(update, "total", float)
            if inspect.isawaitable(
                pending := progress(Progress(*numbers, read(update, "message", str)))
            ):
                await pending

        async def request() -> None:
            with sender:
                results.append(await self._caller.request("tools/call", params, sender.send_nowait))

        results: list[Fields] = []
        async with background() as nursery:
            nursery.start_soon(request)
            async for update in receiver:
                await (self._runner(partial(report, update)) if self._runner else report(update))
        return results[0]

    @_on_trio
    async def _next_event(self, watcher: Watcher) -> Event | None:
        return await anext(watcher.receiver, None)


class _EventStream:
    def __init__(self, host: Host, watcher: Watcher | None) -> None:
        self._host = host
        self._watcher = watcher

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        with suppress(Error):
            if self._watcher and (event := await self._host._next_event(self._watcher)):
                return event
        raise StopAsyncIteration


def _objects(result: Fields, key: str) -> list[dict[str, Any]]:
    return read(result, key, list[dict[str, Any]]) or []

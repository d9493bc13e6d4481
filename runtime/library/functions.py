"""Python functions as tools, and the in-process server that offers them."""

import inspect
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from functools import cached_property, partial
from typing import Any, Final, Generic, ParamSpec, TypeAlias, TypeVar, overload

import msgspec
import trio

from actors.catalog.schemas import OriginalNames, TooManyValues, make_portable
from actors.kernel import leaves
from actors.kernel.threads import MAX_THREADS, Threads
from runtime.errors import ToolError
from transports.in_process import InProcessHandler, Invocation, constant, open_hosted
from transports.jsonrpc import INVALID_PARAMS, Fields, RpcError, pack, raw, read
from transports.link import Link
from transports.protocol import ALWAYS_LOAD, SEARCH_HINT, failure, text_result

from .results import Result
from .signatures import Signature, to_plain
from .tools import OnProgress, Progress, Tool

logger = logging.getLogger(__name__)

P = ParamSpec("P")
R = TypeVar("R")
# Awaits a function of the user's, on the event loop that it was written for.
Runner: TypeAlias = Callable[[Callable[[], Awaitable[Any]]], Awaitable[Any]]

_DIRECT_CALLS: Final = Threads("direct calls of tools")


class Context:
    """The context of one call. A tool gets it in a parameter of this type, outside its schema."""

    def __init__(
        self, report: Callable[[float, float | None, str | None], object], caller: Any
    ) -> None:
        self._report = report
        self._caller = caller
        self._token = trio.lowlevel.current_trio_token() if trio.lowlevel.in_trio_run() else None

    def progress(
        self, progress: float, total: float | None = None, message: str | None = None
    ) -> None:
        """Tell the caller how far the work has come. Safe from any thread."""
        if self._token is None or trio.lowlevel.in_trio_run():
            self._report(progress, total, message)
        else:
            self._token.run_sync_soon(self._report, progress, total, message)


class FunctionTool(Tool, Generic[P, R]):
    """A tool made by `@tool`. It can still be called as the original function."""

    def __init__(self, function: Callable[P, R], definition: Mapping[str, Any]) -> None:
        self._function = function
        self._is_async = inspect.iscoroutinefunction(function)
        self._signature = signature = Signature(function, Context)
        whole = {
            "name": getattr(function, "__name__", None),
            "description": inspect.getdoc(function) or "",
            "inputSchema": signature.input_schema,
            "outputSchema": signature.output_schema,
        } | {key: value for key, value in definition.items() if value}
        super().__init__(
            {k: v for k, v in whole.items() if v is not None}, None, self._call_directly
        )

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def _validation_error(self, arguments: bytes) -> str | None:
        try:
            self._signature.arguments(arguments)
        except (msgspec.DecodeError, RecursionError) as error:
            return self._invalid_message(error)
        return None

    def _invalid_message(self, error: Exception) -> str:
        return f"Invalid arguments for {self.name}: {error}"

    async def _call_directly(
        self, arguments: Mapping[str, Any], progress: OnProgress | None
    ) -> Result:
        context = Context(lambda *values: progress and progress(Progress(*values)), None)
        try:
            data = await names.restore(raw(arguments)) if (names := self._names) else raw(arguments)
        except TooManyValues as error:
            return Result._of(failure(str(error)))
        return Result._of(await self._run(data, lambda: context))

    @cached_property
    def _names(self) -> OriginalNames | None:
        return make_portable(self.input_schema).names

    async def _run(
        self,
        data: bytes | msgspec.Raw,
        context: Callable[[], Context],
        runner: Runner | None = None,
        limiter: trio.CapacityLimiter | None = None,
    ) -> Fields:
        try:
            arguments = self._signature.arguments(data)
        except (msgspec.DecodeError, RecursionError) as error:
            return failure(self._invalid_message(error))
        if self._signature.context:
            arguments[self._signature.context] = context()
        call: Callable[[], Any] = partial(self._function, **arguments)
        try:
            if self._is_async:
                value = await (runner(call) if runner else call())
            elif trio.lowlevel.in_trio_run():
                value = await trio.to_thread.run_sync(
                    call, abandon_on_cancel=True, limiter=limiter or _DIRECT_CALLS.limiter
                )
            else:  # Called by an asyncio program, with no runtime between.
                import asyncio

                value = await asyncio.to_thread(call)
            return _as_result(value)
        except (Exception, SystemExit) as raised:
            if isinstance(cause := next(leaves(raised)), ToolError):
                return failure(_encodable(str(cause)))
            logger.debug("The tool %s failed", self.name, exc_info=True)
            return failure(_encodable(f"{type(cause).__name__}: {cause}"))


def _encodable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="replace").decode()


def _as_result(value: object) -> Fields:
    if isinstance(value, str):
        return text_result(_encodable(value))
    if isinstance(value, Result):
        return value._fields
    if value is None:
        return pack({"content": []})
    data = msgspec.json.encode(value, enc_hook=to_plain)
    result = text_result(data.decode())
    return result | {"structuredContent": msgspec.Raw(data)} if data[:1] == b"{" else result


@overload
def tool(function: Callable[P, R], /) -> FunctionTool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    title: str | None = None,
    read_only: bool | None = None,
    destructive: bool | None = None,
    idempotent: bool | None = None,
    open_world: bool | None = None,
    annotations: Mapping[str, Any] | None = None,
    search_hint: str | None = None,
    always_load: bool = False,
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    title: str | None = None,
    read_only: bool | None = None,
    destructive: bool | None = None,
    idempotent: bool | None = None,
    open_world: bool | None = None,
    annotations: Mapping[str, Any] | None = None,
    search_hint: str | None = None,
    always_load: bool = False,
) -> Any:
    """Make a tool of a function. A plain one runs in a thread."""
    hints = {
        "readOnlyHint": read_only,
        "destructiveHint": destructive,
        "idempotentHint": idempotent,
        "openWorldHint": open_world,
    }
    definition = {
        "name": name,
        "description": description,
        "title": title,
        "annotations": {**(annotations or {}), **{k: v for k, v in hints.items() if v is not None}},
        "_meta": {
            k: v for k, v in {SEARCH_HINT: search_hint, ALWAYS_LOAD: always_load}.items() if v
        },
    }
    if function is None:
        return partial(FunctionTool, definition=definition)
    return FunctionTool(function, definition)


class InProcessServer:
    """Serves functions with no process and no socket."""

    def __init__(
        self, tools: Iterable[Callable[..., Any]], *, instructions: str | None = None
    ) -> None:
        self._instructions = instructions
        self._tools: dict[str | None, FunctionTool[..., Any]] = {}
        for each in tools:
            made = each if isinstance(each, FunctionTool) else tool(each)
            if self._tools.setdefault(made.name, made) is not made:
                raise ValueError(f"two tools are named {made.name}; give one another `name`")

    def _open(
        self, runner: Runner | None = None, more: Mapping[str, InProcessHandler] = {}
    ) -> AbstractAsyncContextManager[Link]:
        # Its own, so that this server's slow functions hold up nothing else.
        limiter = trio.CapacityLimiter(MAX_THREADS)

        async def call(invocation: Invocation) -> Fields:
            if not (found := self._tools.get(read(invocation.params, "name", str))):
                raise RpcError(INVALID_PARAMS, "Unknown tool.")
            arguments = invocation.params.get("arguments")
            context = partial(Context, invocation.progress, invocation.context)
            given = b"{}" if arguments is None or arguments == _NULL else arguments
            return await found._run(given, context, runner, limiter)

        listing = constant({"tools": [each.definition for each in self._tools.values()]})
        return open_hosted({"tools/list": listing, "tools/call": call, **more}, self._instructions)


_NULL = msgspec.Raw(b"null")

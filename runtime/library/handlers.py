"""The host program's handlers, which answer approvals and servers' requests, and judge calls."""

import inspect
import logging
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar

import attrs
import msgspec
import trio

from actors.approvals import ApprovalAnswer, ApprovalRequest
from actors.connection import InputRequest, ServerMessage
from actors.kernel.threads import MAX_THREADS
from transports.jsonrpc import INTERNAL_ERROR, Fields, RpcError, pack, raw

from .functions import Runner

logger = logging.getLogger(__name__)

T = TypeVar("T")
Either: TypeAlias = T | Awaitable[T]


@attrs.frozen
class Approval:
    """A call that waits for approval."""

    client: str
    tool: str
    arguments: Mapping[str, Any]


class HandlerOptions(TypedDict, total=False):
    on_approval: Callable[[Approval], Either[bool | Literal["deny", "once", "always"] | None]]
    on_elicitation: Callable[[dict[str, Any]], Either[Mapping[str, Any]]]
    on_sampling: Callable[[dict[str, Any]], Either[Mapping[str, Any]]]
    on_roots: Callable[[], Either[Iterable[str | os.PathLike[str]]]]
    before_call: Callable[[dict[str, Any]], Either[bool | dict[str, Any]]]
    after_call: Callable[[dict[str, Any]], Either[bool | dict[str, Any]]]


_CAPABILITIES: dict[str, object] = {
    "elicitation": {"form": {}, "url": {}},
    "sampling": {},
    "roots": {},
}


class Handlers:
    def __init__(
        self, given: Mapping[str, Any], runner: Runner | None, nursery: trio.Nursery
    ) -> None:
        self.given = {
            name.removeprefix("on_"): each
            for name, each in given.items()
            if each or callable(each)  # One that is also an empty collection is false.
        }
        # One each, so that approvals that wait for a person do not hold up a request for roots.
        self._limiters = {name: trio.CapacityLimiter(MAX_THREADS) for name in self.given}
        self._runner = runner
        self._nursery = nursery

    @property
    def capabilities(self) -> dict[str, object]:
        return {name: offer for name, offer in _CAPABILITIES.items() if name in self.given}

    async def run(self, name: str, *arguments: object) -> Any:
        """Call a handler. A plain function runs in a thread, where it may block on a person."""
        function = self.given[name]
        call = partial(function, *arguments)
        if inspect.iscoroutinefunction(function):
            return await (self._runner(call) if self._runner else call())
        value = await trio.to_thread.run_sync(
            lambda: [call()], abandon_on_cancel=True, limiter=self._limiters[name]
        )
        if inspect.isawaitable(pending := value[0]):
            return await (self._runner(lambda: pending) if self._runner else pending)
        return pending

    async def approve(self, request: ApprovalRequest) -> ApprovalAnswer | None:
        approval = Approval(request.client, request.tool, msgspec.json.decode(request.arguments))
        answer = await self.run("approval", approval)
        if isinstance(answer, bool):
            return ApprovalAnswer.ONCE if answer else ApprovalAnswer.DENY
        return None if answer is None else ApprovalAnswer(answer)

    async def answer(self, method: str, params: Fields) -> Fields:
        name = method.partition("/")[0]
        if method == "roots/list":
            return pack({"roots": [{"uri": _uri(each)} for each in await self.run(name)]})
        return pack(await self.run(name, msgspec.json.decode(raw(params))))

    def receive(self, message: ServerMessage) -> None:
        """Take a shared server's request for roots, which belongs to no call."""

        async def reply_to(request: InputRequest) -> None:
            try:
                request.reply.succeed(await self.answer(request.method, request.params))
            except Exception:
                logger.exception("The handler for roots failed")
                request.reply.fail(RpcError(INTERNAL_ERROR, "The client failed to answer."))

        if isinstance(message, InputRequest):
            self._nursery.start_soon(reply_to, message)


def _uri(root: str | os.PathLike[str]) -> str:
    return root if isinstance(root, str) and "://" in root else Path(root).absolute().as_uri()

"""Running one hook, a tool or a function, within its timeout."""

import itertools
import logging
from collections.abc import MutableMapping
from typing import Final

import msgspec
import trio

from actors.display import one_line
from actors.kernel import Scheduler
from actors.permissions import NamedTool
from actors.token_bucket import TokenBucket
from transports.backoff import Backoff
from transports.jsonrpc import Fields, raw, read, size_of

from ..client_lifetimes import ClientLifetimes
from ..request import ClientRequest
from ..settings import CallHook, HookFunction
from .contract import HookAnswer, HookBusy, HookFailed, read_answer
from .queue import HookQueue
from .tool_calls import HookTools

logger = logging.getLogger(__name__)

_WHILE_BUSY: Final = Backoff(first=0.05, longest=2.0)
_MAX_SAID: Final = 2000


class HookRunner:
    def __init__(
        self,
        hook: CallHook,
        tools: HookTools,
        lifetimes: ClientLifetimes,
        scheduler: Scheduler,
        queues: MutableMapping[object, HookQueue],
    ) -> None:
        self.hook = hook
        self._tools = tools
        self._lifetimes = lifetimes
        place = hook.target.server if isinstance(hook.target, NamedTool) else id(hook.target)
        self._queue = queues.setdefault(place, HookQueue(scheduler))
        self._warnings = TokenBucket(burst=10, per_second=0.1)

    async def ask(self, request: ClientRequest, arguments: Fields) -> HookAnswer:
        """Raises HookFailed."""
        try:
            return read_answer(await self._answer_in_time(request, arguments), self.hook.phase)
        except HookFailed as failure:
            if self._warnings.take():
                logger.warning("The hook %s failed: %s", self.hook.name, failure.cause)
                if failure.said:
                    logger.debug("It said: %s", one_line(failure.said, _MAX_SAID))
            raise

    async def _answer_in_time(self, request: ClientRequest, arguments: Fields) -> Fields:
        timeout, was_busy = self.hook.timeout, False

        async def work() -> Fields:
            nonlocal was_busy
            pauses = map(_WHILE_BUSY.pause, itertools.count())
            while True:
                try:
                    return await self._call(request, arguments)
                except HookBusy:
                    was_busy = True
                await trio.sleep(next(pauses))

        client, size = self._lifetimes.of(request), size_of(arguments)
        try:
            return await self._queue.run(client, request.shares, size, timeout, work)
        except trio.TooSlowError:
            if was_busy:
                raise HookBusy from None
            raise HookFailed(f"it gave no answer in {timeout:g} s") from None

    async def _call(self, request: ClientRequest, arguments: Fields) -> Fields:
        if isinstance(target := self.hook.target, NamedTool):
            return await self._tools.call(target, arguments, request)
        return await _call_function(target, arguments)


async def _call_function(function: HookFunction, arguments: Fields) -> Fields:
    try:
        returned = await function(msgspec.json.decode(raw(arguments)))
        answer = read({"answer": raw(returned)}, "answer", Fields)
    except Exception as error:
        logger.debug("A hook raised an exception", exc_info=True)
        raise HookFailed(f"it raised {type(error).__name__}") from None
    if answer is None:
        raise HookFailed("its answer must be an object")
    return answer

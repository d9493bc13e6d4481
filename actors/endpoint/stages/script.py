"""The script stage, which answers `run_script`. The script's calls pass all the stages anew."""

import itertools
from collections.abc import AsyncIterator, Callable, MutableMapping
from contextlib import asynccontextmanager
from typing import Final

import attrs
import trio

from actors import errors
from actors.kernel import background
from actors.permissions import ClientLifetime
from transports.jsonrpc import Notification, pack, read
from transports.protocol import PROGRESS, failure
from transports.stdio import Launcher

from .. import own_tools
from ..active_requests import Waiting
from ..client_lifetimes import ClientLifetimes
from ..request import ClientRequest
from ..scripts.calls import ScriptCalls
from ..scripts.run import ScriptRun
from ..settings import ScriptSettings
from .context import CallContext
from .paging import PagingStage

MAX_CODE: Final = 100_000  # Characters.
MAX_WAIT_TO_START: Final = 60.0
PROGRESS_INTERVAL: Final = 5.0


@attrs.frozen
class ScriptStage:
    _settings: ScriptSettings
    _launcher: Launcher
    _dispatch: Callable[[ClientRequest], None]
    _lifetimes: ClientLifetimes
    _limiters: MutableMapping[ClientLifetime, trio.CapacityLimiter]
    _paging: PagingStage | None

    def run(self, call: CallContext) -> Waiting | None:
        if call.name != own_tools.SCRIPT:
            return None
        code = read(call.arguments, "code", str)
        if call.request.parent:
            refusal = "A script cannot run another. Define a function instead."
        elif not code:
            refusal = "Give the script as a string, in the argument `code`."
        elif len(code) > MAX_CODE:
            refusal = f"A script may have {MAX_CODE:,} characters. Have it fetch its data by calls."
        else:
            return self._run(call, code)
        call.request.answer(failure(refusal))
        return None

    async def _run(self, call: CallContext, code: str) -> None:
        request = call.request
        calls = ScriptCalls(request, self._dispatch)
        request.when_ended(lambda _: calls.end())
        script = ScriptRun(self._settings, calls)
        # The usual errors would not say which calls have run.
        request.script_failure = script.failure
        async with background() as nursery:
            nursery.start_soon(_report_progress, request, calls)
            async with self._room_for(request):
                call.result = await script.result(code, self._launcher)
        if self._paging:
            self._paging.run(call)
        request.answer(call.result)

    @asynccontextmanager
    async def _room_for(self, request: ClientRequest) -> AsyncIterator[None]:
        """A client's scripts queue for half of all places, since clients may be one principal."""
        share = request.shares.scripts
        limiter = self._limiters.setdefault(self._lifetimes.of(request), trio.CapacityLimiter(1))
        limiter.total_tokens = max(share.quota.total // 2, 1)
        with trio.move_on_after(MAX_WAIT_TO_START) as waiting:
            await limiter.acquire()
        if waiting.cancelled_caught:
            raise errors.share_used("`limits.scripts`")
        try:
            if not share.take():
                raise errors.share_used("`limits.scripts`")
            try:
                yield
            finally:
                share.give_back()
        finally:
            limiter.release()


async def _report_progress(request: ClientRequest, calls: ScriptCalls) -> None:
    """Keep a client's timeout from running out."""
    for number in itertools.count(1):
        await trio.sleep(PROGRESS_INTERVAL)
        if token := request.meta.get("progressToken"):
            params = {"progressToken": token, "progress": number}
            message = f"Calls that the script has made: {len(calls)}"
            request.emit(Notification(PROGRESS, pack(params | {"message": message})))

"""The requests in progress, and the tasks of those that have to wait for something.

Most requests never wait, and get no task. A step of work on a request is therefore a plain
function. If it has to wait, it returns a coroutine, which `run` finishes in a task. An exception
in either becomes that request's answer, and touches no other.
"""

import logging
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Final, TypeAlias, TypeVarTuple

import trio

from actors import errors
from actors.kernel import Scheduler, Stopped
from transports.http.connection import SMALL_REQUEST
from transports.jsonrpc import RpcError, internal_error

from .request import ClientRequest

logger = logging.getLogger(__name__)

Args = TypeVarTuple("Args")

# The rest of a step that has to wait. It must be awaited.
Waiting: TypeAlias = Coroutine[Any, Any, None]


# About what the objects that track one request take.
_OVERHEAD: Final = 4096


def memory_for(size: int) -> int:
    """Return what a request of this size counts for. It is held as received, and as sent on."""
    return 2 * size + _OVERHEAD


class ActiveRequests:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._active: set[ClientRequest] = set()
        self._waiters = trio.lowlevel.ParkingLot()

    def __len__(self) -> int:
        return len(self._active)

    def admit(self, request: ClientRequest) -> None:
        """Count a request in its principal's shares until it ends. Raises RpcError."""
        shares = request.shares
        if not shares.calls.take():
            raise errors.share_used("`limits.calls`")
        if not shares.memory.take(memory_for(request.size)):
            shares.calls.give_back()
            raise errors.share_used(errors.MEMORY)
        self._active.add(request)
        request.when_ended(self._ended)

    def count_retry(self, request: ClientRequest, retry: ClientRequest) -> None:
        """Count a retry as part of the request that it resumes. Raises RpcError."""
        if request.status.has_ended:
            return
        memory, added = request.shares.memory, memory_for(retry.size) - _OVERHEAD
        if not (retry.size <= SMALL_REQUEST or memory.make_room(added)):
            raise errors.share_used(errors.MEMORY)
        memory.add(added)
        request.size += retry.size

    def discard(self, request: ClientRequest) -> None:
        """Stop counting a request as a call. Its memory still counts."""
        if request in self._active:
            self._active.remove(request)
            request.shares.calls.give_back()
        if self._waiters:
            self.wake_waiters()

    @contextmanager
    def not_counting(self, request: ClientRequest) -> Iterator[None]:
        """Let a request take no room and hold up no drain, while only its client has work to do."""
        self.discard(request)
        try:
            yield
        finally:
            if not (request.status.has_ended or request.task):
                self._active.add(request)
                request.shares.calls.add()

    def wake_waiters(self) -> None:
        self._waiters.unpark_all()

    def have_ended(self, requests: Iterable[object]) -> bool:
        return self._active.isdisjoint(requests)

    async def wait_until(self, condition: Callable[[], bool]) -> None:
        """Wait for a condition that comes about when some request ends or is parked."""
        while not condition():
            await self._waiters.park()

    def run(
        self, request: ClientRequest, step: Callable[[*Args], Waiting | None], *args: *Args
    ) -> None:
        try:
            waiting = step(*args)
        except Exception as error:
            return request.answer(_as_rpc_error(error, request))
        if waiting:
            scope = trio.CancelScope()
            request.when_ended(lambda _: scope.cancel())
            self._scheduler.spawn(_finish, request, waiting, scope)

    def stop(self) -> None:
        for request in list(self._active):
            failure = request.script_failure
            request.answer(
                failure("The runtime stopped.") if failure else errors.busy("The endpoint")
            )

    def _ended(self, request: ClientRequest) -> None:
        request.shares.memory.give_back(memory_for(request.size))
        self.discard(request)


async def _finish(request: ClientRequest, waiting: Waiting, scope: trio.CancelScope) -> None:
    try:
        with scope:
            await waiting
    except Exception as error:
        request.answer(_as_rpc_error(error, request))


def _as_rpc_error(error: Exception, request: ClientRequest) -> RpcError:
    if isinstance(error, RpcError):
        # Its traceback holds the request, which is about to hold it.
        return error.with_traceback(None)
    if isinstance(error, Stopped):
        return errors.busy("The server")
    logger.error("A %s request failed", request.method[:100], exc_info=error)
    return internal_error()

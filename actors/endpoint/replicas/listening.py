"""A `subscriptions/listen` whose parts live on several replicas. Its client sees one stream."""

import itertools
from collections.abc import Awaitable, Callable, Sequence
from typing import Final, NamedTuple

import trio

from actors import errors
from transports.backoff import Backoff
from transports.cluster.pair import ReplicaGone
from transports.cluster.stream import ReplicaStream
from transports.jsonrpc import (
    INVALID_PARAMS,
    Fields,
    Notification,
    Request,
    RpcError,
    answer_of,
    members,
    pack,
    raw,
    read,
)

from ..active_requests import ActiveRequests
from ..notifier import Notifier, notify_listener
from ..request import ClientRequest
from .exchange import ReplicaExchange
from .placement import TASK_GONE

_ACKNOWLEDGED: Final = "notifications/subscriptions/acknowledged"
_WHILE_UNREAD: Final = Backoff(first=0.05, longest=5.0)


class ListenPart(NamedTuple):
    open: Callable[[], Awaitable[ReplicaStream]]  # Raises ReplicaGone or RpcError.
    wanted: Fields


class SplitListen:
    """It ends when any part does, so that its client listens again.

    Tasks whose home has gone are left out of the acknowledgement, as unknown ones are.
    """

    def __init__(
        self, request: ClientRequest, requests: ActiveRequests, notifier: Notifier
    ) -> None:
        self._request = request
        self._requests = requests
        self._notifier = notifier
        self._accepted: list[Fields] = []
        self._due = 0
        self._acknowledged = trio.Event()

    async def run(self, parts: Sequence[ListenPart]) -> None:
        self._due = len(parts)
        async with trio.open_nursery() as nursery:
            for part in parts:
                nursery.start_soon(self._run_part, part)

    async def _run_part(self, part: ListenPart) -> None:
        request = self._request
        try:
            with ReplicaExchange(await part.open(), request.client) as exchange:
                params = request.params | {"notifications": raw(part.wanted)}
                await exchange.send(
                    Request(request.id, request.method, params), request.headers or {}
                )
                while isinstance(message := await exchange.receive(), Request | Notification):
                    await self._take(message)
            request.answer(answer_of(message) if message else errors.cancelled())
        except ReplicaGone as gone:
            if self._due == 1 and not self._accepted:
                request.answer(errors.home_gone(gone, *TASK_GONE))
            else:
                self._part_decided()
        except RpcError as error:
            request.answer(error)

    async def _take(self, message: Request | Notification) -> None:
        if message.method == _ACKNOWLEDGED:
            self._accepted.append(members(message.params, "notifications"))
            self._part_decided()
            return await self._acknowledged.wait()
        # The home counts a task's result as read, so it must not be dropped here.
        for failures in itertools.count():
            if self._request.emit(message):
                return
            await trio.sleep(_WHILE_UNREAD.pause(failures))

    def _part_decided(self) -> None:
        request = self._request
        self._due -= 1
        if self._due or request.status.has_ended:
            return
        ids = [id for each in self._accepted for id in read(each, "taskIds", list[str]) or ()]
        accepted = {key: value for each in self._accepted for key, value in each.items()}
        params = pack({"notifications": accepted | pack({"taskIds": ids or None})})
        if not notify_listener(request, _ACKNOWLEDGED, params):
            reason = "subscriptions/listen must accept text/event-stream."
            return request.answer(RpcError(INVALID_PARAMS, reason))
        request.listen()
        self._requests.discard(request)
        self._notifier.add_listener(request, set())  # It is to end as other listeners do.
        self._acknowledged.set()

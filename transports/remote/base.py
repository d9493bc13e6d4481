"""The base of the HTTP links: a task for each message sent, and one inbox for all that arrives."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Final, Self, TypeGuard

import trio

from ..decoder import Batch
from ..faults import link_failure, run_link_task
from ..jsonrpc import Id, Message, Notification, Request, Response, read_id
from ..link import Delivery, Incoming, Link, LinkClosed, Lost, Unauthorized, Unreachable
from ..protocol import CANCELLED, CLIENT_METHODS
from ..quota import Share
from .client import Forbidden, HttpClient, RemoteResponse
from .connection import ConnectionFailed, NoDescriptors
from .inbox import Inbox
from .target import Remote

MAX_ERRORS_IN_A_ROW: Final = 3
_CONGESTED_AT: Final = 10_000
BUSY_STATUSES: Final = 429, 503
# Thousands of calls may be cancelled at once, and each POST takes a connection.
_ONE_WAY_POSTS: Final = 16
# When a link must end, the requests in flight get this long to receive their responses.
_DRAIN_TIMEOUT: Final = 2.0
_CLOSE_TIMEOUT: Final = 1.0
# POSTs can overtake each other. Messages sent after one of these wait for it, for a limited time.
_BARRIERS: Final = frozenset({"notifications/initialized", "logging/setLevel"})
_BARRIER_WAIT: Final = 2.0
# These follow each time-out, so they neither add to the count of errors nor reset it.
_AFTER_SILENCE: Final = CANCELLED, "ping", "server/discover"

Outgoing = Message | list[Response]


class SessionExpired(LinkClosed):
    """The server no longer knows our session."""


class HttpLink(Link):
    """A link that sends each message in a POST of its own. Subclasses implement `_post`."""

    def __init__(self, remote: Remote, nursery: trio.Nursery) -> None:
        self._remote = remote
        self._nursery = nursery
        self._http = HttpClient(remote, self._start_task)
        self._inbox = Inbox()
        self._one_way_posts = trio.Semaphore(_ONE_WAY_POSTS)
        self._end: LinkClosed | None = None
        self._in_flight = 0
        self._calls: set[str] = set()  # The ids of clients' requests that await a response.
        self._errors = 0  # In a row.
        self._last_error: tuple[float, ConnectionFailed | None] = -math.inf, None
        self._reached = False
        self._barrier: trio.Event | None = None

    @classmethod
    @asynccontextmanager
    async def open(cls, remote: Remote) -> AsyncIterator[Self]:
        async with trio.open_nursery() as nursery:
            link = cls(remote, nursery)
            try:
                await link._after_open()
                yield link
            finally:
                with trio.move_on_after(_CLOSE_TIMEOUT, shield=True):
                    await run_link_task(link._before_close, link._close)
                link._close(LinkClosed("the link was closed"))
                nursery.cancel_scope.cancel()
                with trio.move_on_after(_CLOSE_TIMEOUT, shield=True):
                    await link._http.aclose()

    async def _after_open(self) -> None:
        """Prepares the link before it is used."""

    async def _before_close(self) -> None:
        """Tells the server that the link is about to close, if the transport has a way to."""

    async def _post(self, message: Outgoing) -> None:
        raise NotImplementedError

    def _start_task(self, task: Callable[[], Awaitable[object]]) -> None:
        self._nursery.start_soon(run_link_task, task, self._close)

    @property
    def congested(self) -> bool:
        return self._in_flight >= _CONGESTED_AT

    def send(self, message: Outgoing, /) -> None:
        if self._end:
            raise LinkClosed(str(self._end))
        self._in_flight += 1
        if _is_call(message):
            self._calls.add(str(message.id))
        elif isinstance(message, Notification) and message.method == CANCELLED:
            self._forget_call(read_id(message.params, "requestId"))
        passed = trio.Event() if getattr(message, "method", None) in _BARRIERS else None
        self._nursery.start_soon(self._send_in_order, message, self._barrier, passed)
        if passed is not None:
            self._barrier = passed

    async def receive(self) -> Incoming:
        return await self._inbox.receive()

    def charge_to(self, memory: Share | None) -> None:
        self._http.memory = memory

    async def _send_in_order(
        self, message: Outgoing, barrier: trio.Event | None, passed: trio.Event | None
    ) -> None:
        """Posts a message once `barrier` is set, and sets `passed` afterwards."""
        began = trio.current_time()
        try:
            if barrier is not None and not barrier.is_set():
                with trio.move_on_after(_BARRIER_WAIT):
                    await barrier.wait()
            if isinstance(message, Request):
                await self._post(message)
            else:
                async with self._one_way_posts:
                    await self._post(message)
        except ConnectionFailed as error:
            if self._reached:
                self._report_lost(message, str(error), _delivery_after(error))
            if not (self._reached and getattr(message, "method", None) in _AFTER_SILENCE):
                self._note_error(error, began)
        except (Forbidden, Unreachable) as error:
            if isinstance(error, Unreachable) and not self._reached:
                self._close(error)
            self._report_lost(message, str(error), Delivery.DID_NOT_RUN)
        except (SessionExpired, Unauthorized) as error:
            if self._reached:
                self._report_lost(message, str(error), Delivery.TURNED_AWAY)
            self._close_when_drained(error)
        except Exception as error:
            self._close(link_failure(error))
        finally:
            self._in_flight -= 1
            self._close_if_failing()
            if passed is not None:
                passed.set()
            if self._end and not self._in_flight:
                self._close(self._end)

    def _deliver(self, incoming: Incoming) -> None:
        self._inbox.deliver(incoming)
        for each in incoming.items if isinstance(incoming, Batch) else (incoming,):
            if isinstance(each, Lost):
                self._forget_call(each.id)
            elif not isinstance(each, Request | Notification) and str(each.id) in self._calls:
                self._forget_call(each.id)
                self._errors = 0

    def _forget_call(self, id: Id | None) -> None:
        self._calls.discard(str(id))  # As text, since a sloppy server echoes 7 as "7".

    def _is_patient(self, message: Outgoing) -> bool:
        return self._remote.patient_calls and _is_call(message)

    def _report_status(self, message: Outgoing, response: RemoteResponse, reason: str) -> None:
        """Reports a request whose HTTP response is no JSON-RPC response, or says "busy"."""
        if isinstance(message, Request):
            busy = response.status in BUSY_STATUSES
            delivery = Delivery.BUSY if busy else Delivery.MAY_HAVE_RUN
            retry_after = response.retry_after if busy else None
            self._deliver(Lost(message.id, reason, delivery, retry_after, response.status))

    def _report_lost(
        self, message: Outgoing, reason: str, delivery: Delivery = Delivery.MAY_HAVE_RUN
    ) -> None:
        if isinstance(message, Request):
            self._deliver(Lost(message.id, reason, delivery))

    def _note_response(self, to: Outgoing | None = None) -> None:
        self._reached = True
        if getattr(to, "method", None) not in _AFTER_SILENCE:
            self._errors = 0

    def _note_error(self, error: ConnectionFailed, began: float) -> None:
        """Counts the error of a request that `began` after the last. Others share its cause."""
        if not self._reached:
            self._close(_end_after(error))
        elif began >= self._last_error[0] and not isinstance(error, NoDescriptors):
            self._errors += 1
            self._last_error = trio.current_time(), error
            self._close_if_failing()

    def _close_if_failing(self) -> None:
        """Calls on connections that work are left to finish, and a response resets the count."""
        if self._errors >= MAX_ERRORS_IN_A_ROW and not self._calls and self._last_error[1]:
            self._close(_end_after(self._last_error[1]))

    def _close_when_drained(self, end: LinkClosed) -> None:
        """Refuses new messages at once, and closes the link when those in flight have ended."""

        async def close_soon() -> None:
            await trio.sleep(_DRAIN_TIMEOUT if self._in_flight else 0)
            self._close(end)

        if not self._end:
            self._end = end
            self._start_task(close_soon)

    def _close(self, end: LinkClosed) -> None:
        self._end = self._end or end
        self._inbox.close(self._end)


def _is_call(message: Outgoing) -> TypeGuard[Request]:
    return isinstance(message, Request) and message.method in CLIENT_METHODS


def _delivery_after(error: ConnectionFailed) -> Delivery:
    if isinstance(error, NoDescriptors):
        return Delivery.BUSY
    return Delivery.MAY_HAVE_RUN if error.sent else Delivery.DID_NOT_RUN


def _end_after(error: ConnectionFailed) -> LinkClosed:
    return (LinkClosed if error.sent else Unreachable)(str(error))

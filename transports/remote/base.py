"""The base of the HTTP links: a task for each message sent, and one inbox for all that arrives."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Final, Self

import trio

from ..faults import link_failure, run_link_task
from ..jsonrpc import Message, Request, Response
from ..link import Delivery, Incoming, Link, LinkClosed, Lost, Unauthorized, Unreachable
from .client import Forbidden, HttpClient
from .connection import ConnectionFailed
from .target import Remote

MAX_ERRORS_IN_A_ROW: Final = 3
_CONGESTED_AT: Final = 10_000
# When a link must end, the requests in flight get this long to receive their responses.
_DRAIN_TIMEOUT: Final = 2.0
_CLOSE_TIMEOUT: Final = 1.0
# POSTs can overtake each other. Messages sent after one of these wait for it, for a limited time.
_BARRIERS: Final = frozenset({"notifications/initialized", "logging/setLevel"})
_BARRIER_WAIT: Final = 2.0

Outgoing = Message | list[Response]


class SessionExpired(LinkClosed):
    """The server no longer knows our session."""


class HttpLink(Link):
    """A link that sends each message in a POST of its own. Subclasses implement `_post`."""

    def __init__(self, remote: Remote, nursery: trio.Nursery) -> None:
        self._remote = remote
        self._nursery = nursery
        self._http = HttpClient(remote, self._start_task)
        self._inbox_sender, self._inbox_receiver = trio.open_memory_channel[Incoming](math.inf)
        self._end: LinkClosed | None = None
        self._closed = False
        self._in_flight = 0
        self._errors = 0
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
        passed = trio.Event() if getattr(message, "method", None) in _BARRIERS else None
        self._nursery.start_soon(self._send_in_order, message, self._barrier, passed)
        if passed is not None:
            self._barrier = passed

    async def receive(self) -> Incoming:
        try:
            return await self._inbox_receiver.receive()
        except trio.EndOfChannel:
            assert self._end
            raise self._end from None

    async def _send_in_order(
        self, message: Outgoing, barrier: trio.Event | None, passed: trio.Event | None
    ) -> None:
        """Posts a message once `barrier` is set, and sets `passed` afterwards."""
        try:
            if barrier is not None and not barrier.is_set():
                with trio.move_on_after(_BARRIER_WAIT):
                    await barrier.wait()
            await self._post(message)
        except ConnectionFailed as error:
            if self._reached:
                self._report_lost(
                    message,
                    str(error),
                    Delivery.MAY_HAVE_RUN if error.sent else Delivery.DID_NOT_RUN,
                )
            self._note_error(error)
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
            if passed is not None:
                passed.set()
            if self._end and not self._in_flight:
                self._close(self._end)

    def _deliver(self, incoming: Incoming) -> None:
        if not self._closed:
            self._inbox_sender.send_nowait(incoming)

    def _report_lost(
        self, message: Outgoing, reason: str, delivery: Delivery = Delivery.MAY_HAVE_RUN
    ) -> None:
        if isinstance(message, Request):
            self._deliver(Lost(message.id, reason, delivery))

    def _note_response(self) -> None:
        self._reached, self._errors = True, 0

    def _note_error(self, error: ConnectionFailed) -> None:
        self._errors += 1
        if not self._reached or self._errors >= MAX_ERRORS_IN_A_ROW:
            self._close((LinkClosed if error.sent else Unreachable)(str(error)))

    def _close_when_drained(self, end: LinkClosed) -> None:
        """Refuses new messages at once, and closes the link when those in flight have ended."""

        async def close_soon() -> None:
            await trio.sleep(_DRAIN_TIMEOUT if self._in_flight else 0)
            self._close(end)

        if not self._end:
            self._end = end
            self._start_task(close_soon)

    def _close(self, end: LinkClosed) -> None:
        self._end, self._closed = self._end or end, True
        self._inbox_sender.close()

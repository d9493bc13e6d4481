"""Liveness: noticing that a server which owes answers has stopped giving any.

A silence begins with the first call that is sent after the server last spoke or, while calls wait,
when it last spoke. After `request_timeout` the server is probed, and any message counts as an
answer. Without one it is not responsive. It may only be busy, so its link is replaced only once
nobody waits for a call that was sent before the silence began.
"""

from collections.abc import Callable
from typing import Final

import trio

from actors.kernel import Timer
from transports.protocol import Era

from .handshake import ServerInfo
from .in_flight import InFlightCalls
from .services import LinkServices

PROBE_WAIT: Final = 5.0
# Calls that are sent this close together count as sent at once.
_SAME_MOMENT: Final = 0.05


class Liveness:
    def __init__(
        self,
        services: LinkServices,
        server_info: ServerInfo,
        in_flight: InFlightCalls,
        *,
        probe: Callable[[str], object],
        replace_link: Callable[[float], None],
    ) -> None:
        """`replace_link` is told how long the silence has lasted."""
        self._scheduler = services.scheduler
        self._timeout = services.spec.request_timeout
        self._unresponsive = services.metrics.unresponsive
        self._in_flight = in_flight
        self._probe = probe
        self._replace_link = replace_link
        # Some servers ignore a ping, but none that has tools ignores a request for them.
        self._probes = ["ping" if server_info.era is Era.LEGACY else "server/discover"]
        self._probes += ["tools/list"] if server_info.offers("tools") else []
        self._probes_sent = 0
        self._silent_since: float | None = None
        self._timer: Timer | None = None

    def sending_call(self) -> None:
        if self._silent_since is None:
            self._silent_since = trio.current_time()
            if not self._timer:
                self._check_after(self._timeout)
        elif not (self._in_flight.load or self._probes_sent):
            # The earlier calls were cancelled, so the server owed nothing. If it answers this
            # before the call keeps it busy, that call comes before the silence.
            self._probe(self._probes[0])

    def heard(self) -> None:
        self._silent_since = trio.current_time() if self._in_flight.load else None
        self._probes_sent = 0
        self._unresponsive.discard(self)

    def call_ended(self) -> None:
        if self in self._unresponsive:
            self._scheduler.call_soon(self._replace_unless_awaited)

    def close(self) -> None:
        self._silent_since = None
        self._unresponsive.discard(self)
        if self._timer:
            self._timer.cancel()

    def _check_after(self, delay: float) -> None:
        self._timer = self._scheduler.call_later(delay, self._check)

    def _check(self) -> None:
        self._timer = None
        if self._silent_since is None:
            return
        if (remaining := self._silent_since + self._timeout - trio.current_time()) > 0:
            self._check_after(remaining)
        elif self._probes_sent < len(self._probes):
            self._check_after(min(self._timeout, PROBE_WAIT))
            self._probes_sent += 1
            self._probe(self._probes[self._probes_sent - 1])
        else:
            self._check_after(self._timeout)
            if self in self._unresponsive:  # Over HTTP, an earlier probe can no longer be answered.
                self._probe(self._probes[0])
            self._unresponsive.add(self)
            self._replace_unless_awaited()

    def _replace_unless_awaited(self) -> None:
        if self not in self._unresponsive or (since := self._silent_since) is None:
            return
        calls = (each for each in self._in_flight.by_id.values() if each.call.is_from_client)
        if (oldest := next(calls, None)) is None or oldest.sent_at > since + _SAME_MOMENT:
            self._replace_link(trio.current_time() - since)

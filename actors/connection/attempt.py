"""An attempt: the task that opens one link, shakes hands, reads from it and closes it."""

import math
from collections.abc import Callable, Mapping
from typing import TypeAlias

import attrs
import trio

from actors.kernel import leaves
from transports.link import Incoming, Link, LinkClosed, Redial
from transports.protocol import Era

from .handshake import HTTP_PROBE_TIMEOUT, PROBE_TIMEOUT, Handshake, HandshakeRefused, ServerInfo
from .lifecycle import Cause
from .messages import Owner
from .spec import ServerSpec


@attrs.frozen
class HandshakeDone:
    link: Link
    server_info: ServerInfo


@attrs.frozen
class AttemptEnded:
    cause: Cause
    error: BaseException


AttemptReport: TypeAlias = HandshakeDone | Incoming | AttemptEnded


@attrs.define(eq=False, kw_only=True)
class Attempt:
    spec: ServerSpec
    owner: Owner | None
    pinned_era: Era | None
    likely_era: Era | None
    capabilities: Mapping[str, object]
    connect_limiter: trio.CapacityLimiter
    gone: trio.Event = attrs.field(factory=trio.Event, init=False)
    _report: Callable[[AttemptReport], None] = attrs.field(init=False)
    _scope: trio.CancelScope = attrs.field(factory=trio.CancelScope, init=False)
    _connecting: bool = attrs.field(default=False, init=False)  # It holds a token of the limiter.
    _ended: bool = attrs.field(default=False, init=False)

    def abandon(self) -> None:
        self._scope.cancel()

    async def run(
        self, report: Callable[[AttemptReport], None], predecessor_gone: trio.Event | None
    ) -> None:
        """Report whatever goes wrong as `AttemptEnded`, and raise no exception."""
        self._report = report
        try:
            # Two processes of one server may fight over its files, so the old one goes first.
            if predecessor_gone is not None:
                await predecessor_gone.wait()
            with self._scope:
                await self.connect_limiter.acquire_on_behalf_of(self)
                self._connecting = True
                deadline = trio.current_time() + self.spec.connect_timeout
                while not self._ended:
                    await self._hold_link(deadline)
        except* Exception as group:
            self._end(next(leaves(group)))
        finally:
            self._release_limiter()
            self.gone.set()
            del self._report  # It refers back to this attempt.

    async def _hold_link(self, deadline: float) -> None:
        with trio.fail_at(deadline) as opening:
            async with self.spec.open_link(self.owner) as link:
                # From here on, trouble is reported before the link's slow clean-up, not after.
                opening.deadline = math.inf
                try:
                    with trio.fail_at(deadline):
                        await self._shake_hands(link)
                    while True:
                        self._report(await link.receive())
                except (LinkClosed, HandshakeRefused, trio.TooSlowError) as error:
                    if isinstance(error, Redial) or self._exited_on_probe(error):
                        self.likely_era = Era.LEGACY
                    else:
                        self._end(error, link.stderr)

    async def _shake_hands(self, link: Link) -> None:
        probe_timeout = PROBE_TIMEOUT
        if self.spec.both_eras:
            probe_timeout = min(HTTP_PROBE_TIMEOUT, self.spec.connect_timeout / 2)
        handshake = Handshake(link, self.capabilities)
        server_info = await handshake.run(
            pinned=self.pinned_era, likely=self.likely_era, probe_timeout=probe_timeout
        )
        self._release_limiter()
        self._report(HandshakeDone(link, server_info))
        for request in handshake.early_requests:
            self._report(request)

    def _exited_on_probe(self, error: Exception) -> bool:
        probed = self.pinned_era is None and self.likely_era is not Era.LEGACY
        return probed and self._connecting and type(error) is LinkClosed

    def _release_limiter(self) -> None:
        if self._connecting:
            self._connecting = False
            self.connect_limiter.release_on_behalf_of(self)

    def _end(self, error: BaseException, stderr: str = "") -> None:
        if self._ended:
            return
        self._ended = True
        self._release_limiter()
        match error:
            case LinkClosed() | HandshakeRefused():
                reason = str(error)
            case trio.TooSlowError():
                reason = (
                    f"it did not connect within {self.spec.connect_timeout:g} s; "
                    "if it is only slow, raise `connect_timeout`"
                )
            case _:
                reason = f"{type(error).__name__}: {error}"
        exit_code = error.exit_code if isinstance(error, LinkClosed) else None
        cause = Cause(self.spec.scrub(reason), exit_code, self.spec.scrub(stderr))
        self._report(AttemptEnded(cause, error))

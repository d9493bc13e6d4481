"""The task that holds a link: it opens, greets, reads and closes, and reports each by message."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import attrs
import trio
from msgspec import Struct

from actors.kernel import leaves
from transports.link import Incoming, Link, LinkClosed, Redial
from transports.protocol import Era

from .handshake import HTTP_PATIENCE, PATIENCE, Handshake, HandshakeRefused, ServerInfo
from .lifecycle import Cause
from .spec import ServerSpec

if TYPE_CHECKING:
    from .slot import LinkSlot


@attrs.frozen
class HandshakeDone:
    attempt: "Attempt"
    link: Link
    server_info: ServerInfo


class Received(Struct, frozen=True):
    attempt: "Attempt"
    message: Incoming


@attrs.frozen
class Ended:
    attempt: "Attempt"
    cause: Cause
    error: BaseException


@attrs.define(eq=False, kw_only=True)
class Attempt:
    """Stands for one generation of a link. Reports from any but the current one are ignored."""

    line: "LinkSlot"
    spec: ServerSpec
    pinned: Era | None
    likely: Era | None
    capabilities: Mapping[str, object]
    window: trio.CapacityLimiter
    report: Callable[[HandshakeDone | Received | Ended], None]
    gone: trio.Event = attrs.field(factory=trio.Event, init=False)
    _scope: trio.CancelScope = attrs.field(factory=trio.CancelScope, init=False)
    _has_slot: bool = attrs.field(default=False, init=False)
    _ended: bool = attrs.field(default=False, init=False)

    def abandon(self) -> None:
        self._scope.cancel()

    async def run(self, predecessor_gone: trio.Event | None) -> None:
        try:
            # Two processes of one server may fight over its files, so the old one goes first.
            if predecessor_gone is not None:
                await predecessor_gone.wait()
            with self._scope:
                await self.window.acquire_on_behalf_of(self)
                self._has_slot = True
                deadline = trio.current_time() + self.spec.connect_timeout
                while not self._ended:
                    await self._hold_link(deadline)
        except* Exception as group:
            self._end(next(leaves(group)))
        finally:
            self._free_slot()
            self.gone.set()

    async def _hold_link(self, deadline: float) -> None:
        with trio.fail_at(deadline) as opening:
            async with self.spec.dial() as link:
                # From here on, trouble is reported before the link's slow clean-up, not after.
                opening.deadline = math.inf
                try:
                    with trio.fail_at(deadline):
                        await self._greet(link)
                    while True:
                        self.report(Received(self, await link.receive()))
                except (LinkClosed, HandshakeRefused, trio.TooSlowError) as error:
                    if isinstance(error, Redial) or self._died_of_probe(error):
                        self.likely = Era.LEGACY
                    else:
                        self._end(error, link.stderr)

    async def _greet(self, link: Link) -> None:
        handshake = Handshake(link, self.capabilities)
        patience = (
            min(HTTP_PATIENCE, self.spec.connect_timeout / 2) if self.spec.both_eras else PATIENCE
        )
        server_info = await handshake.greet(
            pinned=self.pinned, likely=self.likely, patience=patience
        )
        self._free_slot()
        self.report(HandshakeDone(self, link, server_info))
        for request in handshake.early_requests:
            self.report(Received(self, request))

    def _died_of_probe(self, error: Exception) -> bool:
        probed = self.pinned is None and self.likely is not Era.LEGACY
        return probed and self._has_slot and type(error) is LinkClosed

    def _free_slot(self) -> None:
        if self._has_slot:
            self._has_slot = False
            self.window.release_on_behalf_of(self)

    def _end(self, error: BaseException, stderr: str = "") -> None:
        if self._ended:
            return
        self._ended = True
        self._free_slot()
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
        self.report(Ended(self, cause, error))

"""All the links to one server, by era and owner: which one a call takes, and when each closes."""

import math
from collections.abc import Iterator
from typing import Final

import trio

from actors import errors
from actors.kernel import Timer
from actors.quotas import DESCRIPTORS_PER_LINK
from transports.backoff import Backoff
from transports.link import Unauthorized
from transports.protocol import Era
from transports.quota import Quota, Share

from .attempt import AttemptEnded
from .handshake import HandshakeRefused
from .lifecycle import (
    Closed,
    Connected,
    Disabled,
    LinkEvent,
    LinkState,
    NeedsAuth,
    Pending,
    Trigger,
)
from .messages import Call, Owner, StateChanged, Subscribe
from .services import LinkServices
from .slot import LinkKey, LinkSlot

MAX_OWN_LINKS: Final = 200
# A client's own link closes when it has been unused this long.
OWN_LINK_IDLE: Final = 600.0
# A lazy server that was started only to learn what it offers waits this long for a call.
FIRST_CALL_WAIT: Final = 3.0
_SWEEP_INTERVAL: Final = 5.0
# After a legacy link has failed to open, legacy clients use the modern one for this long.
_LEGACY_BACKOFF: Final = Backoff(first=1.0, longest=900.0)


class ServerLinks:
    def __init__(self, services: LinkServices) -> None:
        self._services = services
        self._spec = spec = services.spec
        # Probing a remote server costs little, and it may have been upgraded.
        outdated = spec.remote and spec.cached_era is Era.LEGACY
        # The catalog lists by the main link, and its state counts as the server's.
        self.main = LinkSlot(services, self, LinkKey(), None if outdated else spec.cached_era)
        self._others: dict[LinkKey, LinkSlot] = {}
        self._own_links = Quota(MAX_OWN_LINKS)
        self._taken: dict[LinkSlot, tuple[Share, Share]] = {}  # For each client's own link.
        self._ever_called = False
        self._legacy_failures = 0
        self._legacy_retry_at = -math.inf
        self._idle_timer: Timer | None = None
        self._sweep_timer: Timer | None = None

    def __iter__(self) -> Iterator[LinkSlot]:
        return iter([self.main, *self._others.values()])

    def of_owner(self, owner: Owner | None) -> list[LinkSlot]:
        keys = LinkKey(None, owner), LinkKey(Era.LEGACY, owner)
        found = [self._others[key] for key in keys if key in self._others]
        return found if owner else [self.main, *found]

    def submit(self, request: Call | Subscribe) -> None:
        self._ever_called = True
        if self._spec.isolated and (owner := request.owner) and not self.of_owner(owner):
            links, connections = self._shares_of(owner)
            if not links.has_room():
                return request.reply.fail(errors.share_used(f"the links to {self._spec.name}"))
            if not connections.make_room(DESCRIPTORS_PER_LINK):
                return request.reply.fail(errors.share_used(errors.CONNECTIONS))
        self.slot_for(request).submit(request)

    def cancel(self, request: Call | Subscribe) -> None:
        for owner in {None, request.owner}:
            for slot in self.of_owner(owner):
                slot.cancel(request)

    def owner_left(self, owner: Owner) -> None:
        for slot in self.of_owner(owner):
            slot.owner_left = True
            if not slot.load:  # Else a call is parked, and its retry is yet to come.
                self._close(slot)

    def slot_for(self, request: Call | Subscribe) -> LinkSlot:
        """Find the slot that suits a request, and open it if it is new."""
        main = self.main
        if not (self._spec.both_eras or self._spec.isolated):
            return main
        owner = request.owner if self._spec.isolated else None
        key = LinkKey(Era.LEGACY if self._wants_legacy_link(request) else None, owner)
        # A shared link has the main link's credentials, and would be refused too.
        refused = owner is None and isinstance(main.state, NeedsAuth)
        if key == main.key or refused or isinstance(main.state, Disabled):
            return main
        if (slot := self._others.get(key)) is None:
            owner_context = request.client_context if owner else None
            slot = LinkSlot(self._services, self, key, main.likely_era, owner_context)
            self._others[key] = slot
            slot.likely_offer = main.likely_offer
            slot.apply(LinkEvent(Trigger.START))
            if owner:
                links, connections = self._taken[slot] = self._shares_of(owner)
                links.add()
                connections.add(DESCRIPTORS_PER_LINK)
                if not self._sweep_timer:
                    self._schedule_sweep()
        slot.mark_used()
        return slot

    def state_changed(self, slot: LinkSlot, before: LinkState) -> None:
        if isinstance(slot.state, Connected):
            # A server that has reconnected may also have been upgraded.
            if slot is self.main or slot.key.era:
                self._legacy_failures, self._legacy_retry_at = 0, -math.inf
            if not self._idle_timer:
                self._close_if_idle()
        if slot is self.main and not isinstance(slot.state, Closed):
            if isinstance(before, Connected) and isinstance(slot.state, Pending):
                self._services.metrics.restarts += 1
            self._services.report(StateChanged(self._spec.name, slot.state))

    def attempt_ended(self, slot: LinkSlot, ended: AttemptEnded) -> None:
        if isinstance(ended.error, Unauthorized):
            # The links of one owner have the same credentials. Other owners' links go on.
            for each in self.of_owner(slot.key.owner):
                each.apply(LinkEvent(Trigger.UNAUTHORIZED, ended.cause))
        elif slot.key.era and not slot.session and not slot.subscribers.by_uri:
            self._do_without_legacy_link(slot, ended.error)
        else:
            slot.link_ended(ended)

    def stop(self, event: LinkEvent) -> None:
        for slot in self:
            slot.apply(event)
            self._give_back(slot)

    def _shares_of(self, owner: Owner) -> tuple[Share, Share]:
        connections = self._services.quotas.connections
        return self._own_links.share_of(owner.principal), connections.share_of(owner.principal)

    def _give_back(self, slot: LinkSlot) -> None:
        if slot in self._taken:
            links, connections = self._taken.pop(slot)
            links.give_back()
            connections.give_back(DESCRIPTORS_PER_LINK)

    def _wants_legacy_link(self, request: Call | Subscribe) -> bool:
        """Many tools of a server that speaks both eras work only in their caller's era."""
        client = request.client_context
        return (
            self._spec.both_eras
            and self.main.likely_era is Era.MODERN
            and client.era is Era.LEGACY
            and not client.native
            and self._legacy_retry_at <= trio.current_time()
        )

    def _do_without_legacy_link(self, slot: LinkSlot, error: BaseException) -> None:
        if isinstance(error, HandshakeRefused) and error.final:
            self._legacy_retry_at = math.inf
        else:
            pause = _LEGACY_BACKOFF.pause(self._legacy_failures)
            self._legacy_retry_at = trio.current_time() + pause
            self._legacy_failures += 1
        waiting = slot.take_waiting()
        self._close(slot)
        for request in waiting:
            assert isinstance(request, Call | Subscribe)  # The rest wait for the main link.
            self.slot_for(request).submit(request)

    def _schedule_sweep(self) -> None:
        self._sweep_timer = self._services.scheduler.call_later(_SWEEP_INTERVAL, self._sweep)

    def _sweep(self) -> None:
        """Close the clients' own links that are no longer used."""
        self._sweep_timer, owned = None, [slot for slot in self if slot.key.owner]
        for slot in owned:
            if slot.in_use:
                slot.mark_used()
            elif slot.owner_left or trio.current_time() - slot.used_at >= OWN_LINK_IDLE:
                self._close(slot)
        if owned:
            self._schedule_sweep()

    def _close_if_idle(self) -> None:
        """Close every link once the server has been unused for its `idle_timeout`."""
        self._idle_timer, timeout = None, self._spec.idle_timeout
        if self._spec.lazy and not self._ever_called:
            timeout = min(timeout or FIRST_CALL_WAIT, FIRST_CALL_WAIT)
        if not (timeout and any(slot.session for slot in self)):
            return
        listing = self.main.session and self.main.session.is_listing
        if listing or any(slot.in_use for slot in self):
            remaining = timeout
        else:
            remaining = max(slot.used_at for slot in self) + timeout - trio.current_time()
        if remaining > 0:
            self._idle_timer = self._services.scheduler.call_later(remaining, self._close_if_idle)
            return
        for slot in list(self._others.values()):
            self._close(slot)
        self.main.apply(LinkEvent(Trigger.UNUSED))

    def _close(self, slot: LinkSlot) -> None:
        del self._others[slot.key]
        self._give_back(slot)
        slot.apply(LinkEvent(Trigger.STOP))

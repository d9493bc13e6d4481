"""A quota: a limited amount of something, of which each holder may have a share.

- A holder may take most of what the others have left, but never all of it. One alone can thus use
  nearly everything, and the next still finds room.
- It may always have the quota's `floor`, even when nothing is left.
- What it has marked as idle is given up when room is needed, by itself or by a smaller holder.

Like trio's `CapacityLimiter`, a quota is shared by tasks that own nothing else in common.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Final
from weakref import WeakValueDictionary

import trio

# Of what the others have left. Big amounts stop sooner, so that small ones still fit after them.
_PERCENT_FOR_SMALL: Final = 95
_PERCENT_FOR_BIG: Final = 90


class Quota:
    def __init__(self, total: int, *, floor: int = 1) -> None:
        self.total = total
        self.floor = floor  # An amount up to this counts as small.
        self.used = 0
        self._shares: WeakValueDictionary[Hashable, Share] = WeakValueDictionary()

    def share_of(self, holder: Hashable) -> "Share":
        """Returns the holder's share. Whoever takes from it must keep it, to give that back."""
        return self._shares.get(holder) or self._shares.setdefault(holder, Share(self))

    def could_hold(self, amount: int) -> bool:
        """Says whether a holder would get this much if nothing were in use."""
        return amount <= self.floor or 100 * amount <= _PERCENT_FOR_BIG * self.total

    def reclaim(self, from_size: int = 0) -> bool:
        """Has the biggest holder that can, of at least this size, give up one idle thing."""
        now = trio.current_time()
        able = [s for s in self._shares.values() if s.held >= from_size and s._has_idle(now)]
        if able:
            _, (_, give_up) = max(able, key=lambda share: share.held)._idle.popitem(last=False)
            give_up()
        return bool(able)


class Share:
    __slots__ = ("__weakref__", "_idle", "held", "overdraft", "quota")

    def __init__(self, quota: Quota) -> None:
        self.quota = quota
        self.held = 0
        self.overdraft = trio.Semaphore(1)  # For the one task that may go on without room.
        self._idle: OrderedDict[Hashable, tuple[float, Callable[[], object]]] = OrderedDict()

    def has_room(self, amount: int = 1) -> bool:
        quota, wanted = self.quota, self.held + amount
        if wanted <= quota.floor:
            return True
        percent = _PERCENT_FOR_SMALL if amount <= quota.floor else _PERCENT_FOR_BIG
        # Rounded up, so that a holder alone can use all of a very small quota.
        return 100 * (wanted - 1) < percent * (quota.total - quota.used + self.held)

    def make_room(self, amount: int = 1) -> bool:
        """Reclaims idle things until the amount fits, and returns whether it does."""
        while not self.has_room(amount):
            if not (self.quota.could_hold(amount) and self.quota.reclaim(self.held)):
                return False
        return True

    def take(self, amount: int = 1) -> bool:
        """Takes the amount if room can be made for it, and returns whether it did."""
        quota = self.quota
        # While under half is in use there is room for anybody. Each call takes this way.
        if 2 * (quota.used + amount) > quota.total and not self.make_room(amount):
            return False
        self.held += amount
        quota.used += amount
        return True

    def add(self, amount: int = 1) -> None:
        """Counts what is already held, whether or not there is room."""
        self.held += amount
        self.quota.used += amount

    def give_back(self, amount: int = 1) -> None:
        self.held -= amount
        self.quota.used -= amount

    def mark_idle(self, thing: Hashable, give_up: Callable[[], object], after: float = 0) -> None:
        """Offers a thing for reclaiming, some seconds from now. `give_up` gives back its amount."""
        self._idle[thing] = trio.current_time() + after if after else -math.inf, give_up
        self._idle.move_to_end(thing)

    def mark_in_use(self, thing: Hashable) -> None:
        self._idle.pop(thing, None)

    def _has_idle(self, now: float) -> bool:
        return bool(self._idle) and next(iter(self._idle.values()))[0] <= now

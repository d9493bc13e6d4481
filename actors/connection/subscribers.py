"""The subscribers of a server's resources, and the delivery of updates to them."""

from collections import OrderedDict, deque
from typing import Final

from actors import errors
from actors.kernel import Scheduler
from transports.jsonrpc import Notification, pack, read, size_of

from .messages import Subscribe

DELIVERIES_PER_TURN: Final = 32
# Past either of these, an update names only what was subscribed to, of which there are few.
MAX_PENDING: Final = 1000
_MAX_SIZE: Final = 8192
_MAX_SEGMENTS: Final = 32


class Subscribers:
    """The subscribers of each resource. They outlive a link, and the next one subscribes again."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._pending: OrderedDict[str, Notification] = OrderedDict()  # The latest for each URI.
        self._deliveries: deque[tuple[Subscribe, Notification]] = deque()
        self._delivering = False
        self.by_uri: dict[str, dict[Subscribe, None]] = {}

    def add(self, subscriber: Subscribe) -> None:
        self.by_uri.setdefault(subscriber.uri, {})[subscriber] = None

    def remove(self, subscriber: Subscribe) -> bool:
        """Return whether it was the last subscriber of its resource."""
        if subscriber not in (subscribers := self.by_uri.get(subscriber.uri, {})):
            return False
        del subscribers[subscriber]
        if not subscriber.reply.settled:
            subscriber.reply.fail(errors.cancelled())
        if not subscribers:
            del self.by_uri[subscriber.uri]
        return not subscribers

    def confirm(self, uri: str, error: BaseException | None = None) -> None:
        """Answer those who still wait to hear whether their subscription holds."""
        for subscriber in [each for each in self.by_uri.get(uri, ()) if not each.reply.settled]:
            if isinstance(error, Exception):
                subscriber.reply.fail(error)
                self.remove(subscriber)
            else:
                subscriber.reply.succeed(None)

    def updated(self, notification: Notification) -> None:
        """Deliver an update. Those that come faster than that can be done are merged."""
        uri = read(notification.params, "uri", str) or ""
        if not (subscribed := self._subscribed_to(uri)):
            return
        if len(self._pending) < MAX_PENDING and size_of(notification.params) <= _MAX_SIZE:
            params = {key: value.copy() for key, value in notification.params.items()}
            self._pending[uri] = Notification(notification.method, params)
        else:
            for each in subscribed:
                self._pending[each] = Notification(notification.method, pack({"uri": each}))
        if not self._delivering:
            self._deliver_some()

    def _subscribed_to(self, uri: str) -> set[str]:
        """An update may name a part of what was subscribed to."""
        cuts = [n for n, each in enumerate(uri[:4096]) if each in "/#?"][:_MAX_SEGMENTS]
        return {uri, *(uri[:n] for n in cuts), *(uri[: n + 1] for n in cuts)} & self.by_uri.keys()

    def _deliver_some(self) -> None:
        deliveries, self._delivering = self._deliveries, bool(self._pending or self._deliveries)
        while self._pending and len(deliveries) < DELIVERIES_PER_TURN:
            uri, notification = self._pending.popitem(last=False)
            for each in self._subscribed_to(uri):
                deliveries += ((subscriber, notification) for subscriber in self.by_uri[each])
        for _ in range(min(len(deliveries), DELIVERIES_PER_TURN)):
            subscriber, notification = deliveries.popleft()
            subscriber.recipient(notification)
        if self._delivering:
            self._scheduler.call_soon(self._deliver_some)

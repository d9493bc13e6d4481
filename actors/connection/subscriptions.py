"""Subscriptions at a server. Many subscribers of one resource share one subscription there."""

from collections.abc import Callable
from typing import Final, Protocol

import outcome
import trio

from actors import errors
from actors.kernel import Timer
from transports.backoff import Backoff
from transports.jsonrpc import METHOD_NOT_FOUND, Fields, Notification, RpcError, members, pack, read
from transports.protocol import LIST_FLAGS

from .handshake import ServerInfo
from .messages import Call, Recipient, ServerListChanged, ServerMessage, Subscribe
from .services import LinkServices

_LISTEN_BACKOFF: Final = Backoff(first=0.5, longest=60.0)


class Requester(Protocol):
    """The part of a session that sends the runtime's own requests."""

    def request(
        self,
        method: str,
        params: Fields,
        settled: Callable[[outcome.Maybe[Fields]], None] = ...,
        recipient: Recipient | None = None,
    ) -> Call: ...

    def cancel(self, call: Call, error: RpcError) -> None: ...


class Subscribers:
    """The subscribers of each resource. They outlive a link, and the next one subscribes again."""

    def __init__(self) -> None:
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
        uri = read(notification.params, "uri", str) or ""
        # An update may name a part of what was subscribed to.
        cuts = [n for n, character in enumerate(uri[:4096]) if character in "/#?"]
        wholes = {uri, *(uri[:n] for n in cuts), *(uri[: n + 1] for n in cuts)}
        for whole in wholes & self.by_uri.keys():
            for subscriber in self.by_uri[whole]:
                subscriber.recipient(notification)


class LegacySubscriptions:
    """Sends one `resources/subscribe` for each resource. List changes need no subscription."""

    def __init__(self, session: Requester, subscribers: Subscribers) -> None:
        self._session = session
        self._subscribers = subscribers
        self._confirmed: dict[str, bool] = {}

    def start(self) -> None:
        for uri in list(self._subscribers.by_uri):
            self.wanted(uri)

    def wanted(self, uri: str) -> None:
        def settled(result: outcome.Maybe[Fields]) -> None:
            error = result.error if isinstance(result, outcome.Error) else None
            if error:
                self._confirmed.pop(uri, None)
            elif uri in self._confirmed:
                self._confirmed[uri] = True
            self._subscribers.confirm(uri, error)

        if uri not in self._confirmed:
            self._confirmed[uri] = False
            self._session.request("resources/subscribe", pack({"uri": uri}), settled)
        elif self._confirmed[uri]:
            self._subscribers.confirm(uri)

    def unwanted(self, uri: str) -> None:
        if self._confirmed.pop(uri, None) is not None:
            self._session.request("resources/unsubscribe", pack({"uri": uri}))

    def close(self) -> None:
        pass


class ModernSubscriptions:
    """Keeps one `subscriptions/listen` open. A change opens the next before closing this one."""

    def __init__(
        self,
        session: Requester,
        subscribers: Subscribers,
        services: LinkServices,
        server_info: ServerInfo,
    ) -> None:
        self._services = services
        self._session = session
        self._subscribers = subscribers
        self._lists = [each for each in LIST_FLAGS if server_info.offers(each, "listChanged")]
        self._current: Call | None = None
        self._opening: Call | None = None
        self._asked: set[str] = set()
        self._granted: set[str] = set()
        self._timer: Timer | None = None
        self._failures = 0
        self._opened_at = 0.0
        self._missed = self._closed = False

    def start(self) -> None:
        if self._opening or self._closed:
            return  # Its acknowledgement will bring us back here.
        self._stop_timer()
        self._asked = set(self._subscribers.by_uri)
        wanted: dict[str, object] = {LIST_FLAGS[each]: True for each in self._lists}
        if self._asked:
            wanted["resourceSubscriptions"] = sorted(self._asked)
        if not wanted:
            return self._replace_current(None)
        timeout = self._services.spec.request_timeout
        self._timer = self._services.scheduler.call_later(timeout, self._not_acknowledged)
        params = pack({"notifications": wanted})
        self._opening = self._session.request(
            "subscriptions/listen", params, self._ended, self._acknowledged
        )

    def wanted(self, uri: str) -> None:
        if uri in self._granted and uri in self._asked:
            self._subscribers.confirm(uri)
        else:
            self.start()

    def unwanted(self, uri: str) -> None:
        self.start()

    def close(self) -> None:
        self._closed = True
        self._stop_timer()

    def _acknowledged(self, message: ServerMessage) -> None:
        if not (isinstance(message, Notification) and self._opening):
            return
        self._stop_timer()
        opened, self._opening, self._opened_at = self._opening, None, trio.current_time()
        self._replace_current(opened)
        accepted = members(message.params, "notifications")
        self._granted = set(read(accepted, "resourceSubscriptions", list[str]) or ())
        declined = RpcError(METHOD_NOT_FOUND, "The server sends no updates of this resource.")
        for uri in self._asked:
            self._subscribers.confirm(uri, None if uri in self._granted else declined)
        if self._missed:
            self._missed = False
            for capability in self._lists:
                self._services.report(ServerListChanged(self._services.spec.name, capability))
        if self._asked != self._subscribers.by_uri.keys():
            self.start()

    def _not_acknowledged(self) -> None:
        assert self._opening
        spec = self._services.spec
        self._session.cancel(self._opening, errors.timed_out(spec.name, spec.request_timeout))

    def _replace_current(self, call: Call | None) -> None:
        old, self._current, self._granted = self._current, call, set()
        if old:
            self._session.cancel(old, errors.cancelled())

    def _ended(self, result: outcome.Maybe[Fields]) -> None:
        error = result.error if isinstance(result, outcome.Error) else errors.cancelled()
        if self._current and self._current.reply.settled:
            self._current, self._granted, self._missed = None, set(), True
            if trio.current_time() - self._opened_at > _LISTEN_BACKOFF.longest:
                self._failures = 0
        elif self._opening and self._opening.reply.settled:
            self._opening = None
            for uri in list(self._subscribers.by_uri):
                self._subscribers.confirm(uri, error)
        else:
            return
        if not self._opening:
            self._stop_timer()
            if not self._closed and getattr(error, "code", None) != METHOD_NOT_FOUND:
                pause = _LISTEN_BACKOFF.pause(self._failures)
                self._timer = self._services.scheduler.call_later(pause, self.start)
                self._failures += 1

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

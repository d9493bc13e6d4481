"""Hearing of changes. Many watchers of one resource make one subscription at the server."""

from typing import TYPE_CHECKING, Final

import attrs
import outcome
import trio

from actors import errors
from actors.kernel import Timer
from transports.jsonrpc import METHOD_NOT_FOUND, Fields, Notification, RpcError, members, pack, read
from transports.protocol import LIST_FLAGS

from .messages import Call, ServerMessage, Subscribe

if TYPE_CHECKING:
    from .session import ServerSession

_FIRST_PAUSE: Final = 0.5
_MAX_PAUSE: Final = 60.0


class Subscribers:
    """Who watches what. It outlives a link, so that the next one can subscribe again."""

    def __init__(self) -> None:
        self.by_uri: dict[str, dict[Subscribe, None]] = {}

    def add(self, watch: Subscribe) -> None:
        self.by_uri.setdefault(watch.uri, {})[watch] = None

    def remove(self, watch: Subscribe) -> bool:
        """Whether it was the last of its resource."""
        if watch not in (watches := self.by_uri.get(watch.uri, {})):
            return False
        del watches[watch]
        if not watch.reply.settled:
            watch.reply.fail(errors.cancelled())
        if not watches:
            del self.by_uri[watch.uri]
        return not watches

    def confirm(self, uri: str, error: BaseException | None = None) -> None:
        """Answer those who still wait to hear whether their subscription holds."""
        for watch in [each for each in self.by_uri.get(uri, ()) if not each.reply.settled]:
            if isinstance(error, Exception):
                watch.reply.fail(error)
                self.remove(watch)
            else:
                watch.reply.succeed(None)

    def updated(self, notification: Notification) -> None:
        uri = read(notification.params, "uri", str) or ""
        # An update may name a part of what was subscribed to.
        cuts = [n for n, character in enumerate(uri[:4096]) if character in "/#?"]
        wholes = {uri, *(uri[:n] for n in cuts), *(uri[: n + 1] for n in cuts)}
        for whole in wholes & self.by_uri.keys():
            for watch in self.by_uri[whole]:
                watch.recipient.hear(notification)


class LegacySubscriptions:
    """One `resources/subscribe` for each resource. List changes come unasked."""

    def __init__(self, session: "ServerSession", subscribers: Subscribers) -> None:
        self._session = session
        self._watchers = subscribers
        self._confirmed: dict[str, bool] = {}

    def start(self) -> None:
        for uri in list(self._watchers.by_uri):
            self.wanted(uri)

    def wanted(self, uri: str) -> None:
        def settled(result: outcome.Maybe[Fields]) -> None:
            error = result.error if isinstance(result, outcome.Error) else None
            if error:
                self._confirmed.pop(uri, None)
            elif uri in self._confirmed:
                self._confirmed[uri] = True
            self._watchers.confirm(uri, error)

        if uri not in self._confirmed:
            self._confirmed[uri] = False
            self._session.request("resources/subscribe", pack({"uri": uri}), settled)
        elif self._confirmed[uri]:
            self._watchers.confirm(uri)

    def unwanted(self, uri: str) -> None:
        if self._confirmed.pop(uri, None) is not None:
            self._session.request("resources/unsubscribe", pack({"uri": uri}))

    def close(self) -> None:
        pass


@attrs.frozen
class ListenDue:
    subscriptions: "ModernSubscriptions"


class ModernSubscriptions:
    """One `subscriptions/listen` for everything. A change opens another before this one closes."""

    def __init__(self, session: "ServerSession", subscribers: Subscribers) -> None:
        self._session = session
        self._watchers = subscribers
        self._lists = [
            each for each in LIST_FLAGS if session.server_info.offers(each, "listChanged")
        ]
        self._current: Call | None = None
        self._opening: Call | None = None
        self._asked: set[str] = set()
        self._granted: set[str] = set()
        self._timer: Timer | None = None
        self._pause = _FIRST_PAUSE
        self._opened_at = 0.0
        self._missed = self._closed = False

    def start(self) -> None:
        if self._opening or self._closed:
            return  # Its acknowledgement will bring us back here.
        self._stop_timer()
        self._asked = set(self._watchers.by_uri)
        wanted: dict[str, object] = {LIST_FLAGS[each]: True for each in self._lists}
        if self._asked:
            wanted["resourceSubscriptions"] = sorted(self._asked)
        if not wanted:
            return self._replace_current(None)
        self._timer = self._session.after(self._session.spec.request_timeout, ListenDue(self))
        params = pack({"notifications": wanted})
        self._opening = self._session.request("subscriptions/listen", params, self._ended, self)

    def wanted(self, uri: str) -> None:
        if uri in self._granted and uri in self._asked:
            self._watchers.confirm(uri)
        else:
            self.start()

    def unwanted(self, uri: str) -> None:
        self.start()

    def due(self) -> None:
        if self._timer and self._timer.expired:
            if self._opening:
                spec = self._session.spec
                self._session.cancel(
                    self._opening, errors.timed_out(spec.name, spec.request_timeout)
                )
            else:
                self.start()

    def close(self) -> None:
        self._closed = True
        self._stop_timer()

    def hear(self, news: ServerMessage) -> None:
        if not (isinstance(news, Notification) and self._opening):
            return
        self._stop_timer()
        opened, self._opening, self._opened_at = self._opening, None, trio.current_time()
        self._replace_current(opened)
        accepted = members(news.params, "notifications")
        self._granted = set(read(accepted, "resourceSubscriptions", list[str]) or ())
        declined = RpcError(METHOD_NOT_FOUND, "The server sends no updates of this resource.")
        for uri in self._asked:
            self._watchers.confirm(uri, None if uri in self._granted else declined)
        if self._missed:
            self._missed = False
            for capability in self._lists:
                self._session.list_changed(capability)
        if self._asked != self._watchers.by_uri.keys():
            self.start()

    def _replace_current(self, call: Call | None) -> None:
        old, self._current, self._granted = self._current, call, set()
        if old:
            self._session.cancel(old, errors.cancelled())

    def _ended(self, result: outcome.Maybe[Fields]) -> None:
        error = result.error if isinstance(result, outcome.Error) else errors.cancelled()
        if self._current and self._current.reply.settled:
            self._current, self._granted, self._missed = None, set(), True
            if trio.current_time() - self._opened_at > _MAX_PAUSE:
                self._pause = _FIRST_PAUSE
        elif self._opening and self._opening.reply.settled:
            self._opening = None
            for uri in list(self._watchers.by_uri):
                self._watchers.confirm(uri, error)
        else:
            return
        if not self._opening:
            self._stop_timer()
            if not self._closed and getattr(error, "code", None) != METHOD_NOT_FOUND:
                self._timer = self._session.after(self._pause, ListenDue(self))
                self._pause = min(self._pause * 2, _MAX_PAUSE)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

"""The legacy `resources/subscribe` and `resources/unsubscribe`, and `subscriptions/listen`."""

from collections.abc import Iterable, Mapping
from typing import Final

import attrs
import trio

from transports.jsonrpc import INVALID_PARAMS, Fields, RpcError, pack, read
from transports.protocol import LIST_FLAGS

from ..active_requests import ActiveRequests, Waiting
from ..notifier import Notifier, notify_listener
from ..request import ClientRequest, RequestStatus
from ..resource_uris import ResourceRoute
from ..routing import Routing, required
from ..subscriptions import Subscription, Subscriptions, check_count
from ..tasks.table import TaskTable
from .tasks import tasks_to_listen_to

# A server that is slower than this to take a subscription is assumed to be about to.
_CONFIRMATION_WAIT: Final = 5.0
_OPENED_PER_TURN: Final = 32


@attrs.frozen
class SubscriptionMethods:
    _routing: Routing
    _subscriptions: Subscriptions
    _notifier: Notifier
    _requests: ActiveRequests
    _tasks: TaskTable

    def subscribe(self, request: ClientRequest) -> Waiting:
        uri = required(request, "uri", read(request.params, "uri", str))
        if route := self._routing.lookup_resource(request, uri):
            return self._confirm(request, self._subscriptions.subscribe(request, uri, route))
        return self._find_and_subscribe(request, uri)

    def unsubscribe(self, request: ClientRequest) -> None:
        self._subscriptions.unsubscribe(request.client, read(request.params, "uri", str) or "")
        request.answer({})

    def listen(self, request: ClientRequest) -> Waiting | None:
        if (wanted := read(request.params, "notifications", Fields)) is None:
            raise RpcError(INVALID_PARAMS, "subscriptions/listen needs a notifications filter.")
        uris = read(wanted, "resourceSubscriptions", list[str]) or []
        routes = self._routing.lookup_resources(request, uris)
        if routes is None:
            return self._find_and_listen(request, wanted, uris)
        if routes:
            return self._open_and_listen(request, wanted, routes)
        self._acknowledge(request, wanted, [])
        return None

    async def _find_and_subscribe(self, request: ClientRequest, uri: str) -> None:
        route = await self._routing.find_resource(request, uri)
        await self._confirm(request, self._subscriptions.subscribe(request, uri, route))

    async def _confirm(self, request: ClientRequest, subscription: Subscription | None) -> None:
        if subscription:
            await _wait_for_servers([subscription])
            if subscription.error:
                self._subscriptions.unsubscribe(request.client, subscription.uri)
                raise subscription.error
        request.answer({})

    async def _find_and_listen(
        self, request: ClientRequest, wanted: Fields, uris: list[str]
    ) -> None:
        routes = await self._routing.find_resources(request, uris)
        await self._open_and_listen(request, wanted, routes)

    async def _open_and_listen(
        self, request: ClientRequest, wanted: Fields, routes: Mapping[str, ResourceRoute]
    ) -> None:
        await _wait_for_servers(subscriptions := await self._open(request, routes))
        for subscription in subscriptions:
            if subscription.error:
                self._subscriptions.close(subscription)
        self._acknowledge(request, wanted, [each.uri for each in subscriptions if not each.error])

    async def _open(
        self, request: ClientRequest, routes: Mapping[str, ResourceRoute]
    ) -> list[Subscription]:
        """Open subscriptions that last as long as the request."""
        check_count(len(routes))
        opened: list[Subscription] = []

        def deliver(params: Fields) -> None:
            if request.status is RequestStatus.LISTENING:
                notify_listener(request, "notifications/resources/updated", params)

        def close(request: ClientRequest) -> None:
            for subscription in opened:
                self._subscriptions.close(subscription)

        request.when_ended(close)
        for number, (uri, route) in enumerate(routes.items()):
            if number % _OPENED_PER_TURN == 0:
                await trio.lowlevel.checkpoint()
            opened.append(self._subscriptions.open(request, uri, route, deliver))
        return opened

    def _acknowledge(self, request: ClientRequest, wanted: Fields, uris: list[str]) -> None:
        lists = {each for each, flag in LIST_FLAGS.items() if read(wanted, flag, bool)}
        accepted: dict[str, object] = {LIST_FLAGS[each]: True for each in sorted(lists)}
        if uris:
            accepted["resourceSubscriptions"] = uris
        if tasks := tasks_to_listen_to(self._tasks, request, wanted):
            accepted["taskIds"] = [task.id for task in tasks]
        params = pack({"notifications": accepted})
        if not notify_listener(request, "notifications/subscriptions/acknowledged", params):
            raise RpcError(INVALID_PARAMS, "subscriptions/listen must accept text/event-stream.")
        request.listen()
        self._requests.discard(request)  # It takes no room from calls, and holds up no drain.
        self._notifier.add_listener(request, lists)
        if tasks:
            self._tasks.listen(request, tasks)


async def _wait_for_servers(subscriptions: Iterable[Subscription]) -> None:
    with trio.move_on_after(_CONFIRMATION_WAIT):
        for subscription in subscriptions:
            await subscription.settled.wait()

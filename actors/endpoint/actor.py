"""The endpoint actor, which owns every client, session and unanswered request."""

import math
from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import TYPE_CHECKING, Final, assert_never

import trio

from actors.approvals import Approvals
from actors.audit import AuditLog
from actors.catalog import Catalog, CatalogChanged
from actors.connection import ChannelNotification, Pool, SubscriptionsLost
from actors.kernel import Actor, Mailbox, Published, Reply, Stopped
from actors.principal import LOCAL, Principal
from actors.quotas import Quotas, Shares
from actors.search.actor import SemanticSearch
from transports.protocol import LIST_FLAGS
from transports.stdio import Launcher

from .http.errors import send_busy
from .http.fair_queue import FairQueue
from .http.health import Health
from .http.routes import Routes
from .http.sessions import HttpSessions
from .http.streamable import StreamableHttp
from .link_sessions import LinkSessions
from .messages import (
    AwaitAnswers,
    BodyAnnounced,
    CloseStreams,
    Drain,
    EndpointMessage,
    FromHttp,
    FromLink,
    HttpDisconnected,
    LinkEnded,
    ReadRecentCalls,
    Reconfigure,
    SuspendStreams,
    TurnUnready,
)
from .methods.table import method_handlers
from .parts import make_parts
from .sessions.choice import make_keeper
from .sessions.files import SessionFiles
from .settings import EndpointSettings

if TYPE_CHECKING:
    from transports.cluster.streams import ReplicaStreams

# How often heartbeats are sent, and sessions and other things that expire are checked.
TICK: Final = 5.0


def _caller_of(message: FromHttp) -> Hashable:
    """Return whose turn a request waits for. Without tokens, only sessions tell callers apart."""
    shares = message.response.peer.shares
    if isinstance(shares, Shares) and shares.principal is LOCAL:
        return message.request.headers.get("mcp-session-id")
    return shares


class EndpointActor(Actor[EndpointMessage]):
    def __init__(
        self,
        mailbox: Mailbox[EndpointMessage],
        settings: Published[EndpointSettings],
        *,
        pool: Pool,
        quotas: Quotas,
        catalog: Catalog,
        search: SemanticSearch,
        approvals: Approvals,
        audit_log: AuditLog,
        launcher: Launcher,
        streams: "ReplicaStreams | None",
        session_files: SessionFiles,
    ) -> None:
        super().__init__(mailbox)
        self._settings = settings
        self._pool = pool
        self._parts = parts = make_parts(
            self._scheduler,
            settings,
            pool,
            quotas,
            catalog,
            search,
            approvals,
            audit_log,
            launcher,
            streams,
        )
        self._dispatcher = parts.dispatcher
        self._dispatcher.handlers = method_handlers(parts, settings.value)
        self._dispatcher.tracer = settings.value.tracer
        self._links = LinkSessions(
            self._scheduler, self._dispatcher, parts.clients, parts.notifier, settings
        )
        self._sessions = HttpSessions(
            settings,
            parts.clients,
            parts.kept_sessions,
            partial(make_keeper, self._scheduler, parts, settings, session_files),
        )
        self._http = StreamableHttp(
            self._scheduler, self._dispatcher, parts.clients, self._sessions, settings
        )
        mailboxes = {each.name: each.mailbox for each in (catalog, approvals, audit_log)}
        health = Health(
            catalog,
            pool,
            quotas,
            self._dispatcher,
            parts.forwarder,
            {"endpoint": mailbox, **mailboxes},
            settings.value.cluster,
        )
        self._routes = Routes(
            self._scheduler, self._http, health, parts.views, quotas, settings.value
        )
        self._http_queue = FairQueue(self._scheduler, self._handle_http)

    def started(self) -> None:
        self._sessions.start()
        self._scheduler.call_later(TICK, self._tick)

    def handle(self, message: EndpointMessage) -> None:
        parts = self._parts
        match message:
            case FromLink():
                self._links.receive(message.sender, message.message)
            case FromHttp():
                self._http_queue.submit(_caller_of(message), message)
            case BodyAnnounced():
                self._routes.admit(message.head, message.size, message.response, message.reply)
            case HttpDisconnected():
                self._routes.disconnected(message.connection)
            case AwaitAnswers():
                requests = self._links.requests_on(message.link)
                self._reply_when(partial(parts.requests.have_ended, requests), message.reply)
            case LinkEnded():
                self._links.end(message.link)
            case CatalogChanged():
                parts.notifier.list_changed(message.capability, message.key, message.server)
            case ChannelNotification():
                parts.notifier.push(message)
            case SubscriptionsLost():
                parts.subscriptions.renew(message.server)
            case Reconfigure():
                self._reconfigure(message.settings)
                message.reply.succeed(None)
            case Drain():
                self._dispatcher.draining = True
                self._reply_when(lambda: not parts.requests, message.reply)
            case TurnUnready():
                self._dispatcher.draining = True
            case CloseStreams():
                self._close_streams()
                message.reply.succeed(bool(parts.requests) or parts.input_requests.are_open)
            case SuspendStreams():
                self._http.suspend_streams()
                message.reply.succeed(None)
            case ReadRecentCalls():
                message.reply.succeed(parts.history.read())
            case _:
                assert_never(message)

    def turn_ended(self) -> None:
        self._http_queue.turn_ended()

    def stopped(self, *, crashed: bool) -> None:
        # Each step answers some requests, with what is true of them.
        self._parts.notifier.stop()
        self._parts.forwarder.stop()
        if self._dispatcher.homes:
            self._dispatcher.homes.stop()
        self._parts.requests.stop()
        for message in self._http_queue.take_all():
            send_busy(message.response)
        # No later run will know these clients, so what others keep for them must go.
        self._links.end_all()
        self._sessions.stop()
        self._end_principals(lambda principal: True)
        self._parts.projects.expire(math.inf)
        self._parts.input_requests.stop()
        self._parts.result_pages.stop()

    def _end_principals(self, is_chosen: Callable[[Principal], bool]) -> None:
        self._routes.end_clients(is_chosen)
        self._parts.tasks.end(is_chosen)
        self._parts.lifetimes.end(is_chosen)
        self._parts.clients.end_stateless_owners(is_chosen, self._pool)

    def _close_streams(self) -> None:
        self._parts.notifier.stop()
        for session in self._sessions:
            if session.client.stream:
                session.client.replace_stream(None)
                # The replica that it reconnects to may have another config.
                self._parts.notifier.announce_all(session.client)

    def _handle_http(self, message: FromHttp) -> None:
        self._routes.handle(message.request, message.response)
        if (peer := message.response.peer).gone:  # Word of that may have overtaken the request.
            self._routes.disconnected(peer)

    def _tick(self) -> None:
        parts, settings = self._parts, self._settings.value
        self._http.tick()
        self._sessions.tick()
        parts.input_requests.expire()
        parts.subscriptions.retry_failed()
        parts.rate_buckets.expire()
        parts.result_pages.expire()
        parts.tasks.expire()
        parts.views.expire()
        parts.history.note_secrets()
        parts.projects.expire(trio.current_time())
        parts.lifetimes.expire(settings.session_timeout, settings.max_sessions)
        self._scheduler.call_later(TICK, self._tick)

    def _reconfigure(self, settings: EndpointSettings) -> None:
        parts, before = self._parts, self._settings.value
        self._dispatcher.handlers = method_handlers(parts, settings)
        self._dispatcher.tracer = settings.tracer
        self._routes.reconfigure(settings)
        # A restart begins with the published settings, so they must be known to work by now.
        self._settings.publish(settings)
        parts.views.reconfigure(settings)
        parts.history.reconfigure(settings.history_secrets)
        parts.rate_buckets.keep_only(settings.rate_limits)
        parts.routing.reconfigured()
        parts.projects.reconfigured()
        parts.subscriptions.follow_pool()
        revoked = cache(lambda name: before.credentials_of(name) != settings.credentials_of(name))
        self._end_principals(lambda each: revoked(each.name) or settings.has_moved(each))
        self._sessions.reconfigured()
        if settings != before:
            for capability in LIST_FLAGS:
                parts.notifier.list_changed(capability)

    def _reply_when(self, condition: Callable[[], bool], reply: Reply[None]) -> None:
        async def wait() -> None:
            try:
                await self._parts.requests.wait_until(condition)
                reply.succeed(None)
            finally:
                if not reply.settled:
                    reply.fail(Stopped())

        self._scheduler.spawn(wait)

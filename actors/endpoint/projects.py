"""The project of each client, in which servers with project isolation run for it.

A client's project is its first root if it may choose one, and else the folder where it launched the
runtime. A project is open for as long as some client is in it.
"""

import math
import os
from pathlib import Path
from typing import Final

import attrs
import outcome
import trio

from actors.catalog import Catalog, VariantKey
from actors.connection import PLAIN, InputRequest, OwnerLeft, Pool, Project
from actors.kernel import Published, Reply, Scheduler
from transports import paths
from transports.jsonrpc import Fields, read
from transports.protocol import LIST_FLAGS, TARGET_KEYS, Era

from .active_requests import Waiting
from .client import Client
from .dispatcher import MethodHandler
from .input_requests import InputRequests, can_answer
from .notifier import Notifier
from .request import ClientRequest
from .settings import EndpointSettings
from .subscriptions import Subscriptions

# How long requests wait for a legacy client's roots. A later answer still counts.
ROOTS_WAIT: Final = 3.0
# A modern client on HTTP never says that it has left, so its project stays open for this long.
STATELESS_STAY: Final = 600.0
# How many stay open with no client. Each takes one of the projects that a server may run in.
MAX_STAYING: Final = 20
_MAX_ROOTS: Final = 16  # That are tried.
_MAX_URI_LENGTH: Final = 16 << 10
_LIST_ROOTS: Final = "roots/list"


@attrs.define(eq=False)
class _OpenProject:
    project: Project
    clients: set[Client] = attrs.field(factory=set)
    open_until: float = -math.inf  # Even with no client.


@attrs.define(eq=False)
class _RootsRequest:
    deadline: float = 0.0  # For the requests that wait.
    ended: trio.Event = attrs.field(factory=trio.Event)


class Projects:
    def __init__(
        self,
        scheduler: Scheduler,
        settings: Published[EndpointSettings],
        pool: Pool,
        catalog: Catalog,
        input_requests: InputRequests,
        subscriptions: Subscriptions,
        notifier: Notifier,
    ) -> None:
        self._scheduler = scheduler
        self._settings = settings
        self._pool = pool
        self._catalog = catalog
        self._input_requests = input_requests
        self._subscriptions = subscriptions
        self._notifier = notifier
        self._open: dict[Path, _OpenProject] = {}
        self._asked: set[Client] = set()  # For their roots, since those last changed.
        self._asking: dict[Client, _RootsRequest] = {}

    def handle(self, handler: MethodHandler, request: ClientRequest) -> Waiting | None:
        """Give a request its client's project, and then hand it to `handler`."""
        if request.parent and request.project:  # A script's calls stay in its project.
            return handler(request)
        client = request.client
        if self._is_to_ask(request):
            if request.client_context.era is Era.MODERN:
                return self._ask_within(request, handler)
            self._ask(client, request)
        if (asking := self._asking.get(client)) and trio.current_time() < asking.deadline:
            return self._wait_for(asking, request, handler)
        return self._go_on(request, handler)

    def roots_changed(self, client: Client) -> None:
        """With no stream open, the client is asked during its next request."""
        if client in self._asked:
            self._asked.remove(client)
            if client.context and client.stream and client not in self._asking:
                self._ask(client, None)

    def reconfigured(self) -> None:
        """A reload may have isolated a server whose subscribers have no project yet."""
        for client in self._subscriptions.clients_lacking_project():
            self._move(client, None)

    def forget(self, client: Client) -> None:
        self._asked.discard(client)
        self._asking.pop(client, None)
        self._leave(client)

    def expire(self, now: float) -> None:
        for opened in list(self._open.values()):
            self._close_if_unused(opened, now)

    def _is_to_ask(self, request: ClientRequest) -> bool:
        client, context = request.client, request.client_context
        if not client.launch.takes_roots or client in self._asked or client in self._asking:
            return False
        if context.era is Era.MODERN and request.method not in TARGET_KEYS:
            return False  # It can be asked only within a request that it may retry.
        return can_answer(context, _LIST_ROOTS, {})

    def _go_on(self, request: ClientRequest, handler: MethodHandler) -> Waiting | None:
        if not request.client.project:
            self._move(request.client, None)
        request.project = request.client.project
        return handler(request)

    async def _wait_for(
        self, asking: _RootsRequest, request: ClientRequest, handler: MethodHandler
    ) -> None:
        with trio.move_on_at(asking.deadline):
            await asking.ended.wait()
        # The request may have ended after this task was woken, and nothing must be kept for it.
        await trio.lowlevel.checkpoint_if_cancelled()
        if waiting := self._go_on(request, handler):
            await waiting

    async def _ask_within(self, request: ClientRequest, handler: MethodHandler) -> None:
        """Ask a modern client. Its retry may come on another connection, so as another client."""
        params = request.params
        responses = await self._input_requests.ask_all(request, {"roots": (_LIST_ROOTS, {})})
        folder = await _first_folder(responses["roots"])
        await trio.lowlevel.checkpoint_if_cancelled()
        request.params = params  # Those of the retry hold our input, which is not for the server.
        self._asked.add(request.client)
        self._move(request.client, folder)
        if waiting := self._go_on(request, handler):
            await waiting

    def _ask(self, client: Client, via: ClientRequest | None) -> None:
        def answered(answer: outcome.Maybe[Fields]) -> None:
            self._scheduler.spawn(self._take_answer, client, answer)

        self._asked.add(client)
        self._asking.setdefault(client, _RootsRequest()).deadline = trio.current_time() + ROOTS_WAIT
        reply = Reply[Fields](self._scheduler.via_mailbox(answered))
        self._input_requests.ask_outside_request(client, InputRequest(_LIST_ROOTS, {}, reply), via)

    async def _take_answer(self, client: Client, answer: outcome.Maybe[Fields]) -> None:
        folder = await _first_folder(answer.value) if isinstance(answer, outcome.Value) else None
        if client not in self._asking:
            return  # It has left.
        if client not in self._asked and client.stream:
            return self._ask(client, None)  # Its roots have changed again.
        if isinstance(answer, outcome.Value):  # After an error it stays where it is.
            self._move(client, folder)
        self._asking.pop(client).ended.set()

    def _move(self, client: Client, root: Path | None) -> None:
        folder = root or client.launch.folder or self._settings.value.default_project
        if (before := client.project) and before.folder == folder:
            return
        self._leave(client)
        if (opened := self._open.get(folder)) is None:
            opened = self._open[folder] = _OpenProject(Project(folder))
        opened.clients.add(client)
        client.project = opened.project
        if before:
            self._subscriptions.follow_project(client)
            for capability in LIST_FLAGS:
                self._notifier.list_changed(capability, VariantKey(PLAIN, client.owner))

    def _leave(self, client: Client) -> None:
        if client.project:
            opened, now = self._open[client.project.folder], trio.current_time()
            opened.clients.remove(client)
            client.project = None
            if client.lifetime is None:
                opened.open_until = now + STATELESS_STAY
            self._close_if_unused(opened, now)
            self._close_excess()

    def _close_excess(self) -> None:
        staying = [each for each in self._open.values() if not each.clients]
        for opened in sorted(staying, key=lambda each: each.open_until)[:-MAX_STAYING]:
            self._close_if_unused(opened, math.inf)

    def _close_if_unused(self, opened: _OpenProject, now: float) -> None:
        if opened.clients or now < opened.open_until:
            return
        del self._open[opened.project.folder]
        opened.project.closed.set()
        self._catalog.mailbox.post(left := OwnerLeft(opened.project))
        for connection in self._pool:
            if connection.spec.per_project:
                connection.mailbox.post(left)


async def _first_folder(result: Fields) -> Path | None:
    """Return the first root in a result of `roots/list` that is a folder on this machine."""
    for root in (read(result, "roots", list[Fields]) or [])[:_MAX_ROOTS]:
        uri = read(root, "uri", str) or ""
        if len(uri) > _MAX_URI_LENGTH:
            continue
        if folder := await trio.to_thread.run_sync(_folder_at, uri, abandon_on_cancel=True):
            return folder
    return None


def _folder_at(uri: str) -> Path | None:
    name = paths.from_uri(uri)
    return paths.resolved(name) if name and os.path.isdir(name) else None

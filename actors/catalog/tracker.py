"""A tracker keeps the record of one server up to date, by fetching its lists when they change."""

import logging
import math
import random
from collections.abc import Callable, Mapping
from functools import partial
from typing import Final, Protocol

import attrs
import trio

from actors import errors
from actors.connection import Connected, Connection, Disabled, LinkState, Pending, ServerInfo
from actors.kernel import Scheduler, Stopped
from transports.backoff import Backoff
from transports.jsonrpc import INTERNAL_ERROR, METHOD_NOT_FOUND, RpcError

from . import pins, rings
from .entries import Entry, EntryMaker, renamed
from .kinds import Kind
from .pagination import fetch
from .records import ServerList, ServerRecord
from .section import Section
from .servers import CatalogServer

logger = logging.getLogger(__name__)

# A server that keeps announcing changes without making any, or failing to list, is asked ever
# more rarely.
_AFTER_NO_CHANGE: Final = Backoff(first=0.05, longest=60.0)
_AFTER_FAILURE: Final = Backoff(first=1.0, longest=60.0)
# A server that is quiet for this long is asked at once again. No request waits out a longer delay.
_CALM_AFTER: Final = 1.0
# A server that has declared no tools may ignore a request for them.
_UNDECLARED_WAIT: Final = 3.0


class ListObserver(Protocol):
    def entries_changed(self, kind: Kind) -> None: ...

    def announce(self, kind: Kind) -> None:
        """Have clients list again, though no entry has changed."""

    def fully_listed(self, record: ServerRecord) -> None: ...


@attrs.define(eq=False)
class _Fetcher:
    """The fetching of one list over one link."""

    kind: Kind
    generation: int
    maker: EntryMaker
    expected: bool  # Whether the server has declared this list, or has given it before.
    scope: trio.CancelScope | None = None  # Set while a fetch is under way.
    announced: bool = False  # Whether the server has said that the list changed.
    again: bool = False  # Whether it said so during the fetch.
    delay: float = 0.0
    failures: int = 0  # In a row.
    unchanged: int = 0  # Fetches since the list last changed.
    finished_at: float = 0.0


@attrs.frozen
class _Fetched:
    entries: tuple[Entry, ...] | None  # None: it failed, and is worth another try.
    error: str | None = None
    withheld: tuple[Entry, ...] = ()
    via: frozenset[str] | None = None
    is_ring: bool = False


class ServerTracker:
    def __init__(
        self,
        server: CatalogServer,
        connection: Connection,
        scheduler: Scheduler,
        observer: ListObserver,
    ) -> None:
        self.connection = connection
        self.record = ServerRecord(
            server=server, lists={kind: ServerList(Section(kind)) for kind in Kind}
        )
        self._scheduler = scheduler
        self._observer = observer
        self._fetchers: dict[Kind, _Fetcher] = {}

    def start_from(
        self, entries: Mapping[Kind, tuple[Entry, ...]], server_info: ServerInfo | None = None
    ) -> None:
        """List these until the server has listed. With `server_info`, clients need not wait."""
        self.record = attrs.evolve(self.record, server_info=server_info, cached=bool(server_info))
        for kind, each in entries.items():
            self._set_entries(kind, renamed(self.record.server, kind, each))

    def rename(self, server: CatalogServer) -> None:
        if server != self.record.server:
            self.record = attrs.evolve(self.record, server=server)
            for kind, each in self.record.entries.items():
                self._set_entries(kind, renamed(server, kind, each))

    def stop(self) -> None:
        for kind in Kind:
            self._stop_fetching(kind)
            self._set_entries(kind, ())

    def state_changed(self, state: LinkState) -> None:
        if isinstance(state, Pending) and state.cause is None and self.record.first_connect:
            return
        server_info = None if isinstance(state, Disabled) else self.record.server_info
        if isinstance(state, Connected):
            server_info = state.server_info
        self.record = attrs.evolve(self.record, first_connect=False, server_info=server_info)
        for kind in Kind:
            self._stop_fetching(kind)
            self._set_flags(kind, fresh=False, awaited=False)
            declared = isinstance(state, Connected) and state.server_info.offers(kind.capability)
            # Some servers forget to declare their tools, and many clients list them all the same.
            if isinstance(state, Connected) and (declared or kind is Kind.TOOLS):
                maker = EntryMaker(self.record.server, kind)
                self._fetchers[kind] = _Fetcher(kind, state.generation, maker, declared)
                self._start(self._fetchers[kind])
            elif isinstance(state, Connected | Disabled):
                self._set_entries(kind, ())
        if isinstance(state, Connected):
            self._report_if_fully_listed()

    def list_changed(self, capability: str) -> None:
        for kind, fetcher in self._fetchers.items():
            if kind.capability != capability:
                continue
            fetcher.announced = True
            if fetcher.scope:
                fetcher.again = True
                continue
            if trio.current_time() - fetcher.finished_at > _CALM_AFTER:
                fetcher.delay, fetcher.unchanged = 0.0, 0
            self._start(fetcher)

    def _stop_fetching(self, kind: Kind) -> None:
        if (fetcher := self._fetchers.pop(kind, None)) and fetcher.scope:
            fetcher.scope.cancel()

    def _start(self, fetcher: _Fetcher) -> None:
        self._set_flags(fetcher.kind, fresh=False, awaited=fetcher.delay < _CALM_AFTER)
        fetcher.scope = trio.CancelScope()
        report = self._scheduler.via_mailbox(partial(self._fetched, fetcher))
        self._scheduler.spawn(self._fetch, fetcher, fetcher.scope, report)

    async def _fetch(
        self, fetcher: _Fetcher, scope: trio.CancelScope, report: Callable[[_Fetched], None]
    ) -> None:
        spec, kind = self.connection.spec, fetcher.kind
        with scope:
            await trio.sleep(fetcher.delay)
            try:
                with trio.fail_after(math.inf if fetcher.expected else _UNDECLARED_WAIT):
                    items, via = await fetch(self.connection, fetcher.generation, kind)
                entries = await fetcher.maker.entries_of(items)
                rings.check(spec.instance, via, fetcher.maker.server.prefix, entries)
                withheld: tuple[Entry, ...] = ()
                if kind is Kind.TOOLS and spec.pins:
                    entries, withheld = await trio.to_thread.run_sync(pins.screen, spec, entries)
                report(_Fetched(entries, withheld=withheld, via=via))
            except rings.Ring:
                report(_Fetched((), rings.REASON, is_ring=True))
            except Stopped:
                report(_Fetched(None))
            except (RpcError, trio.TooSlowError) as error:
                if not (fetcher.expected and isinstance(error, RpcError)):
                    return report(_Fetched(()))
                text = spec.scrub(f"{kind.method} failed: {error}")
                report(_Fetched(None if _may_pass(error, kind) else (), text))
            except Exception:  # Whatever one server lists, the others stay listed.
                if not fetcher.failures:
                    logger.exception("%s: %s could not be read", spec.name, kind.method)
                report(_Fetched(None, f"{kind.method} met an internal error; see the log"))

    def _fetched(self, fetcher: _Fetcher, fetched: _Fetched) -> None:
        kind, entries = fetcher.kind, fetched.entries
        if self._fetchers.get(kind) is not fetcher:
            return  # Its link has since closed.
        if fetcher.maker.server != (server := self.record.server):  # A reload has renamed it.
            fetcher.maker = EntryMaker(server, kind)
            entries = entries and renamed(server, kind, entries)
        fetcher.scope, fetcher.finished_at = None, trio.current_time()
        fetcher.expected = fetcher.expected or bool(entries)
        self._set_flags(kind, fresh=entries is not None, awaited=False)
        if kind is Kind.TOOLS:  # The other lists are optional, so a refusal is not reported.
            self._note_problems(fetched)
        if entries is None:
            fetcher.delay = _AFTER_FAILURE.pause(fetcher.failures)
            fetcher.failures += 1
        else:
            if self._set_entries(kind, entries):
                fetcher.unchanged = 0
            elif fetcher.announced:
                self._observer.announce(kind)
            fetcher.delay = _AFTER_NO_CHANGE.pause(fetcher.unchanged)
            fetcher.failures, fetcher.unchanged = 0, fetcher.unchanged + 1
        if fetched.via is not None or fetched.is_ring:
            self.record = attrs.evolve(self.record, via=fetched.via or frozenset())
        if fetched.is_ring:  # At random, so that two runtimes do not give way and return together.
            fetcher.delay = _AFTER_FAILURE.longest * random.uniform(0.5, 1)
        again = fetcher.announced = fetcher.again
        fetcher.again = False
        if again or entries is None or fetched.is_ring:
            self._start(fetcher)
        else:
            self._report_if_fully_listed()

    def _note_problems(self, fetched: _Fetched) -> None:
        name, record = self.connection.spec.name, self.record
        if fetched.error and fetched.error != record.listing_error:
            logger.warning("%s: %s", name, fetched.error)
        if fetched.withheld and fetched.withheld != record.withheld:
            tools = ", ".join(entry.original[:100] for entry in fetched.withheld[:10])
            logger.warning("%s: withheld until `runtime trust`: %s", name, tools)
        self.record = attrs.evolve(record, listing_error=fetched.error, withheld=fetched.withheld)

    def _report_if_fully_listed(self) -> None:
        if not any(fetcher.scope for fetcher in self._fetchers.values()):
            self.record = attrs.evolve(self.record, cached=False)
            self._observer.fully_listed(self.record)

    def _set_entries(self, kind: Kind, entries: tuple[Entry, ...]) -> bool:
        """Return whether clients would see a difference."""
        before = self.record.lists[kind]
        if entries == before.entries:
            return False
        self._set_list(kind, ServerList(Section(kind, entries), before.fresh, before.awaited))
        self._observer.entries_changed(kind)
        return True

    def _set_flags(self, kind: Kind, *, fresh: bool, awaited: bool) -> None:
        before = self.record.lists[kind]
        if (before.fresh, before.awaited) != (fresh, awaited):
            self._set_list(kind, ServerList(before.section, fresh, awaited))

    def _set_list(self, kind: Kind, server_list: ServerList) -> None:
        self.record = attrs.evolve(self.record, lists={**self.record.lists, kind: server_list})


def _may_pass(error: RpcError, kind: Kind) -> bool:
    """Whether a list that was refused with this error is worth another try."""
    if errors.is_ours(error):
        return True
    return error.code != METHOD_NOT_FOUND and (kind is Kind.TOOLS or error.code == INTERNAL_ERROR)

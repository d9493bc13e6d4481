"""`/readyz` and `/metrics`."""

import sys
from collections.abc import Iterator, Mapping
from itertools import accumulate
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import trio

from actors.catalog import Catalog, Kind
from actors.connection import Pool
from actors.connection.statistics import BUCKETS
from actors.kernel import Mailbox
from actors.quotas import Quotas
from transports.http.response import HttpResponse

from ..dispatcher import Dispatcher
from ..forwarding import Forwarder
from ..views import View

if TYPE_CHECKING:
    from transports.cluster.cluster import Cluster


class Health:
    def __init__(
        self,
        catalog: Catalog,
        pool: Pool,
        quotas: Quotas,
        dispatcher: Dispatcher,
        forwarder: Forwarder,
        mailboxes: Mapping[str, Mailbox[Any]],
        cluster: "Cluster | None",
    ) -> None:
        self._catalog = catalog
        self._pool = pool
        self._quotas = quotas
        self._dispatcher = dispatcher
        self._forwarder = forwarder
        self._mailboxes = mailboxes
        self._cluster = cluster
        self._was_ready = False

    def send_readiness(self, response: HttpResponse) -> None:
        """A failed server or store does not count against it, as calls go on without either."""
        if self._dispatcher.draining:
            response.send(503, b"stopping\n", "text/plain")
        elif not self._was_ready and not self._catalog.snapshot.is_listable(Kind.TOOLS):
            response.send(503, b"connecting\n", "text/plain")
        else:
            self._was_ready = True
            response.send(200, b"ready\n", "text/plain")

    def send_metrics(self, response: HttpResponse, view: View) -> None:
        """Leave out the servers that are hidden from this view."""
        from prometheus_client import generate_latest

        body = generate_latest(SimpleNamespace(collect=lambda: self._metrics(view)))
        response.send(200, body, "text/plain; version=0.0.4; charset=utf-8")

    def _metrics(self, view: View) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily as Counter
        from prometheus_client.core import GaugeMetricFamily as Gauge
        from prometheus_client.core import HistogramMetricFamily as Histogram

        by = ["server"]
        calls = Counter("runtime_calls", "Requests relayed for clients.", labels=by)
        errors = Counter("runtime_call_errors", "Those that got no result.", labels=by)
        tool_errors = Counter("runtime_tool_errors", "Results with isError.", labels=by)
        restarts = Counter("runtime_server_restarts", "Links lost or replaced.", labels=by)
        latency = Histogram("runtime_call_seconds", "From sending to the answer.", labels=by)
        states = Gauge("runtime_server_state", "1 for its state.", labels=[*by, "state"])
        responsive = Gauge("runtime_server_responsive", "0 while it answers nothing.", labels=by)
        depth = Gauge("runtime_mailbox_depth", "Messages not yet handled.", labels=["actor"])
        for actor, mailbox in self._mailboxes.items():
            depth.add_metric([actor], mailbox.depth)
        for connection in self._pool:
            name, statistics = connection.spec.name, connection.statistics()
            if not view.sees(name):
                continue
            calls.add_metric([name], statistics.calls)
            errors.add_metric([name], statistics.errors)
            tool_errors.add_metric([name], statistics.tool_errors)
            restarts.add_metric([name], statistics.restarts)
            states.add_metric([name, statistics.state.label], 1)
            responsive.add_metric([name], statistics.responsive)
            depth.add_metric([connection.name], connection.mailbox.depth)
            if statistics.calls:
                bounds = [*map(str, BUCKETS[:-1]), "+Inf"]
                counts = list(zip(bounds, accumulate(statistics.histogram), strict=True))
                latency.add_metric([name], counts, statistics.seconds)
        yield from (calls, errors, tool_errors, restarts, latency, states, responsive, depth)
        used = Gauge("runtime_quota_used", "Held by all clients and servers.", labels=["quota"])
        total = Gauge("runtime_quota_total", "What they share.", labels=["quota"])
        for name, quota in self._quotas.by_name().items():
            used.add_metric([name], quota.used)
            total.add_metric([name], quota.total)
        yield from (used, total)
        tasks = trio.lowlevel.current_statistics().tasks_living
        yield Gauge("runtime_tasks", "Living tasks.", tasks)
        yield Gauge("runtime_memory_blocks", "Allocated by Python.", sys.getallocatedblocks())
        in_flight = self._forwarder.count_in_flight()
        yield Gauge("runtime_calls_in_flight", "Requests at servers.", in_flight)
        if self._cluster:
            valkey = self._cluster.valkey
            yield Gauge("runtime_store_up", "1 while it can be used.", valkey.problem is None)
            yield Counter("runtime_store_commands", "Sent, without probes.", valkey.commands)

"""`/healthz`, `/readyz` and `/metrics`."""

import sys
from collections.abc import Iterator
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import trio

from actors.catalog import Kind
from actors.connection.statistics import BUCKETS
from actors.principal import Principal
from transports.http.listener import HttpResponse

if TYPE_CHECKING:
    from ..actor import Endpoint


def readiness(endpoint: "Endpoint", response: HttpResponse) -> None:
    """A server that has failed does not count against it: the others can be used."""
    if endpoint.draining:
        response.send(503, b"stopping\n", "text/plain")
    elif not endpoint.was_ready and not endpoint.catalog.snapshot.is_listable(Kind.TOOLS):
        response.send(503, b"connecting\n", "text/plain")
    else:
        endpoint.was_ready = True
        response.send(200, b"ready\n", "text/plain")


def metrics(endpoint: "Endpoint", who: Principal, response: HttpResponse) -> None:
    from prometheus_client import generate_latest

    body = generate_latest(_Collector(endpoint, who))
    response.send(200, body, "text/plain; version=0.0.4; charset=utf-8")


class _Collector:
    def __init__(self, endpoint: "Endpoint", who: Principal) -> None:
        self._endpoint = endpoint
        self._view = endpoint.view_for(who)

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily as Counter
        from prometheus_client.core import GaugeMetricFamily as Gauge
        from prometheus_client.core import HistogramMetricFamily as Histogram

        endpoint, by = self._endpoint, ["server"]
        calls = Counter("runtime_calls", "Requests relayed for clients.", labels=by)
        errors = Counter("runtime_call_errors", "Those that got no result.", labels=by)
        restarts = Counter("runtime_server_restarts", "Links lost or replaced.", labels=by)
        latency = Histogram("runtime_call_seconds", "From sending to the answer.", labels=by)
        states = Gauge("runtime_server_state", "1 for its state.", labels=[*by, "state"])
        depth = Gauge("runtime_mailbox_depth", "Messages not yet handled.", labels=["actor"])
        for actor in endpoint, endpoint.catalog, endpoint.approvals:
            depth.add_metric([actor.name], actor.mailbox.depth)
        for connection in endpoint.pool:
            name, meter = connection.spec.name, connection.statistics()
            if not self._view.sees(name):
                continue
            calls.add_metric([name], meter.calls)
            errors.add_metric([name], meter.errors)
            restarts.add_metric([name], meter.restarts)
            states.add_metric([name, connection.statistics().state.label], 1)
            depth.add_metric([connection.name], connection.mailbox.depth)
            if meter.calls:
                bounds = [*map(str, BUCKETS[:-1]), "+Inf"]
                counts = list(zip(bounds, accumulate(meter.histogram), strict=True))
                latency.add_metric([name], counts, meter.seconds)
        yield from (calls, errors, restarts, latency, states, depth)
        yield Gauge(
            "runtime_tasks", "Living tasks.", trio.lowlevel.current_statistics().tasks_living
        )
        yield Gauge("runtime_memory_blocks", "Allocated by Python.", sys.getallocatedblocks())
        yield Gauge("runtime_calls_in_flight", "Requests at servers.", len(endpoint.relays))

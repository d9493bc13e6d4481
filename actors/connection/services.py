"""What a connection gives each of its links."""

from collections.abc import Callable

import attrs
import trio

from actors.kernel import Scheduler

from .messages import Report
from .spec import ServerSpec
from .statistics import CallMetrics


@attrs.frozen(kw_only=True)
class LinkServices:
    spec: ServerSpec
    scheduler: Scheduler
    metrics: CallMetrics
    report: Callable[[Report], None]
    connect_limiter: trio.CapacityLimiter  # Shared with the other local, or remote, servers.
    predecessor_gone: trio.Event | None  # Set once the connection that this one replaces has ended.

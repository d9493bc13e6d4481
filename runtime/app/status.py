"""Each server's state, in words."""

import logging
import time
from collections import deque
from typing import TYPE_CHECKING, Final

import attrs

from actors.catalog import Kind
from actors.connection import Connected, LinkState, Pending, StateChanged, cause_of

if TYPE_CHECKING:
    from .wiring import Actors

logger = logging.getLogger(__name__)

_STDERR_LINES: Final = 12
_HISTORY: Final = 50
# By state, the most urgent first.
COLOURS: Final = {
    "failed": "red",
    "needs-auth": "magenta",
    "pending": "yellow",
    "connected": "green",
    "idle": "blue",
    "disabled": "dim",
}


@attrs.frozen(kw_only=True)
class ServerStatus:
    name: str
    state: str
    tools: int = 0
    protocol: str | None = None
    attempt: int | None = None
    max_attempts: int | None = None
    error: str | None = None
    exit_code: int | None = None
    stderr: str = ""
    era: str | None = None
    withheld: int = 0  # Tools that await `runtime trust`.
    restarts: int = 0
    calls: int = 0
    errors: int = 0
    latency_ms: float | None = None  # The median of the last 200 calls.

    @property
    def latency(self) -> str:
        return "-" if self.latency_ms is None else f"{self.latency_ms:.1f} ms"

    @property
    def detail(self) -> str:
        retry = (
            f"attempt {self.attempt} of {self.max_attempts}" if self.error and self.attempt else ""
        )
        withheld = f"{self.withheld} withheld until `runtime trust`" if self.withheld else ""
        return "; ".join(filter(None, [self.error or self.protocol, retry, withheld]))

    @property
    def explanation(self) -> str:
        summary = ": ".join(filter(None, [self.name, self.state, self.detail]))
        last_words = self.stderr.splitlines()[-_STDERR_LINES:]
        return "\n".join([summary, *(f"  | {line}" for line in last_words)])


def describe(name: str, state: LinkState) -> ServerStatus:
    status = ServerStatus(name=name, state=state.label)
    if isinstance(state, Connected):
        return attrs.evolve(
            status, protocol=state.server_info.version, era=str(state.server_info.era)
        )
    if isinstance(state, Pending):
        status = attrs.evolve(status, attempt=state.attempt, max_attempts=state.max_attempts)
    if (cause := cause_of(state)) is None:
        return status
    return attrs.evolve(status, error=cause.reason, exit_code=cause.exit_code, stderr=cause.stderr)


def statuses(actors: "Actors") -> list[ServerStatus]:
    lists, found = actors.catalog.snapshot.listings[Kind.TOOLS].lists, []
    for connection in actors.pool:
        name = connection.spec.name
        status = describe(name, connection.statistics().state)
        if isinstance(connection.statistics().state, Connected):
            status = attrs.evolve(status, error=actors.catalog.troubles.get(name))
        meter = connection.statistics()
        median = meter.recent_median
        found.append(
            attrs.evolve(
                status,
                tools=len(lists[name].entries) if name in lists else 0,
                withheld=len(actors.catalog.withheld.get(name, ())),
                restarts=meter.restarts,
                calls=meter.calls,
                errors=meter.errors,
                latency_ms=None if median is None else round(median * 1000, 2),
            )
        )
    return found


class StateLog:
    """Logs changes of state, but not the same failure again and again."""

    def __init__(self, *, quiet: bool = False) -> None:
        self._quiet = quiet  # A live table shows all but the stderr.
        self.history: dict[str, deque[str]] = {}  # By server, for `runtime logs`.
        self._last: dict[str, tuple[str, str | None]] = {}

    def __call__(self, change: StateChanged) -> None:
        status = describe(change.server, change.state)
        state, error = self._last.get(status.name, ("pending", None))
        if error == status.error and status.state in ("pending", state):
            return logger.debug("%s", status.explanation)
        self._last[status.name] = status.state, status.error
        history = self.history.setdefault(status.name, deque(maxlen=_HISTORY))
        history.append(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {status.explanation}")
        if status.stderr or not self._quiet:
            level = logging.WARNING if status.error else logging.INFO
            facts = {"server": status.name, "state": status.state}
            logger.log(level, "%s", status.explanation, extra={"facts": facts})

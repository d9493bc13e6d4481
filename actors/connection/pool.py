"""The connection actors of one runtime, memoized by name and config."""

from collections.abc import Callable, Iterable, Iterator
from typing import Final

import trio

from actors.kernel import keep

from .actor import Connection
from .messages import Report, Retire
from .spec import ConnectLimits, ServerSpec
from .statistics import CallMetrics

# Two processes of one server may fight over its files. But one long call on the old process
# must not hold up every new one for longer than this.
HANDOVER: Final = 10.0


class Pool:
    """A supervised child, whose own children come and go."""

    name = "pool"
    vital = True

    def __init__(self, windows: ConnectLimits, report: Callable[[Report], None]) -> None:
        self.windows = windows
        self._report = report
        self._connections: dict[str, Connection] = {}
        self._leaving: dict[str, trio.Event] = {}  # Set when a successor may start.
        self._nursery: trio.Nursery | None = None

    def update(self, specs: Iterable[ServerSpec]) -> None:
        """An actor stays unless its spec has changed. One that goes finishes its calls first."""
        before, self._connections = self._connections, {}
        for spec in specs:
            known = before.get(spec.name)
            if known and known.spec == spec:
                known.spec = spec  # For what may differ between equals, such as a limit.
                self._connections[spec.name] = before.pop(spec.name)
                continue
            if known:
                self._retire(before.pop(spec.name))
                known.meter.restarts += 1
            meter = known.meter if known else CallMetrics()
            self._start(
                Connection(spec, self.windows, self._pass_on, meter, self._leaving.get(spec.name))
            )
        for connection in before.values():
            self._retire(connection)

    def get(self, name: str) -> Connection | None:
        return self._connections.get(name)

    def __getitem__(self, name: str) -> Connection:
        return self._connections[name]

    def __iter__(self) -> Iterator[Connection]:
        """In the order of the config."""
        return iter(self._connections.values())

    async def run(self) -> None:
        async with trio.open_nursery() as self._nursery:
            for connection in self:
                self._start(connection)
            await trio.sleep_forever()

    def close(self) -> None:
        self._nursery = None

    def _pass_on(self, connection: Connection, report: Report) -> None:
        if self._connections.get(report.server) is connection:
            self._report(report)

    def _start(self, connection: Connection) -> None:
        async def live() -> None:
            try:
                with connection.life:
                    await keep(connection)
            finally:
                connection.gone.set()

        self._connections[connection.spec.name] = connection
        if self._nursery:
            self._nursery.start_soon(live, name=connection.name)

    def _retire(self, connection: Connection) -> None:
        async def hand_over(earlier: trio.Event | None, clear: trio.Event) -> None:
            with trio.move_on_after(HANDOVER):
                await connection.gone.wait()
                if earlier is not None:
                    await earlier.wait()
            clear.set()
            if self._leaving.get(name) is clear:
                del self._leaving[name]

        name = connection.spec.name
        connection.mailbox.post(Retire())
        if self._nursery:
            earlier, self._leaving[name] = self._leaving.get(name), trio.Event()
            self._nursery.start_soon(hand_over, earlier, self._leaving[name])

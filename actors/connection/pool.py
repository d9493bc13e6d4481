"""The connection actors of one runtime, memoized by name and config."""

from collections.abc import Callable, Iterator

from .actor import Connection
from .messages import Report
from .spec import ServerSpec, Windows


class Pool:
    def __init__(self, windows: Windows, report: Callable[[Report], None]) -> None:
        self._windows = windows
        self._report = report
        self._connections: dict[str, Connection] = {}

    def obtain(self, spec: ServerSpec) -> Connection:
        """The actor for this spec: the same one as before, unless the spec has changed."""
        known = self._connections.get(spec.name)
        if known is None or known.spec != spec:
            known = self._connections[spec.name] = Connection(spec, self._windows, self._report)
        return known

    def __getitem__(self, name: str) -> Connection:
        return self._connections[name]

    def __iter__(self) -> Iterator[Connection]:
        """In the order of the config."""
        return iter(self._connections.values())

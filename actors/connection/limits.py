"""The limits that all connections share, and that a reload can change."""

import trio

from actors.kernel import Published


class ConnectionLimits:
    def __init__(self, *, local_connects: int, remote_connects: int, calls_per_server: int) -> None:
        self._local = trio.CapacityLimiter(local_connects)
        self._remote = trio.CapacityLimiter(remote_connects)
        self.calls_per_server = Published(calls_per_server)

    def update(self, *, local_connects: int, remote_connects: int, calls_per_server: int) -> None:
        self._local.total_tokens = local_connects
        self._remote.total_tokens = remote_connects
        self.calls_per_server.publish(calls_per_server)

    def connect_limiter(self, *, remote: bool) -> trio.CapacityLimiter:
        """Limits how many servers connect at once. A slow one holds only its own token."""
        return self._remote if remote else self._local

"""What each replica reports of itself, and how `status` collects that from all of them."""

import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Final, NoReturn

import msgspec
import trio

from actors.display import one_line
from transports.cluster.interface import StoreUnavailable, Undecryptable
from transports.identity import VERSION

if TYPE_CHECKING:
    from transports.cluster.cluster import Cluster

    from .wiring import Actors

ANSWER_TIMEOUT: Final = 3.0
_ASK: Final = "status/ask"
_ANSWER: Final = "status/answer"
# A replica's record is read only if it is silent, and is written again after a third of this.
_RECORD_LIFETIME: Final = 1800.0
# These keep an answer small enough for the bus.
_MAX_SERVERS: Final = 2000
_MAX_ERRORS: Final = 20
_ERROR_LENGTH: Final = 300


class ServerAtReplica(msgspec.Struct):
    name: str
    state: str
    remote: bool  # Else each replica runs its own copy.
    error: str | None = None


class ReplicaStatus(msgspec.Struct, kw_only=True):
    """Replicas of different releases exchange these, so a new field needs a default."""

    id: str
    state: str  # "serving", "draining", "silent" or "unreadable".
    host: str | None = None
    serving: str | None = None
    version: str | None = None
    uptime_seconds: int | None = None
    config_error: str | None = None
    servers: list[ServerAtReplica] = []


class ClusterStatus(msgspec.Struct):
    replicas: list[ReplicaStatus]
    store_error: str | None = None


class ReplicaReporter:
    """Answers for this replica. It asks nothing of the store but to keep one small record."""

    def __init__(
        self,
        cluster: "Cluster",
        actors: "Actors",
        serving: str,
        stopping: trio.Event,
        config_error: Callable[[], str | None],
    ) -> None:
        self._cluster = cluster
        self._actors = actors
        self._stopping = stopping
        self._config_error = config_error
        self._started_at = time.monotonic()
        self._reconnected = trio.Event()
        self._record = ReplicaStatus(
            id=cluster.replica,
            state="silent",
            host=socket.gethostname(),
            serving=serving,
            version=VERSION,
        )

    def status(self) -> ReplicaStatus:
        error = self._config_error()
        return msgspec.structs.replace(
            self._record,
            state="draining" if self._stopping.is_set() else "serving",
            uptime_seconds=int(time.monotonic() - self._started_at),
            config_error=error and one_line(error, _ERROR_LENGTH),
            servers=self._servers(),
        )

    async def survey(self) -> ClusterStatus:
        found = await survey(self._cluster)
        return ClusterStatus([self.status(), *found.replicas], found.store_error)

    async def run(self) -> None:
        bus = self._cluster.bus
        async with trio.open_nursery() as nursery:
            stops = (
                bus.listen(_ASK, lambda sender, _: nursery.start_soon(self._answer, sender)),
                bus.when_connected(lambda: self._reconnected.set()),
            )
            try:
                await self._keep_record()
            finally:
                for stop in stops:
                    stop()

    async def _answer(self, asker: str) -> None:
        with suppress(StoreUnavailable):
            await self._cluster.bus.send(asker, _ANSWER, msgspec.msgpack.encode(self.status()))

    async def _keep_record(self) -> NoReturn:
        key, record = _key_of(self._record.id), msgspec.msgpack.encode(self._record)
        while True:
            self._reconnected = trio.Event()
            with suppress(StoreUnavailable):
                await self._cluster.store.set(key, record, _RECORD_LIFETIME)
            with trio.move_on_after(_RECORD_LIFETIME / 3):
                await self._reconnected.wait()

    def _servers(self) -> list[ServerAtReplica]:
        remote = {name for name, entry in self._actors.config.servers.items() if entry.url}
        statuses = self._actors.statuses()[:_MAX_SERVERS]
        failures = [(each.name, each.error) for each in statuses if each.error][:_MAX_ERRORS]
        errors = {name: one_line(error, _ERROR_LENGTH) for name, error in failures}
        return [
            ServerAtReplica(each.name, each.state, each.name in remote, errors.get(each.name))
            for each in statuses
        ]


async def survey(cluster: "Cluster") -> ClusterStatus:
    """Ask every other replica that is connected to the store."""
    try:
        listeners = await cluster.bus.listeners() - {cluster.replica}
        answers = await _ask(cluster, listeners)
        silent = [await _recorded(cluster, each) for each in listeners - answers.keys()]
    except StoreUnavailable as error:
        return ClusterStatus([], str(error))
    return ClusterStatus([*answers.values(), *filter(None, silent)])


async def _ask(cluster: "Cluster", expected: set[str]) -> dict[str, ReplicaStatus]:
    answers: dict[str, ReplicaStatus] = {}
    all_answered = trio.Event()

    def take(sender: str, payload: bytes) -> None:
        answers[sender] = msgspec.msgpack.decode(payload, type=ReplicaStatus)
        if expected <= answers.keys():
            all_answered.set()

    stop = cluster.bus.listen(_ANSWER, take)
    try:
        if expected:
            await cluster.bus.broadcast(_ASK, b"")
            with trio.move_on_after(ANSWER_TIMEOUT):
                await all_answered.wait()
    finally:
        stop()
    return answers


async def _recorded(cluster: "Cluster", replica: str) -> ReplicaStatus | None:
    """A listener with no record is a command, such as another `status`."""
    try:
        record = await cluster.store.get(_key_of(replica))
    except Undecryptable:
        return ReplicaStatus(id=replica, state="unreadable")
    return None if record is None else msgspec.msgpack.decode(record, type=ReplicaStatus)


def _key_of(replica: str) -> str:
    return f"replicas/{replica}"

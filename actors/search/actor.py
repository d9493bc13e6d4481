"""The search actor, which owns the embedding model. Without one, it does nothing."""

from typing import TYPE_CHECKING, assert_never

from actors.catalog import Catalog
from actors.kernel import Actor, Handle, Mailbox, Published
from transports.stdio import Launcher

from .messages import ModelSource, RankByMeaning, SearchMessage, SearchStatus, UseModel

if TYPE_CHECKING:
    from .model_runner import ModelRunner


class SearchActor(Actor[SearchMessage]):
    def __init__(
        self,
        mailbox: Mailbox[SearchMessage],
        catalog: Catalog,
        launcher: Launcher,
        source: Published[ModelSource | None],
        status: Published[SearchStatus | None],
    ) -> None:
        super().__init__(mailbox)
        self._catalog = catalog
        self._launcher = launcher
        self._source = source
        self._status = status
        self._runner: ModelRunner | None = None

    def started(self) -> None:
        self._use(self._source.value)

    def handle(self, message: SearchMessage) -> None:
        match message:
            case UseModel():
                self._use(message.source)
            case RankByMeaning() if self._runner:
                self._runner.rank(message)
            case RankByMeaning():
                message.reply.succeed(None)
            case _:
                assert_never(message)

    def stopped(self, *, crashed: bool) -> None:
        if self._runner:
            self._runner.stop()
            if crashed:
                error = "The search actor crashed. See the log."
                self._status.publish(SearchStatus(self._runner.source.name, "failed", error=error))

    def _use(self, source: ModelSource | None) -> None:
        if self._runner:
            if self._runner.source == source:
                return self._runner.retry_now()
            self._runner.stop()
            self._runner = None
        self._source.publish(source)
        self._status.publish(SearchStatus(source.name, "loading") if source else None)
        if source:
            from .model_runner import ModelRunner  # Only a config with a model pays for it.

            self._runner = ModelRunner(source, self._catalog, self._launcher, self._status.publish)
            self._scheduler.spawn(self._runner.run)


class SemanticSearch(Handle[SearchMessage]):
    """The handle of the search actor."""

    vital = False

    def __init__(self, catalog: Catalog, launcher: Launcher) -> None:
        super().__init__("search")
        self._catalog = catalog
        self._launcher = launcher
        self._source = Published[ModelSource | None](None)
        self._status = Published[SearchStatus | None](None)

    @property
    def status(self) -> SearchStatus | None:
        """None if no model is configured."""
        return self._status.value

    async def settle(self) -> None:
        """Wait until the tools in the catalog now are embedded, or the model has failed."""
        await self.flush()
        await self._status.wait_until(lambda now: not now or now.state in ("ready", "failed"))

    def create_actor(self) -> SearchActor:
        return SearchActor(self.mailbox, self._catalog, self._launcher, self._source, self._status)

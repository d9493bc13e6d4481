"""The choice of a keeper."""

from collections.abc import Callable

from actors.kernel import Published, Scheduler

from ..parts import EndpointParts
from ..settings import EndpointSettings
from .files import SessionFiles
from .keeper import SessionKeeper
from .saved import SavedSessions


def make_keeper(
    scheduler: Scheduler,
    parts: EndpointParts,
    settings: Published[EndpointSettings],
    files: SessionFiles,
    let_go: Callable[[str], None],
) -> SessionKeeper:
    """`let_go` is called with the key of a session that has ended, and may be held."""
    if cluster := settings.value.cluster:
        from .shared.keeper import SharedSessions

        return SharedSessions(scheduler, parts, settings, cluster, let_go)
    return SavedSessions(scheduler, parts, settings, files, let_go)

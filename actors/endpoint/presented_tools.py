"""Presented tools: a view's listing, as it is shown to clients with the same presentation."""

from functools import cache
from typing import Final

from actors.catalog import Listing, Presentation
from actors.connection import ClientContext

from .eras import has_legacy_tasks
from .portable_tools import PortableTools

_presentation: Final = cache(Presentation)  # Finding one is quicker than making it.


def presentation_for(client: ClientContext) -> Presentation:
    client_class = client.client_class
    task_param = has_legacy_tasks(client) and not client.native
    return _presentation(client_class.apps, client_class.tasks, task_param)


class PresentedTools:
    """The latest listing is kept, with all that was worked out from it."""

    def __init__(self, presentation: Presentation) -> None:
        self.portable = PortableTools()
        self._presentation = presentation
        self._latest: tuple[Listing, Listing] | None = None

    def of(self, listing: Listing) -> Listing:
        if self._latest is None or self._latest[0] is not listing:
            self._latest = listing, listing.presented(self._presentation)
        return self._latest[1]

"""The paging stage, which replaces a result that is too long with its first page and a link."""

from collections.abc import Container

import attrs

from actors.permissions import ClientLifetime

from ..client_lifetimes import ClientLifetimes
from ..result_pages import LIFETIME, ResultPages
from .context import CallContext


@attrs.frozen
class PagingStage:
    _pages: ResultPages
    _lifetimes: ClientLifetimes
    _limit: int
    _how_to_page: str

    def run(self, call: CallContext) -> None:
        if call.request.client_context.native or call.request.parent:  # A program takes it whole.
            return
        typed = call.is_direct and call.is_routed and b'"outputSchema"' in call.tool.body
        if call.task and call.task.has_started:  # Another session may come for its result.
            readers: Container[ClientLifetime] = call.task.readers
            lifetime = call.task.retention + LIFETIME
        else:
            readers, lifetime = (self._lifetimes.of(call.request),), LIFETIME
        call.result = self._pages.shorten(
            call.result,
            self._limit,
            call.principal,
            readers,
            call.request.shares.memory,
            self._how_to_page,
            typed=typed,
            lifetime=lifetime,
        )

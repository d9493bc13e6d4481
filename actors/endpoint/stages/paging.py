"""The paging stage, which replaces a result that is too long with its first page and a link."""

import attrs

from ..client_lifetimes import ClientLifetimes
from ..result_pages import ResultPages
from .context import CallContext


@attrs.frozen
class PagingStage:
    _pages: ResultPages
    _lifetimes: ClientLifetimes
    _limit: int
    _how_to_page: str

    def run(self, call: CallContext) -> None:
        if call.request.client_context.native:  # A program takes a result whole.
            return
        typed = call.is_direct and b'"outputSchema"' in call.tool.body
        reader = self._lifetimes.of(call.request)
        call.result = self._pages.shorten(
            call.result,
            self._limit,
            reader,
            call.request.shares.memory,
            self._how_to_page,
            typed=typed,
        )

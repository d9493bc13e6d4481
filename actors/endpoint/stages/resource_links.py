"""The stage that makes each resource link in a result lead back to the tool's server."""

import attrs

from ..views import Views
from .context import CallContext


@attrs.frozen
class ResourceLinksStage:
    _views: Views

    def run(self, call: CallContext) -> None:
        uris = self._views.uris_of(call.request.client)
        call.result = uris.rewrite_links(call.tool.server, call.result)

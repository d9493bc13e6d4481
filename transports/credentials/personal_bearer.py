"""What the bearer tokens of one person have in common, whichever grant they come by."""

import time
from contextlib import suppress

from mcp.client import oauth as sdk

from ..link import LinkClosed, Unauthorized, Unreachable
from .bearers import Headers, SdkBearer


class PersonalBearer(SdkBearer):
    """Refreshed by the request that finds it due, so that an idle person costs no requests."""

    async def headers(self) -> Headers:
        if self.refresh_at <= time.time() < self._expires_at:
            with suppress(Unreachable):  # The token is used until it expires.
                await self._refreshed(None)
        return await super().headers()

    def _failure_for(self, error: sdk.OAuthError, reason: str) -> LinkClosed:
        """An outage, or a scope that one call needs, is no refusal of the person."""
        may_go_on = isinstance(error, sdk.OAuthUnavailableError) or error.reason == "scope_excluded"
        return Unreachable(reason) if may_go_on else Unauthorized(reason)

"""The shares that a client's connection is counted in."""

from typing import Final, Self

import attrs

from ..quota import Quota, Share

# For the heads of requests, from all callers together that have yet to show a token.
_ANONYMOUS_MEMORY: Final = 32 << 20


@attrs.frozen(eq=False, kw_only=True)
class ConnectionShares:
    connections: Share
    memory: Share
    is_anonymous: bool = False  # Then a connection gives way to a newer one, even while it is read.

    @classmethod
    def anonymous(cls, connections: Quota) -> Self:
        """Returns the shares for connections whose callers are not yet known."""
        memory = Quota(_ANONYMOUS_MEMORY).share_of(None)
        return cls(connections=connections.share_of(None), memory=memory, is_anonymous=True)

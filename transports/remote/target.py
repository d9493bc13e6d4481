"""Where a remote server is, and how we identify ourselves to it."""

import base64
from collections.abc import Mapping
from typing import Protocol
from urllib.parse import unquote, urlsplit

import attrs

from ..identity import USER_AGENT
from ..link import Unauthorized


@attrs.frozen
class Rejection:
    """A 401 or 403, and the credentials that earned it."""

    status: int
    challenge: str  # The WWW-Authenticate header.
    sent: Mapping[str, str] = attrs.field(repr=False)
    earlier: int = 0  # How many this same request has had before.


class Credentials(Protocol):
    def link_opening(self) -> None:
        """A new link is being opened."""
        return

    async def headers(self) -> Mapping[str, str]:
        """With names in lower case. Raises Unauthorized or Unreachable."""
        return {}

    async def renew(self, rejection: Rejection) -> bool:
        """Whether `headers` is now worth another try. Raises as that does."""
        return False

    def remedy(self, rejection: Rejection) -> str:
        return "correct the credentials in its `headers`"


class _OnlyHeaders(Credentials):
    pass


@attrs.frozen
class Remote:
    url: str = attrs.field(repr=False)
    headers: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    credentials: Credentials = attrs.field(factory=_OnlyHeaders)
    request_timeout: float = attrs.field(kw_only=True)
    use_proxy: bool = True

    @property
    def address(self) -> str:
        """The part of the URL that is safe to show: a path or a query may hold a key."""
        return urlsplit(self.url).netloc.rpartition("@")[2]

    def fixed_headers(self) -> dict[str, str]:
        headers = {"user-agent": USER_AGENT}
        if (url := urlsplit(self.url)).username is not None:
            pair = unquote(f"{url.username}:{url.password or ''}").encode()
            headers["authorization"] = f"Basic {base64.b64encode(pair).decode()}"
        return headers | {name.lower(): value for name, value in self.headers.items()}

    def refusal(self, rejection: Rejection) -> str:
        return f"it answered HTTP {rejection.status}; {self.credentials.remedy(rejection)}"

    def unauthorized(self, rejection: Rejection) -> Unauthorized:
        return Unauthorized(self.refusal(rejection))

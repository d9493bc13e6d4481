"""What the config decides about the endpoint."""

from collections.abc import Mapping

import attrs


@attrs.frozen(kw_only=True)
class EndpointSettings:
    modern: bool = True  # Whether the modern era is served beside the legacy one.
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    max_sessions: int = 2000
    session_timeout: float = 3600.0
    max_calls: int = 10_000
    tls: bool = False
    # Each leads to a client's name. With neither, anyone who can connect is let in.
    tokens: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    subjects: Mapping[str, str] = attrs.field(factory=dict)
    issuer: str | None = None
    audience: str | None = None
    jwks_url: str | None = None

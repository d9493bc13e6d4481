"""What the config decides about the endpoint."""

import attrs


@attrs.frozen(kw_only=True)
class EndpointSettings:
    modern: bool = True  # Whether the modern era is served beside the legacy one.
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    max_sessions: int = 2000
    session_timeout: float = 3600.0
    max_calls: int = 10_000

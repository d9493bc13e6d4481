"""What the config decides about the endpoint."""

from collections.abc import Mapping

import attrs

from actors.permissions import Policy


@attrs.frozen(kw_only=True)
class EndpointSettings:
    modern: bool = True  # Whether the modern era is served beside the legacy one.
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    max_sessions: int = 2000
    session_timeout: float = 3600.0
    max_calls: int = 10_000
    tls: bool = False
    search: bool = False
    max_result_chars: int | None = None
    channels: bool = False
    audit: bool = attrs.field(default=False, eq=False)
    audit_arguments: bool = attrs.field(default=False, eq=False)
    # By client's name; that of a local one is empty. A client that has none may do nothing.
    policies: Mapping[str, Policy] = attrs.field(factory=lambda: {"": Policy()})
    # Each leads to a client's name. With neither, anyone who can connect is let in.
    tokens: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    subjects: Mapping[str, str] = attrs.field(factory=dict)
    issuer: str | None = None
    audience: str | None = None
    jwks_url: str | None = None

    def credentials_of(self, name: str) -> object:
        """What lets this client in over HTTP. When that changes, what it holds open is closed."""
        if not name:
            return bool(self.tokens or self.subjects)
        tokens = [token for token, each in self.tokens.items() if each == name]
        subjects = [subject for subject, each in self.subjects.items() if each == name]
        return tokens, subjects and (subjects, self.issuer, self.audience)

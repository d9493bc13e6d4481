"""The principal: who a caller is, whichever connection it comes by."""

from collections.abc import Mapping
from typing import Any, Final

import attrs

from .lasting_tokens import LastingToken


@attrs.frozen(cache_hash=True)
class Principal:
    name: str  # Of its entry under [clients].
    # These are set for a JWT. A refreshed token has other claims, and is the same principal.
    issuer: str | None = None
    subject: str | None = None
    claims: Mapping[str, Any] = attrs.field(factory=dict, eq=False, repr=False)
    shares_entry: bool = False  # Whether the entry admits other subjects too.
    # The issuer's token that it came with. It may go back to the issuer, and nowhere else.
    token: str | None = attrs.field(default=None, eq=False, repr=False)
    lasting: LastingToken | None = attrs.field(default=None, eq=False, repr=False)  # Likewise.

    @property
    def person(self) -> tuple[str | None, str] | str:
        """What stays the same when a person's claims lead to another entry."""
        return (self.issuer, self.subject) if self.subject else self.name

    def is_same_person(self, other: "Principal") -> bool:
        """Just after a person's groups change, their clients may be under different entries."""
        is_same_subject = (self.issuer, self.subject) == (other.issuer, other.subject)
        return is_same_subject if self.subject else self == other

    def __str__(self) -> str:
        """The name under which grants and the audit log know it."""
        return f"{self.name}:{self.subject}" if self.shares_entry else self.name


# A caller on stdio, in this process, or on an endpoint with no [clients]. No entry has this name.
LOCAL: Final = Principal("")

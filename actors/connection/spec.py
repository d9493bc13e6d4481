"""All that the actors need to know of a server."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import trio

from transports.link import Dial
from transports.protocol import Era

if TYPE_CHECKING:
    from .messages import Recipient

_REDACTED = "[redacted]"


def scrub(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, _REDACTED)
    return text


@attrs.frozen(kw_only=True)
class ServerSpec:
    name: str
    dial: Dial = attrs.field(eq=False, repr=False)
    # What `dial` was made from. Two specs are the same server only if this is equal too.
    origin: object = attrs.field(default=None, repr=False)
    remote: bool = False
    disabled: bool = False
    era: Era | None = None  # None: find out.
    both_eras: bool = False  # Whether a modern server may serve legacy callers on a second link.
    isolated: bool = False  # Whether each client gets a link of its own.
    channel: bool = False  # Whether it may push messages to clients.
    prefix: str | None = None
    include_tools: tuple[str, ...] | None = None
    exclude_tools: tuple[str, ...] = ()
    roots: tuple[str, ...] | None = None
    # With no `roots`, a host program may answer for them. It stands for the user, as a config does.
    roots_from: "Recipient | None" = attrs.field(default=None, eq=False)
    connect_timeout: float = 30.0
    request_timeout: float = 60.0
    call_timeout: float | None = None
    max_calls: int = attrs.field(default=2000, eq=False)
    lazy: bool = False
    idle_timeout: float | None = None
    always_load: tuple[str, ...] = ()
    pins: Path | None = None  # The file, if its tools are pinned.
    # What an earlier run learnt. With it, a lazy server need not start.
    recalled_era: Era | None = attrs.field(default=None, eq=False)
    snapshot: tuple[Path, str] | None = attrs.field(default=None, eq=False)  # File and key.
    # Tokens join these as they are fetched.
    secrets: Collection[str] = attrs.field(default=(), eq=False, repr=False)

    def scrub(self, text: str) -> str:
        return scrub(text, self.secrets)


class ConnectLimits:
    """How many servers may be connecting at once. A slow one holds only its own slot."""

    def __init__(self, local: int = 3, remote: int = 20) -> None:
        self._local = trio.CapacityLimiter(local)
        self._remote = trio.CapacityLimiter(remote)

    def resize(self, local: int, remote: int) -> None:
        self._local.total_tokens, self._remote.total_tokens = local, remote

    def of(self, spec: ServerSpec) -> trio.CapacityLimiter:
        return self._remote if spec.remote else self._local

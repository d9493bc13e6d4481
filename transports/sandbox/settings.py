"""What a sandbox lets a process see and reach."""

import errno
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

if TYPE_CHECKING:
    from .refusals import RefusedHost


@attrs.frozen(kw_only=True)
class Sandbox:
    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    hosts: tuple[str, ...] = attrs.field(default=(), repr=False)
    # Where another process of the runtime may listen. Like our own, they are never reached.
    closed_ports: tuple[int, ...] = ()
    # Is told of each connection that `hosts` does not allow. It must not block or raise.
    on_refusal: Callable[["RefusedHost"], None] = lambda refused: None
    # The process's own folder for packages, which lasts between starts.
    cache: Path
    # Finds what is never seen, even inside a listed folder. It may block.
    find_hidden: Callable[[], Iterable[Path]] = tuple
    # Folders that are hidden but for what is listed inside them.
    covered: tuple[Path, ...] = ()
    # Folders besides `write` in which a stranger may have made a symbolic link.
    untrusted: tuple[Path, ...] = ()


class SandboxError(OSError):
    """The sandbox cannot be enforced, so the process does not run. It names the remedy."""

    def __init__(self, reason: str) -> None:
        super().__init__(errno.EPERM, reason)

    @classmethod
    def needs_linux(cls) -> "SandboxError":
        return cls("a sandbox needs Linux; run it in a container, or remove `sandbox`")

    def __str__(self) -> str:
        return str(self.strerror)

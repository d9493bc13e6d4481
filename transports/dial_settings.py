"""What a transport is told of a server, in order to open links to it."""

from pathlib import Path

import attrs

from .remote import Remote
from .stdio import Command, Launcher


@attrs.frozen(kw_only=True)
class DialSettings:
    """Each transport reads the fields that concern it."""

    command: Command
    launcher: Launcher
    remote: Remote
    factory: object  # An SDK server, or "module:name" of one.
    folder: Path | None

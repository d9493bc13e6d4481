"""The names that completion offers. Finding them starts no server, and reads no secret."""

from contextlib import suppress
from pathlib import Path
from typing import Final

from runtime.control.instances import running

from .control_requests import request
from .errors import CommandError

_TIMEOUT: Final = 1.0


def known_names(path: Path, kind: str, tool: str = "") -> list[str]:
    """Returns the "servers", "toolsets", "tools" or a tool's "arguments". A fault gives none."""
    with suppress(Exception):  # An error would land in the middle of the line being typed.
        for instance in running(path)[-1:] if kind != "toolsets" else ():
            with suppress(CommandError):
                return list(request(instance, "names", _TIMEOUT, kind=kind, tool=tool)["names"])
        if path.is_file():
            from runtime.app.names import stored_names  # It is slow to import.

            return stored_names(path, kind, tool)
    return []

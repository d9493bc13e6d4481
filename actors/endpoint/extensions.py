"""The extensions that the endpoint declares to a client."""

from typing import Any, Final

from actors.catalog import Snapshot
from transports.protocol import SKILLS_EXTENSION, UI_EXTENSION, is_vendors_extension

_MAX_PASSED_ON: Final = 64


def declared_extensions(visible: Snapshot) -> dict[str, object]:
    """Return the settings of each extension, for a client that sees these servers."""
    # A server with apps or skills may connect at any time.
    return _passed_on(visible) | {UI_EXTENSION: {}, SKILLS_EXTENSION: {"directoryRead": True}}


def _passed_on(visible: Snapshot) -> dict[str, object]:
    """Return servers' vendor extensions. No one declaration is true of two that differ."""
    agreed: dict[str, Any] = {}
    for record in visible.records.values():
        extensions = record.server_info and record.server_info.capabilities.get("extensions")
        for name, settings in extensions.items() if isinstance(extensions, dict) else ():
            if isinstance(settings, dict) and is_vendors_extension(name):
                agreed[name] = settings if agreed.get(name, settings) == settings else None
    return dict([each for each in agreed.items() if each[1] is not None][:_MAX_PASSED_ON])

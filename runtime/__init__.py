"""An MCP host built from trio actors. These names, and `runtime.aio`, are the public API."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .app.events import ChannelMessage, ListChanged, ServerChanged
    from .app.status import ServerStatus
    from .config import ConfigError
    from .errors import Error, Interrupted, NotFound, RequestError, ServerUnavailable, ToolError
    from .library.entry_point import open_runtime
    from .library.functions import Context, InProcessServer, tool
    from .library.handlers import Approval
    from .library.host import Host, Prompt, Resource
    from .library.results import Result
    from .library.tools import Progress, Tool

__all__ = [
    "Approval",
    "ChannelMessage",
    "ConfigError",
    "Context",
    "Error",
    "Host",
    "InProcessServer",
    "Interrupted",
    "ListChanged",
    "NotFound",
    "Progress",
    "Prompt",
    "RequestError",
    "Resource",
    "Result",
    "ServerChanged",
    "ServerStatus",
    "ServerUnavailable",
    "Tool",
    "ToolError",
    "open_runtime",
    "tool",
]

_HOMES = (
    "errors",
    "library.results",
    "library.tools",
    "library.functions",
    "config",
    "app.status",
    "app.events",
    "library.handlers",
    "library.host",
    "library.entry_point",
)


def __getattr__(name: str) -> Any:
    """Imported on first use, so that the command does not load the library."""
    if name in __all__:
        for home in _HOMES:
            if found := getattr(importlib.import_module(f".{home}", __name__), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

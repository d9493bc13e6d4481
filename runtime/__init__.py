"""An MCP host built from trio actors. These names, and `runtime.aio`, are the public API."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .config import ConfigError
    from .errors import Error, Interrupted, NotFound, RequestError, ServerUnavailable, ToolError
    from .events import ChannelMessage, ListChanged, ServerChanged
    from .functions import Context, InProcessServer, tool
    from .handlers import Approval
    from .host import Host, Prompt, Resource
    from .opening import open_runtime
    from .results import Result
    from .status import ServerStatus
    from .tools import Progress, Tool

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
    "results",
    "tools",
    "functions",
    "config",
    "status",
    "events",
    "handlers",
    "host",
    "opening",
)


def __getattr__(name: str) -> Any:
    """Imported on first use, so that the command does not load the library."""
    if name in __all__:
        for home in _HOMES:
            if found := getattr(importlib.import_module(f".{home}", __name__), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

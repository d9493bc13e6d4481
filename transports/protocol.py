"""The names and numbers that MCP itself fixes.

"Legacy" revisions open a session with `initialize`. The "modern" one is stateless: each request
says in its `_meta` what a session would have remembered.
"""

import enum
from typing import Final

from .jsonrpc import Fields, pack

MODERN_VERSION: Final = "2026-07-28"
# Revisions are dates, so they compare as strings.
LEGACY_VERSIONS: Final = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
LATEST_LEGACY_VERSION: Final = LEGACY_VERSIONS[-1]


class Era(enum.StrEnum):
    LEGACY = "legacy"
    MODERN = "modern"


PROTOCOL_VERSION: Final = "io.modelcontextprotocol/protocolVersion"
CLIENT_CAPABILITIES: Final = "io.modelcontextprotocol/clientCapabilities"
CLIENT_INFO: Final = "io.modelcontextprotocol/clientInfo"
SERVER_INFO: Final = "io.modelcontextprotocol/serverInfo"
LOG_LEVEL: Final = "io.modelcontextprotocol/logLevel"
SUBSCRIPTION_ID: Final = "io.modelcontextprotocol/subscriptionId"
RELATED_TASK: Final = "io.modelcontextprotocol/related-task"

INITIALIZED: Final = "notifications/initialized"
CANCELLED: Final = "notifications/cancelled"
PROGRESS: Final = "notifications/progress"
LOG_MESSAGE: Final = "notifications/message"
TASK_STATUS: Final = "notifications/tasks/status"  # Legacy only.

RESOURCE_NOT_FOUND: Final = -32002  # Legacy only.
HEADER_MISMATCH: Final = -32020
MISSING_CAPABILITY: Final = -32021
UNSUPPORTED_VERSION: Final = -32022
URL_ELICITATION_REQUIRED: Final = -32042  # 2025-11-25 only.

LOG_LEVELS: Final = (
    "debug",
    "info",
    "notice",
    "warning",
    "error",
    "critical",
    "alert",
    "emergency",
)

# The requests that act on one named thing, and the parameter that names it.
TARGET_KEYS: Final = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
# The parameter that the Mcp-Name header repeats.
NAME_KEYS: Final = TARGET_KEYS | {f"tasks/{each}": "taskId" for each in ("get", "update", "cancel")}
SKILL_METHODS: Final = "skills/list", "skills/get", "resources/directory/read"
# What a server may ask of a client.
INPUT_METHODS: Final = "elicitation/create", "sampling/createMessage", "roots/list"

# The requests that are sent to a server only for a client.
CLIENT_METHODS: Final = frozenset(
    {*TARGET_KEYS, *SKILL_METHODS, "completion/complete", "tasks/result"}
)
UI_EXTENSION: Final = "io.modelcontextprotocol/ui"
TASKS_EXTENSION: Final = "io.modelcontextprotocol/tasks"
SKILLS_EXTENSION: Final = "io.modelcontextprotocol/skills"
# The lists that can change, and the flag by which a modern client asks to hear of it.
LIST_FLAGS: Final = {each: f"{each}ListChanged" for each in ("tools", "prompts", "resources")}

# W3C trace context, under the same names in `_meta` and in HTTP headers.
TRACE_KEYS: Final = "traceparent", "tracestate", "baggage"
# In a tool's `_meta`. No other host is known to use the second.
ALWAYS_LOAD: Final = "anthropic/alwaysLoad"
SEARCH_HINT: Final = "searchHint"
# Experimental capabilities, and with "notifications/" in front, the methods that they bring.
CHANNEL: Final = "claude/channel"
CHANNEL_PERMISSION: Final = "claude/channel/permission"


def text_result(text: str) -> Fields:
    return pack({"content": [{"type": "text", "text": text}]})


def failure(text: str) -> Fields:
    """Returns a tool's result that tells a model what went wrong."""
    return text_result(text) | pack({"isError": True})


def is_vendors_extension(name: str) -> bool:
    """An official one may bring methods, result types or ways to sign in, which we must know."""
    return "/" in name and not name.startswith("io.modelcontextprotocol/")

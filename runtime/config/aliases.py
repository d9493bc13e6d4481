"""Other clients' names for a server's keys, which are understood in every file, ours included."""

from typing import Final

from .files import Table
from .mistakes import fold

_RENAMED: Final = {
    "httpurl": "url",
    "serverurl": "url",
    "httpheaders": "headers",
    "envvars": "inherit_env",
    "enabledtools": "include_tools",
    "disabledtools": "exclude_tools",
    "startuptimeoutsec": "connect_timeout",
    "tooltimeoutsec": "call_timeout",
    "transport": "type",
}
# These skip the other client's own prompts.
APPROVAL_KEYS: Final = "trust", "alwaysallow", "autoapprove"
_IGNORED_KEYS: Final = (*APPROVAL_KEYS, "description", "dev", "gallery", "version", "required")


def without_aliases(entry: Table) -> Table:
    translated: Table = {}
    headers: Table = {}
    for key, value in entry.items():
        folded = fold(key)
        if value is None or folded in _IGNORED_KEYS:
            continue
        if folded == "enabled":
            key, value = "disabled", not value if isinstance(value, bool) else value
        elif folded == "bearertokenenvvar":
            headers["Authorization"] = f"Bearer ${{{value}}}"
            continue
        elif folded == "envhttpheaders" and isinstance(value, dict):
            headers |= {name: f"${{{variable}:-}}" for name, variable in value.items()}
            continue
        elif folded in _RENAMED:
            key = _RENAMED[folded]
            if folded == "httpurl":
                translated.setdefault("type", "http")
        if fold(key) == "type" and fold(str(value)) == "streamablehttp":
            value = "http"
        if folded == "oauth" and isinstance(value, dict):
            value = {
                k: v.split() if fold(k) == "scopes" and isinstance(v, str) else v
                for k, v in value.items()
            }
        translated[key] = value
    if headers and isinstance(given := translated.get("headers", {}), dict):
        translated["headers"] = given | headers
    return translated

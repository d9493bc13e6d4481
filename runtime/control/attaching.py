"""The `attach` request of the console, of the commands and of windows."""

import base64
import os

from transports.jsonrpc import INVALID_PARAMS, Fields, RpcError, read


def attach_params() -> dict[str, object]:
    """Names the current folder, as the caller's project. In base64, as it need not be UTF-8."""
    try:
        return {"folder": base64.b64encode(os.getcwdb()).decode()}
    except OSError:  # It has been deleted.
        return {}


def check_toolset(toolset: str | None, answer: Fields) -> None:
    """A release without toolsets ignores the name, and would serve everything. Raises RpcError."""
    if read(answer, "toolset", str) != toolset:
        reason = "its release has no toolsets. Run `runtime stop`, and try again."
        raise RpcError(INVALID_PARAMS, reason)

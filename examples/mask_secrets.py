"""A hook that masks secrets in the results of tools. It needs `pip install detect-secrets`.

    [servers.secrets]
    command = "python3"
    args = ["examples/mask_secrets.py"]

    [[call_hooks]]
    tool = "mcp__secrets__mask"
    when = "after"

It takes only the patterns of detect-secrets, and never runs its scanner, which may send what it
finds to the issuer to verify it.
"""

import base64
import json
import re
from contextlib import suppress
from typing import Any

import anyio.to_process
from detect_secrets.plugins import keyword
from detect_secrets.plugins.aws import AWSKeyDetector
from detect_secrets.plugins.azure_storage_key import AzureStorageKeyDetector
from detect_secrets.plugins.basic_auth import BasicAuthDetector
from detect_secrets.plugins.github_token import GitHubTokenDetector
from detect_secrets.plugins.gitlab_token import GitLabTokenDetector
from detect_secrets.plugins.jwt import JwtTokenDetector
from detect_secrets.plugins.npm import NpmDetector
from detect_secrets.plugins.openai import OpenAIDetector
from detect_secrets.plugins.private_key import PrivateKeyDetector
from detect_secrets.plugins.pypi_token import PypiTokenDetector
from detect_secrets.plugins.sendgrid import SendGridDetector
from detect_secrets.plugins.slack import SlackDetector
from detect_secrets.plugins.stripe import StripeDetector
from mcp.server import MCPServer

MASK = "[masked]"
MAX_SECONDS = 8  # Some patterns take hours on a long line, and no other result is masked meanwhile.

AWS_KEY_ID, AWS_SECRET = AWSKeyDetector.denylist
TOKENS = [
    AWS_KEY_ID,
    *AzureStorageKeyDetector.denylist,
    *GitHubTokenDetector.denylist,
    re.compile(r"github_pat_\w{22}"),  # The detector predates these.
    *GitLabTokenDetector.denylist,
    *JwtTokenDetector.denylist,
    *OpenAIDetector.denylist,
    *PypiTokenDetector.denylist,
    *SendGridDetector.denylist,
    *SlackDetector.denylist,
    *StripeDetector.denylist,
]
# Each pattern for one line, with the group that holds the secret.
PATTERNS = {
    # The start of a token is enough to detect it, but all of it must be masked.
    **{re.compile(rf"(?:{each.pattern})[\w-]*", each.flags): 0 for each in TOKENS},
    **dict.fromkeys([AWS_SECRET, *BasicAuthDetector.denylist, *NpmDetector.denylist], 1),
    keyword.FOLLOWED_BY_COLON_QUOTES_REQUIRED_REGEX: 5,
    keyword.FOLLOWED_BY_EQUAL_SIGNS_REGEX: 5,
}
# Likewise the detector knows only the first line of a key.
KEY_START = "|".join(each.pattern for each in PrivateKeyDetector.denylist)
PRIVATE_KEY = re.compile(rf"(?:{KEY_START}).*?(?:END [A-Z0-9 ]*PRIVATE KEY|\Z)", re.DOTALL)
SECRET_NAME = re.compile("|".join(keyword.DENYLIST), re.IGNORECASE)

server = MCPServer("secrets", log_level="WARNING")
one_at_a_time = anyio.Lock()


@server.tool()
async def mask(phase: str, client: str, tool: str, arguments: dict, result: dict) -> dict[str, Any]:
    """Mask the secrets in a tool's result."""
    async with one_at_a_time:
        with anyio.move_on_after(MAX_SECONDS):  # A process can be stopped, and a thread cannot.
            return await anyio.to_process.run_sync(mask_result, result, cancellable=True)
    return {"action": "deny", "reason": "It is too long to check for secrets. Ask for less."}


def mask_result(result: dict[str, Any]) -> dict[str, Any]:
    masked = {
        key: list(map(mask_block, value)) if key == "content" else mask_value(value)
        for key, value in result.items()
    }
    return {"action": "allow"} if masked == result else {"action": "replace", "result": masked}


def mask_block(block: dict[str, Any]) -> dict[str, Any]:
    """Mask a content block, or the resource that one embeds."""
    ways = {
        "resource": mask_block,
        "blob": mask_blob,
        "data": lambda image_or_audio: image_or_audio,
    }
    return {key: ways.get(key, mask_value)(value) for key, value in block.items()}


def mask_blob(blob: str) -> str:
    try:
        text = base64.b64decode(blob).decode()
    except UnicodeDecodeError:
        return blob
    return (
        blob if (masked := mask_text(text)) == text else base64.b64encode(masked.encode()).decode()
    )


def mask_value(value: Any, name: str = "") -> Any:
    """Only strings change, so structured content keeps its types."""
    if isinstance(value, dict):
        return {mask_text(key): mask_value(each, key) for key, each in value.items()}
    if isinstance(value, list):
        return [mask_value(each, name) for each in value]
    if isinstance(value, str) and value:
        return MASK if SECRET_NAME.search(name) else mask_text(value)
    return value


def mask_text(text: str) -> str:
    # A tool often repeats its structured content as text, where escapes would hide a secret.
    with suppress(ValueError, RecursionError):
        if text.lstrip().startswith(("{", "[")):
            masked = mask_value(value := json.loads(text, object_pairs_hook=with_no_key_twice))
            if masked == value:
                return text
            # Half of a surrogate pair must stay an escape, or the SDK cannot send it.
            return json.dumps(masked, ensure_ascii=False).encode(errors="backslashreplace").decode()
    return re.sub(r"[^\r\n]+", lambda line: mask_line(line[0]), PRIVATE_KEY.sub(MASK, text))


def with_no_key_twice(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("The earlier value would not be checked.")
    return members


def mask_line(line: str) -> str:
    for pattern, group in PATTERNS.items():
        pieces, end = [], 0
        for match in pattern.finditer(line):
            pieces.append(line[end : match.start(group)])
            end = match.end(group)
        line = MASK.join([*pieces, line[end:]])
    return line


if __name__ == "__main__":
    server.run()

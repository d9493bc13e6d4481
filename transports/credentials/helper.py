"""`headers_helper`: a command of the user's that prints a token, or headers as a JSON object."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final

import msgspec
import trio

from ..link import Unreachable
from ..stdio import Command
from ..stdio.launcher import Launcher, ProcessRole
from ..stdio.system import SHELL

TIMEOUT: Final = 10.0
_MAX_OUTPUT: Final = 64 << 10
_TOKEN = re.compile(rb"(?:(?i:bearer) +)?([\w.~+/=:|-]+)")
_HEADER = re.compile(r"[!#$%&'*+\-.^_`|~0-9A-Za-z]+\n[\t -~]*")


async def run_helper(
    launcher: Launcher, command: str, server: str, url: str, cwd: Path | None
) -> Mapping[str, str]:
    """Runs the command and returns the headers that it printed. Raises Unreachable.

    Its output may be secret, so no error quotes it.
    """
    # In variables, so that no text of the server's entry is ever read by the shell.
    names = {"CLAUDE_CODE_MCP_SERVER_NAME": server, "CLAUDE_CODE_MCP_SERVER_URL": url}
    shell = Command([*SHELL, command], os.environ | names, cwd)
    try:
        process = await launcher.start(shell, ProcessRole.HELPER)
    except OSError as error:
        raise Unreachable(f"its headers_helper could not be started: {error.strerror}") from None
    output = b""
    try:
        with trio.move_on_after(TIMEOUT):
            while len(output) <= _MAX_OUTPUT:
                if not (data := await process.stdout.receive_some()):
                    if code := await process.wait():
                        raise Unreachable(f"its headers_helper exited with code {code}")
                    return _parse(output.strip())
                output += data
        raise Unreachable(f"its headers_helper took over {TIMEOUT:g} s, or printed over 64 KiB")
    finally:
        await process.stop()


def _parse(output: bytes) -> Mapping[str, str]:
    if token := _TOKEN.fullmatch(output):
        return {"authorization": f"Bearer {token[1].decode()}"}
    with suppress(msgspec.DecodeError, UnicodeError):
        headers = msgspec.json.decode(output.decode("utf-8-sig"), type=dict[str, str])
        headers = {name.lower(): value.strip() for name, value in headers.items()}
        if all(_HEADER.fullmatch(f"{name}\n{value}") for name, value in headers.items()):
            return headers
    raise Unreachable('its headers_helper must print a token, or JSON such as {"Name": "value"}')

"""The transport to a running IDE, which is found by the lock file that it leaves for agents."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Final
from urllib.parse import urlsplit

import attrs
import msgspec
import trio

from .. import paths
from ..dial_settings import DialSettings
from ..link import Dial, Link, Unreachable
from ..stdio.system import is_running
from .sse import SseLink
from .target import Remote
from .websocket import open_websocket

TOKEN_HEADER: Final = "x-claude-code-ide-authorization"


class _Lock(msgspec.Struct, rename="camel"):
    pid: int | None = None
    workspace_folders: list[str] = []
    transport: str = "sse"
    auth_token: str | None = None


def make_sse_dial(settings: DialSettings) -> Dial:
    return partial(open_ide, settings.remote, settings.folder or Path(), websocket=False)


def make_ws_dial(settings: DialSettings) -> Dial:
    return partial(open_ide, settings.remote, settings.folder or Path(), websocket=True)


@asynccontextmanager
async def open_ide(remote: Remote, folder: Path, *, websocket: bool) -> AsyncIterator[Link]:
    """Opens a link to an IDE. It reads the lock files each time, as a restart changes them."""
    remote = await trio.to_thread.run_sync(_locate, remote, folder, websocket)
    async with open_websocket(remote) if websocket else SseLink.open(remote) as link:
        yield link


def _locate(remote: Remote, folder: Path, websocket: bool) -> Remote:
    home = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude") / "ide"
    locks = {
        port: lock for port, lock in _live_locks(home) if (lock.transport == "ws") == websocket
    }
    if remote.url:
        url = urlsplit(remote.url)
        # A lock file's token is for this machine alone.
        port = url.port if url.hostname in ("127.0.0.1", "localhost", "::1") else None
    elif port := _choose(locks, folder):
        address = f"ws://127.0.0.1:{port}" if websocket else f"http://127.0.0.1:{port}/sse"
        remote = attrs.evolve(remote, url=address)
    else:
        raise Unreachable(f"no running IDE in {home} has {folder} open; open it, or give a `url`")
    if port in locks and (token := locks[port].auth_token):
        remote = attrs.evolve(remote, headers={TOKEN_HEADER: token, **remote.headers})
    return attrs.evolve(remote, use_proxy=False)


def _live_locks(home: Path) -> Iterator[tuple[int, _Lock]]:
    for path in home.glob("*.lock"):
        with suppress(OSError, ValueError, OverflowError, msgspec.DecodeError):
            lock = msgspec.json.decode(path.read_text("utf-8-sig"), type=_Lock)
            if not lock.pid or is_running(lock.pid):  # An IDE that crashed leaves its file behind.
                yield int(path.stem), lock


def _choose(locks: dict[int, _Lock], folder: Path) -> int | None:
    """Returns the port of the IDE whose terminal we are in, or that has our folder open.

    Failing both, it returns the port of the only IDE, if there is just one.
    """
    if (named := os.environ.get("CLAUDE_CODE_SSE_PORT", "")).isdecimal() and int(named) in locks:
        return int(named)
    holders = [
        (len(workspace), port)
        for port, lock in locks.items()
        for workspace in lock.workspace_folders
        if paths.resolved(folder).is_relative_to(paths.resolved(workspace))
    ]
    if holders:
        return max(holders)[1]
    return next(iter(locks)) if len(locks) == 1 else None

"""Child processes: the launcher that starts and stops them, and the stdio transport."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from .command import Command
from .environment import server_environment
from .launcher import Launcher
from .system import SystemLauncher

__all__ = ["Command", "Launcher", "open_launcher", "server_environment"]


@asynccontextmanager
async def open_launcher() -> AsyncIterator[Launcher]:
    """Opens a launcher. It uses no process or thread until it starts a server or a job."""
    async with aclosing(SystemLauncher()) as launcher:
        yield launcher

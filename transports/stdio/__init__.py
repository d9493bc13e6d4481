"""Child processes: the launcher that starts and stops them, and the stdio transport."""

from .command import Command
from .environment import server_environment
from .launcher import Launcher, open_launcher

__all__ = ["Command", "Launcher", "open_launcher", "server_environment"]

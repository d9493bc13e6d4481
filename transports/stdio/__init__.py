"""Servers that run as child processes."""

from .environment import server_environment
from .process import Command, open_process
from .watchdog import Launcher, open_launcher

__all__ = ["Command", "Launcher", "open_launcher", "open_process", "server_environment"]

"""Servers that run as child processes."""

from .environment import server_environment
from .process import Command, open_process
from .watchdog import Warden, open_warden

__all__ = ["Command", "Warden", "open_process", "open_warden", "server_environment"]

"""Finds what a shell command would run, read and write."""

from .commands import SimpleCommand
from .script import Script, parse

__all__ = ["Script", "SimpleCommand", "parse"]

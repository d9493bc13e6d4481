"""Finds what a shell command would run, read and write."""

from .commands import SimpleCommand
from .files import TooManyPaths, names_protected_file
from .script import Script, parse

__all__ = ["Script", "SimpleCommand", "TooManyPaths", "names_protected_file", "parse"]

"""The built-in tools: an in-process server for files, commands and the web."""

from .server import BuiltinServer

__all__ = ["BuiltinServer"]

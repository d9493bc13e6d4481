"""The terminal console. Textual is asyncio, so this is a process of its own, and a client."""

from .app import Console

__all__ = ["Console"]

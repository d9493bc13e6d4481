"""The terminal console. Textual needs asyncio, so it runs as a client in its own process."""

from .app import Console

__all__ = ["Console"]

"""Other clients' files. Each client has one description, which serves both loading and `import`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from ..files import Table
from .claude_code import ClaudeCode
from .claude_desktop import ClaudeDesktop
from .claude_plugins import ClaudePlugin
from .client_file import ClientFile
from .cline import Cline
from .codex import Codex
from .copilot import Copilot
from .cursor import Cursor
from .folders import Folders
from .gemini import Gemini
from .opencode import Opencode
from .server import ForeignServer
from .vscode import VsCode
from .windsurf import Windsurf
from .zed import Zed

__all__ = ["CLIENTS", "ClientFile", "Folders", "ForeignServer", "locate", "recognize"]

# Of two servers with one name, `import` renames that of the later client.
CLIENTS: Final[tuple[type[ClientFile], ...]] = (
    ClaudeCode,
    ClaudeDesktop,
    Cursor,
    VsCode,
    Copilot,
    Codex,
    Gemini,
    Opencode,
    Windsurf,
    Zed,
    Cline,
    ClaudePlugin,
)


def locate(table: Table, path: Path, environ: Mapping[str, str]) -> ClientFile | None:
    """Tells whose file this is by its path."""
    # A plugin's `.mcp.json` has the name of a project's, so it is looked for first.
    clients: list[type[ClientFile]] = [ClaudePlugin, *CLIENTS]
    found = (client.locate(table, path, Folders(environ)) for client in clients)
    return next(filter(None, found), None)


def recognize(table: Table, path: Path, environ: Mapping[str, str]) -> ClientFile | None:
    """Tells whose file this is: by its path, or else by its content. Raises ValueError."""
    by_path = locate(table, path, environ) or locate(table, Path(os.path.realpath(path)), environ)
    if by_path and by_path.entries(table) is not None:
        return by_path
    clients: list[type[ClientFile]] = [*CLIENTS, ClientFile]
    for client in clients:
        file = client(table, path, Folders(environ))
        if file.is_recognizable() and file.entries(table) is not None:
            return file
    return by_path if by_path and by_path.has_other_settings() else None

"""Windsurf. Its `serverUrl`, `disabledTools` and `${file:PATH}` are understood in every file."""

from collections.abc import Iterator
from pathlib import Path

from .client_file import ClientFile
from .folders import Folders


class Windsurf(ClientFile):
    client = "Windsurf"

    @classmethod
    def user_files(cls, folders: Folders) -> Iterator[Path]:
        yield folders.home / ".codeium/windsurf/mcp_config.json"
        yield folders.config / "devin/mcp_config.json"  # Its later name.

"""Windsurf. Its `serverUrl`, `disabledTools` and `${file:PATH}` are understood in every file."""

import os
from collections.abc import Iterator
from pathlib import Path

from .client_file import ClientFile
from .folders import Folders


class Windsurf(ClientFile):
    client = "Windsurf"
    setup_name = "windsurf"

    @classmethod
    def user_files(cls, folders: Folders) -> Iterator[Path]:
        yield folders.home / ".codeium/windsurf/mcp_config.json"
        yield folders.roaming / "devin/mcp_config.json"  # Its later name.

    @classmethod
    def setup_file(cls, folders: Folders) -> Path:
        earlier, later = cls.user_files(folders)
        return later if os.path.exists(later) else earlier

"""Claude Desktop. It has no project, so its servers run in the folder of its file."""

from collections.abc import Iterator
from pathlib import Path

from .client_file import ClientFile
from .folders import Folders

_FILE = "Claude/claude_desktop_config.json"


class ClaudeDesktop(ClientFile):
    client = "Claude Desktop"
    setup_name = "claude-desktop"
    runs_in_project = False

    @classmethod
    def user_files(cls, folders: Folders) -> Iterator[Path]:
        yield from folders.in_packages("Claude", _FILE)
        yield folders.apps / _FILE

    def has_other_settings(self) -> bool:
        return True

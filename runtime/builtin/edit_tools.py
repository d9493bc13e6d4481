"""The built-in tools `Write`, `Edit` and `NotebookEdit`."""

import os
import re
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Final, Literal

import trio

from runtime.errors import ToolError
from runtime.library.functions import Context
from transports.storage import write_atomically

from . import notebooks
from .environment import ToolEnvironment, in_thread
from .read_history import FileVersion, ReadHistory
from .read_tool import FilePath, open_regular
from .real_paths import held

MAX_SIZE: Final = 64 << 20
_BOM: Final = "\ufeff"

# Takes the file's text, or None if there is no file. Returns the new text and a summary.
Change = Callable[[str | None], tuple[str, str]]


class EditTools:
    def __init__(self, environment: ToolEnvironment) -> None:
        self._environment = environment
        self._lock = trio.Lock()  # Models send several edits of one file at once.

    async def write(self, context: Context, file_path: FilePath, content: str) -> str:
        """Create a file, or replace one that you have read."""

        def change(old: str | None) -> tuple[str, str]:
            if old is None:
                return content, "Created"
            return _with_line_ends_of(old, content), "Replaced"

        return await self._apply(context, file_path, change)

    async def edit(
        self,
        context: Context,
        file_path: FilePath,
        old_string: Annotated[str, "Exact text, without the line numbers that Read shows."],
        new_string: str,
        replace_all: Annotated[bool, "Else old_string must occur exactly once."] = False,
    ) -> str:
        """Replace text in a file that you have read."""

        def change(old: str | None) -> tuple[str, str]:
            if old_string == new_string:
                raise ToolError("old_string and new_string are the same.")
            if not old_string:
                if old:
                    raise ToolError("old_string is empty. To replace the whole file, use Write.")
                return new_string, "Created"
            if old is None:
                raise ToolError(f"{file_path} does not exist. To create it, use Write.")
            new, count = _replace(old, old_string, new_string)
            if not count:
                raise ToolError(
                    "old_string is not in the file. Check its spaces, or Read it again."
                )
            if count > 1 and not replace_all:
                raise ToolError(
                    f"old_string occurs {count} times. Add context, or set replace_all."
                )
            return new, f"Made {count} replacement{'s' * (count > 1)} in"

        return await self._apply(context, file_path, change)

    async def edit_notebook(
        self,
        context: Context,
        notebook_path: FilePath,
        new_source: str,
        cell_id: Annotated[
            str, 'An id, or "cell-N" from 0. An insert goes after it, or first.'
        ] = "",
        cell_type: Literal["code", "markdown"] | None = None,
        edit_mode: Literal["replace", "insert", "delete"] = "replace",
    ) -> str:
        """Replace, insert or delete one cell of a Jupyter notebook that you have read."""

        def change(old: str | None) -> tuple[str, str]:
            if old is None:
                raise ToolError(f"{notebook_path} does not exist.")
            new, summary = notebooks.edit(old, edit_mode, cell_id, cell_type, new_source)
            return _with_line_ends_of(old, new), summary

        return await self._apply(context, notebook_path, change)

    async def _apply(self, context: Context, given: str, change: Change) -> str:
        history = self._environment.client_state(context).read_history

        def work() -> tuple[Path, FileVersion, str]:
            path = self._environment.locate(context, given)
            try:
                return path, *_rewrite(path, history, change)
            except OSError as error:
                raise ToolError(f"{path} cannot be written: {error.strerror}.") from None

        async with self._lock:
            path, version, summary = await in_thread(work)
            history.remember(path, version)
        return f"{summary} {path}."


def _rewrite(path: Path, history: ReadHistory, change: Change) -> tuple[FileVersion, str]:
    old, mode = _read_unchanged(path, history) if os.path.lexists(path) else (None, None)
    bom = _BOM if old and old.startswith(_BOM) else ""
    new, summary = change(old and old.removeprefix(bom))
    data = (bom + new.removeprefix(bom)).encode(errors="surrogateescape")
    with held(path, create=True) as place:
        write_atomically(place, data, mode)
        return FileVersion.of(place.stat(), data), summary


def _read_unchanged(path: Path, history: ReadHistory) -> tuple[str, int]:
    """Returns a file's text and mode, if it is writable and as the client last read it."""
    with open_regular(path) as file:
        if not (last_read := history.recall(path)):
            raise ToolError(f"{path} exists, and you have not read it. Read it first.")
        found = os.fstat(file.fileno())
        if found.st_size > MAX_SIZE:
            raise ToolError(f"{path} is over the limit of 64 MiB.")
        data = file.read()
    if not last_read.matches(FileVersion.of(found, data)):
        raise ToolError(f"{path} has changed since you read it. Read it again.")
    if not (found.st_mode & 0o222 and os.access(path, os.W_OK)):
        raise ToolError(f"{path} is read-only.")
    return data.decode(errors="surrogateescape"), stat.S_IMODE(found.st_mode)


def _with_line_ends_of(old: str, new: str) -> str:
    if old.count("\r\n") * 2 > old.count("\n"):
        return new.replace("\r\n", "\n").replace("\n", "\r\n")
    return new


def _replace(text: str, old: str, new: str) -> tuple[str, int]:
    if "\r\n" not in text:
        return text.replace(old, new), text.count(old)
    pattern = r"\r?\n".join(map(re.escape, re.split(r"\r?\n", old)))
    new = _with_line_ends_of(text, new)
    return re.subn(pattern, lambda found: new, text)

"""Keeps a path leading to the file that the rules judged, while that file is opened or written."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def held(real: Path, *, create: bool = False) -> Iterator[Path]:
    """Yields another name for a path that has no links. Raises OSError if it has one by now.

    A sandboxed command could replace a folder with a link, and so lead a tool out of the sandbox.
    `create` makes the folders that are missing.
    """
    if sys.platform != "linux":  # There is no sandbox to leave.
        if create:
            real.parent.mkdir(parents=True, exist_ok=True)
        yield real
        return
    with ExitStack() as stack:
        folder = None
        for name in real.parent.parts:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            folder = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            stack.callback(os.close, folder)
        yield Path(f"/proc/self/fd/{folder}", real.name or "/")

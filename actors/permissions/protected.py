"""The runtime's own files, which the built-in tools ask about whatever the rules allow."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from . import system


class ProtectedFiles:
    """Some files and folders, with their links resolved as they are now. Blocks.

    Letter case is ignored, as some file systems ignore it.
    """

    def __init__(self, paths: Iterable[Path], audit_log: Path | None) -> None:
        logs = [] if audit_log is None else [audit_log]
        real = {system.real_path(each) for each in (*paths, *logs)}
        self._present = [Path(each) for each in real if os.path.exists(each)]
        self._identities = set(map(_identity, real)) - {None}
        patterns = [f"{re.escape(system.comparable(each))}(?:/.*)?" for each in real]
        # If the log is a link, it may be rotated beside either name.
        for log in logs:
            names = os.path.join(system.real_path(log.parent), log.name), system.real_path(log)
            patterns += (_rotated(PurePosixPath(system.comparable(each))) for each in names)
        self._pattern = re.compile("|".join(patterns) or "(?!)", re.IGNORECASE | re.DOTALL)

    def includes(self, real_path: str) -> bool:
        is_named = self._pattern.fullmatch(system.comparable(real_path))
        return bool(is_named) or _identity(real_path) in self._identities

    @property
    def folders_above(self) -> set[str]:
        """Every folder that holds one of them, at any depth."""
        return {str(folder) for each in self._present for folder in each.parents}


def _identity(path: str) -> tuple[int, int] | None:
    """Returns what all hard links to a file share."""
    with suppress(OSError):
        found = os.stat(path)
        return found.st_dev, found.st_ino
    return None


def _rotated(log: PurePosixPath) -> str:
    """Returns a pattern for such names as `a.log.1`, `a.log.gz` and `a-2026-01-31.log`."""
    stem, suffix = re.escape(str(log.with_suffix(""))), re.escape(log.suffix)
    numbered = rf"{stem}[-._]?\d[-._:T\d]*{suffix}(?:\.\w+)?"
    # Without a suffix, the log `audit` must not take in `audit.py`.
    ending = "[^/]+" if suffix else r"(?:~|\.(?:bak|bz2|gz|old|xz|zip|zst))"
    return f"{numbered}|{stem}{suffix}{ending}"

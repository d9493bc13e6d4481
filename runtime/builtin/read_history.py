"""The files that one client has read, so that it never overwrites what it has not seen."""

import os
from collections import OrderedDict
from pathlib import Path
from typing import Final, Self

import attrs

MAX_FILES: Final = 100
MAX_BYTES: Final = 25_000_000
# The content of a bigger file is not kept; it is compared by its inode, size and times.
MAX_KEPT: Final = 1 << 20


@attrs.frozen
class FileVersion:
    stamp: tuple[int, ...]
    content: bytes | None

    @classmethod
    def of(cls, stat: os.stat_result, content: bytes | None) -> Self:
        stamp = stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        return cls(stamp, content if content is not None and len(content) <= MAX_KEPT else None)

    def matches(self, other: "FileVersion") -> bool:
        return self.stamp == other.stamp if self.content is None else self.content == other.content


class ReadHistory:
    def __init__(self) -> None:
        self._versions: OrderedDict[Path, FileVersion] = OrderedDict()

    def recall(self, path: Path) -> FileVersion | None:
        return self._versions.get(path)

    def remember(self, path: Path, version: FileVersion) -> None:
        self._versions[path] = version
        self._versions.move_to_end(path)
        while len(self._versions) > MAX_FILES or self._size() > MAX_BYTES:
            self._versions.popitem(last=False)

    def _size(self) -> int:
        return sum(len(each.content or b"") for each in self._versions.values())

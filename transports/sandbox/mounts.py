"""The mounts of a sandbox, which decide what it sees of the files outside.

Each file shows only at its real path, and the symbolic links that lead there are made anew. So
one mount hides a file by whatever name it is reached. Of two mounts, the deeper one counts.
"""

import enum
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from .paths import Resolved, folders_left, is_inside, resolve
from .settings import SandboxError


class Mount(enum.Enum):
    READ = enum.auto()
    WRITE = enum.auto()
    PRIVATE = enum.auto()  # An empty folder in memory.
    EMPTY = enum.auto()  # The same, but it cannot be written.
    UNREADABLE = enum.auto()  # A file that cannot be opened.
    PROC = enum.auto()
    DEV = enum.auto()


class Mounts:
    """A table of mounts. Its methods block, and raise SandboxError."""

    def __init__(self, untrusted: Iterable[Path]) -> None:
        self._untrusted = [resolve(each).real for each in untrusted]
        self._mounts = {Path("/"): Mount.EMPTY, Path("/proc"): Mount.PROC, Path("/dev"): Mount.DEV}
        self._links: set[Path] = set()
        self._left: set[Path] = set()  # The kernel enters a folder before it takes a `..`.

    def mount_at(self, real: Path) -> Mount:
        return self._mounts[self._point_above(real)]

    def shows(self, real: Path) -> bool:
        return self.mount_at(real) in (Mount.READ, Mount.WRITE)

    def add(self, path: Path, mount: Mount) -> None:
        self._mounts[self._lead_to(path)] = mount

    def add_listed(self, path: Path, mount: Mount, hidden: Collection[Path]) -> None:
        resolved = resolve(path)
        where = f"`sandbox.{mount.name.lower()}`"
        if link := self._link_out(resolved):
            raise SandboxError(
                f"{where} lists {path}, but {link} is a symbolic link out of a folder that "
                "others can write; if you trust it, list where it leads"
            )
        if not os.path.exists(resolved.real):
            raise SandboxError(f"{where} lists {path}, which does not exist; create or remove it")
        if is_inside(resolved.real, [*hidden, Path("/proc"), Path("/dev")]):
            raise SandboxError(f"{where} lists {path}, which no sandbox shows; remove it")
        self.add(path, mount)

    def add_needed(self, path: Path, hidden: Collection[Path], *, is_program: bool = False) -> None:
        """Shows a part of an installation, if it exists and is safe to show."""
        resolved = resolve(path)
        # A virtual environment in a project has a link out, to its interpreter.
        if is_inside(resolved.real, hidden) or (not is_program and self._link_out(resolved)):
            return
        if os.path.exists(resolved.real):
            self._lead_to(path)
            if not self.shows(resolved.real):
                self._mounts[resolved.real] = Mount.READ

    def hide(self, real: Path) -> None:
        if self.shows(real) and os.path.exists(real):
            self._mounts[real] = Mount.EMPTY if os.path.isdir(real) else Mount.UNREADABLE

    def refuse_links_to(self, path: Path) -> None:
        """Nothing can be mounted on a link, so a process that can write its folder can move it."""
        for link in resolve(path).links:
            if self.mount_at(link.parent) is Mount.WRITE:
                raise SandboxError(
                    f"it could replace {link}, a symbolic link to the runtime's own files; "
                    "narrow `sandbox.write`, or move the link"
                )

    def enter(self, cwd: Path) -> None:
        """Makes sure that the working folder exists. What is written there would be lost."""
        real = self._lead_to(cwd)
        if real not in self._mounts and not self.shows(real):
            self._mounts[real] = Mount.EMPTY

    def options(self) -> Iterator[str | Path]:
        """Yields bubblewrap's options."""
        mounts = sorted((self._mounts | self._fixed_folders()).items())
        for point, mount in mounts:
            match mount:
                case Mount.READ:
                    yield from ("--ro-bind", point, point)
                case Mount.WRITE:
                    yield from ("--bind", point, point)
                case Mount.PRIVATE | Mount.EMPTY if point != point.parent:
                    yield from ("--tmpfs", point)
                case Mount.UNREADABLE:
                    yield from ("--ro-bind", os.devnull, point)
                case Mount.PROC:
                    yield from ("--proc", point)
                case Mount.DEV:
                    yield from ("--dev", point)
        for folder in sorted(self._left):
            if self.mount_at(folder) in (Mount.PRIVATE, Mount.EMPTY) and os.path.isdir(folder):
                yield from ("--dir", folder)
        for link in sorted(self._links):
            if self.mount_at(link) in (Mount.PRIVATE, Mount.EMPTY):
                yield from ("--symlink", link.readlink(), link)
        for point, mount in mounts:
            # Root needs no capability to change the kernel's settings in /proc.
            if mount in (Mount.EMPTY, Mount.PROC):
                yield from ("--remount-ro", point)

    def _lead_to(self, path: Path) -> Path:
        """Makes a path lead where it does outside, and returns that real path."""
        real, links = resolve(path)
        self._links.update(links)
        self._left.update(folders_left(path))
        return real

    def _fixed_folders(self) -> dict[Path, Mount]:
        """Returns a mount for each folder that could be renamed with another mount inside it.

        Else a process could move that aside, and put a file of its own at the same path. A mount
        point cannot be renamed.
        """
        above = {folder for point in self._mounts for folder in point.parents}
        return {folder: Mount.WRITE for folder in above if self.mount_at(folder) is Mount.WRITE}

    def _point_above(self, real: Path) -> Path:
        return next(each for each in (real, *real.parents) if each in self._mounts)

    def _link_out(self, resolved: Resolved) -> Path | None:
        """Returns a link on the way that leads out of the untrusted folder which holds it."""
        for link in resolved.links:
            for folder in self._untrusted:
                if link.is_relative_to(folder) and not resolved.real.is_relative_to(folder):
                    return link
        return None

"""Paths as the kernel follows them, with each symbolic link on the way."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Final, NamedTuple

_MAX_LINKS: Final = 40  # As in Linux.


class Resolved(NamedTuple):
    real: Path
    links: tuple[Path, ...]  # Each is in a real folder.


def resolve(path: Path) -> Resolved:
    """Follows a path, which need not exist. In a loop of links it ends at a link."""
    real, links = Path("/"), list[Path]()
    ahead = list(reversed(path.absolute().parts))
    while ahead:
        part = ahead.pop()
        step = real.parent if part == ".." else real / part
        if len(links) < _MAX_LINKS and os.path.islink(step):
            links.append(step)
            ahead += reversed(step.readlink().parts)
        else:
            real = step
    return Resolved(real, tuple(links))


def folders_left(path: Path) -> Iterator[Path]:
    """Yields each real folder that a path, or a link on its way, leaves by `..`."""
    for each in path.absolute(), *(link.parent / link.readlink() for link in resolve(path).links):
        steps = (step for step in (each, *each.parents) if step.name == "..")
        yield from (resolve(step.parent).real for step in steps)


def is_inside(path: Path, folders: Iterable[Path]) -> bool:
    """A folder counts as inside itself."""
    return any(map(path.is_relative_to, folders))

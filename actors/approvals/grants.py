"""Grants: the answers of "always". Every function here blocks.

Each grant has a file that is read at every ask, so deleting the file revokes it.
"""

from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from transports import storage


class Grant(msgspec.Struct, kw_only=True):
    version: Literal[1] = 1
    client: str
    tool: str


def _path(folder: Path, grant: Grant) -> Path:
    return folder / f"{storage.digest(grant.client, grant.tool)}.json"


def _load(path: Path) -> Grant | None:
    with suppress(storage.Damaged):
        return storage.load(path, Grant)
    return None


def holds(folder: Path, grant: Grant) -> bool:
    return _load(_path(folder, grant)) == grant


def store(folder: Path, grant: Grant) -> None:
    storage.save(_path(folder, grant), grant)


def revoke(folder: Path, grant: Grant) -> None:
    _path(folder, grant).unlink(missing_ok=True)


def stored(folder: Path) -> list[Grant]:
    return sorted(filter(None, map(_load, folder.glob("*.json"))), key=lambda g: (g.client, g.tool))

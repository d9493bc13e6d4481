"""Grants: the answers of "always". Every function here blocks.

Each grant has a file that is read at every ask, so deleting the file revokes it.
"""

from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from transports import storage

from .settings import ApproverKind


class Grant(msgspec.Struct, kw_only=True):
    version: Literal[1] = 1
    client: str
    tool: str
    given_by: ApproverKind = "client"  # An older file does not say, so it may be the client's own.


def _path(folder: Path, client: str, tool: str) -> Path:
    return folder / f"{storage.digest(client, tool)}.json"


def _load(path: Path) -> Grant | None:
    with suppress(storage.Damaged):
        return storage.load(path, Grant)
    return None


def find(folder: Path, client: str, tool: str) -> Grant | None:
    grant = _load(_path(folder, client, tool))
    return grant if grant and (grant.client, grant.tool) == (client, tool) else None


def store(folder: Path, grant: Grant) -> None:
    storage.save(_path(folder, grant.client, grant.tool), grant)


def revoke(folder: Path, grant: Grant) -> None:
    _path(folder, grant.client, grant.tool).unlink(missing_ok=True)


def stored(folder: Path) -> list[Grant]:
    return sorted(filter(None, map(_load, folder.glob("*.json"))), key=lambda g: (g.client, g.tool))

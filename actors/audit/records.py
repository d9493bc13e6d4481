"""The records of the audit log, and their appending to its file."""

import json
import logging
import os
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Literal

import attrs
import msgspec

from actors.connection import scrub

logger = logging.getLogger(__name__)


@attrs.frozen
class AuditSettings:
    path: Path
    arguments: bool
    secrets: Iterable[str] = attrs.field(repr=False)


class AuditRecord(msgspec.Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    time: datetime
    client: str
    server: str
    tool: str
    decision: Literal["allow", "deny"]
    source: str
    outcome: str
    duration_ms: float
    arguments: msgspec.Raw | msgspec.UnsetType = msgspec.UNSET


def open_log(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)


def append(settings: AuditSettings | None, records: Sequence[AuditRecord]) -> None:
    """Blocks. The file is opened each time, so that it can be rotated."""
    if not (settings and records):
        return
    escaped = {json.dumps(each, ensure_ascii=False)[1:-1] for each in settings.secrets}
    lines = b"".join(_line(record, escaped) for record in records)
    try:
        with open(open_log(settings.path), "ab") as log:
            size = os.fstat(log.fileno()).st_size
            torn = size and os.pread(log.fileno(), 1, size - 1) != b"\n"
            log.write(b"\n" + lines if torn else lines)
    except OSError as error:
        logger.error("%d records were lost: %s: %s", len(records), settings.path, error.strerror)


def _line(record: AuditRecord, secrets: set[str]) -> bytes:
    if record.arguments is not msgspec.UNSET:
        text = bytes(record.arguments).decode()
        try:  # Encoded afresh, so that a secret has one spelling and the record one line.
            text = scrub(msgspec.json.encode(msgspec.json.decode(text)).decode(), secrets)
            msgspec.json.decode(text)
        except (msgspec.DecodeError, RecursionError):
            text = json.dumps(scrub(text, secrets))
        record = msgspec.structs.replace(record, arguments=msgspec.Raw(text))
    return msgspec.json.encode(record) + b"\n"

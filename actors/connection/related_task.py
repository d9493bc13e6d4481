"""The `_meta` key by which a legacy message names the task that it belongs to."""

from transports.jsonrpc import Fields, members, raw, read, without
from transports.protocol import RELATED_TASK


def related_task(fields: Fields) -> str | None:
    return read(members(members(fields, "_meta"), RELATED_TASK), "taskId", str)


def with_related_task(fields: Fields, id: str) -> Fields:
    return fields | {"_meta": raw(members(fields, "_meta") | {RELATED_TASK: raw({"taskId": id})})}


def without_related_task(fields: Fields) -> Fields:
    if RELATED_TASK not in (meta := members(fields, "_meta")):
        return fields
    rest = without(meta, RELATED_TASK)
    return fields | {"_meta": raw(rest)} if rest else without(fields, "_meta")

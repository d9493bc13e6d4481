"""A call as its owner sees it. Records are decoded and scrubbed here, when somebody asks."""

import re
from datetime import UTC, datetime
from typing import Final

import msgspec

from actors.audit.arguments import encode_arguments
from actors.scrubbing import Scrubber

from ..client_lifetimes import MAX_CLIENT_NAME
from .records import MAX_ERROR, MAX_NAME, MAX_VALUE, TEXT_MEMBER, CallRecord

CUT: Final = "…"

# The characters of a JSON string, as far as they are whole, and its closing quote if it has one.
_STRING: Final = re.compile(
    rb'"((?:[^"\\]++|\\[^u]|\\u(?![dD][89abAB])....|\\u....\\u....)*+)("?)', re.DOTALL
)
_ESCAPED_PLAIN: Final = re.compile(r"\\\\|\\u00(2[de]|3\d|[46][1-9a-f]|[57][0-9a]|5f)", re.I)
_UNFINISHED_ESCAPE: Final = re.compile(r"\\(u[0-9a-fA-F]{0,3})?\Z")


def report(record: CallRecord, scrubber: Scrubber, *, full: bool) -> dict[str, object]:
    client, session = record.caller
    is_client_cut = len(client.removeprefix("local:")) == MAX_CLIENT_NAME
    tool = record.tool
    summary: dict[str, object] = {
        "id": record.id,
        "time": datetime.fromtimestamp(record.time, UTC).isoformat(timespec="milliseconds"),
        "duration_ms": round(record.seconds * 1000, 1),
        "client": scrubber.scrub_cut(client) if is_client_cut else scrubber.scrub(client),
        "session": session,
        "project": record.project
        and scrubber.scrub(bytes(record.project).decode(errors="replace")),
        "server": record.server,
        "tool": tool if isinstance(tool, str) else _string(tool[:MAX_NAME], 0, scrubber),
        "via_search": not (record.is_direct or record.is_in_script),
        "via_script": record.is_in_script,
        "task": record.is_task,
        "decision": record.decision,
        "source": record.decided_by and scrubber.scrub(record.decided_by.source),
        "outcome": record.outcome,
        "code": record.code,
        "error": _error_text(record.error, scrubber) or None,
    }
    if record.called_as:
        summary["called_as"] = record.called_as
    if not full:
        return summary
    values = {"arguments": record.arguments, "result": record.result or b"null"}
    cut = [key for key, value in values.items() if len(value) > MAX_VALUE]
    return summary | {key: _json(value, scrubber) for key, value in values.items()} | {"cut": cut}


def _error_text(error: bytes, scrubber: Scrubber) -> str:
    starts = (found.end() for found in TEXT_MEMBER.finditer(error))
    return "\n".join(_string(error[:MAX_ERROR], start, scrubber) for start in starts)


def _string(json: bytes, start: int, scrubber: Scrubber) -> str:
    """Decode the string that begins here, and may have been cut."""
    if not (found := _STRING.match(json, start)):
        return ""
    quoted = found[1].decode(errors="replace").rstrip("" if found[2] else "\ufffd")
    text = msgspec.json.decode(f'"{quoted}"', type=str)
    return scrubber.scrub(text) if found[2] else scrubber.scrub_cut(text) + CUT


def _json(value: bytes, scrubber: Scrubber) -> str:
    """Return JSON as text, which is valid unless it was cut."""
    if len(value) <= MAX_VALUE:
        # In an array, since a number ends only where something else begins.
        return b"".join(encode_arguments(memoryview(b"[%b]" % value), scrubber)).decode()[1:-1]
    text = _UNFINISHED_ESCAPE.sub("", value.decode(errors="replace").rstrip("\ufffd"))
    # The scrubber knows the escapes of all characters but those that need none.
    text = _ESCAPED_PLAIN.sub(lambda found: chr(int(found[1], 16)) if found[1] else found[0], text)
    return scrubber.scrub_cut(text) + CUT

"""A reported call as text, for `runtime calls` and the console. A terminal obeys none of it."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import PurePath
from typing import Any, TypeAlias

import msgspec

from actors.display import one_line, printable

CallReport: TypeAlias = dict[str, Any]


def time_of(call: CallReport) -> str:
    time = datetime.fromisoformat(call["time"]).astimezone()
    return f"{time:%H:%M:%S}" if time.date() == datetime.now().date() else f"{time:%m-%d %H:%M}"


def client_of(call: CallReport, width: int) -> str:
    session = f"#{call['session']}" if call["session"] else ""
    name = one_line(call["client"].removeprefix("local:") or "-", width - len(session)) + session
    if not call["project"] or len(name) + len(" in x…") > width:
        return name
    return one_line(f"{name} in {PurePath(call['project']).name}", width)


def duration_of(call: CallReport) -> str:
    ms = call["duration_ms"]
    return f"{ms:.1f} ms" if ms < 1000 else f"{ms / 1000:.1f} s"


def details(call: CallReport) -> Iterator[str]:
    """Yields the lines for a call that was reported in full."""
    if call["error"]:
        code = "" if call["code"] is None else f" {call['code']}"
        yield from _section(f"Error{code}", call["error"])
    if call["decision"]:
        yield f"Decision: {call['decision']} ({one_line(call['source'], 300)})"
    if call["project"]:
        yield f"Project: {one_line(call['project'], 300)}"
    if name := call.get("called_as"):
        yield f"An override names it {one_line(name, 300)}."
    if call["via_search"]:
        yield "It came through call_tool."
    if call.get("via_script"):  # An instance of an earlier version does not say.
        yield "A script made it."
    if call["task"]:
        yield "It became a task."
    for key in "arguments", "result":
        if call[key] != "null":
            title = key.title() + " (only the start is kept)" * (key in call["cut"])
            yield from _section(title, _indented(call[key]))


def quoted(text: str) -> list[str]:
    """Returns marked lines, so that none can pass for a line of ours."""
    return [f"| {line}".rstrip() for line in printable(text).split("\n")]


def _section(title: str, text: str) -> list[str]:
    return [f"{title}:", *quoted(text)]


def _indented(json: str) -> str:
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.format(json)
    return json

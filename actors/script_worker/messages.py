"""The messages between the endpoint and a worker. Each is JSON in a frame.

The endpoint sends `ScriptSource`. After that it only answers: each `Blocked` with null if the time
ran out, or else with `CallEnded` and one more frame, which holds the member of the result.
"""

from typing import TypeAlias

from msgspec import Raw, Struct


class ScriptSource(Struct, frozen=True):
    code: str
    memory: int  # Bytes.
    calls: int


class CallEnded(Struct, frozen=True):
    id: int
    is_error: bool
    is_structured: bool  # Whether `structuredContent` follows, or `content`.


class ScriptStarted(Struct, frozen=True, tag=True):
    pass


class Printed(Struct, frozen=True, tag=True):
    text: str


class CallWanted(Struct, frozen=True, tag=True):
    id: int
    line: int
    name: str
    arguments: Raw


class Blocked(Struct, frozen=True, tag=True):
    """The script can go on once one of its calls has ended."""

    timeout: float | None  # Until one of its sleeps is over.


class ScriptReturned(Struct, frozen=True, tag=True):
    value: str | None
    unstarted: int  # How many calls it made and never awaited.


class ScriptFailed(Struct, frozen=True, tag=True):
    reason: str


WorkerMessage: TypeAlias = (
    ScriptStarted | Printed | CallWanted | Blocked | ScriptReturned | ScriptFailed
)

"""Running a script in Monty, which pauses whenever the script needs something from outside.

`call_tool` and `asyncio.sleep` are answered with a future. The calls start once the script can do
nothing but wait, so those of one `gather` start together. Everything else outside is refused.
The endpoint keeps the script's time, and kills this process when that is up.
"""

import re
import threading
import time
from typing import Any, Final

import msgspec
from pydantic_monty import (
    ExternalResult,
    ExternalSettledResult,
    FunctionSnapshot,
    FutureSnapshot,
    Monty,
    MontyComplete,
    MontyCrashedError,
    MontyError,
    MontyRuntimeError,
    MontySession,
    MontySyntaxError,
    NameLookupSnapshot,
    ResourceLimits,
    SyncSnapshot,
)

from . import advice, pipes, values
from .limits import WorkerLimits
from .messages import (
    Blocked,
    CallEnded,
    CallWanted,
    Printed,
    ScriptFailed,
    ScriptReturned,
    ScriptSource,
    ScriptStarted,
)

MAX_PRINTED: Final = 100_000  # Characters.
_MAX_NAME: Final = 256
_MAX_ERROR: Final = 2000
_MAX_SOURCE_LINE: Final = 200
_MAX_FRAMES: Final = 5
# A loop around `asyncio.sleep(0)` must not flood the endpoint with messages.
_SHORTEST_SLEEP: Final = 0.001
_LONGEST_SLEEP: Final = 1e6
# What this process may take to convert values: a base, and a multiple of the script's memory.
_OWN_MEMORY: Final = 128 << 20
_MEMORY_FACTOR: Final = 4
_LOWER_PRIORITY_AFTER: Final = 0.5  # A short script is over before that.
# Markdown around the whole script. Its first line is left empty, so that lines keep their numbers.
_FENCED: Final = re.compile(r"```\w*[ \t\r]*(\n.*\n)```", re.DOTALL)


class TooManyCalls(Exception):
    """Ends the script. If that could catch it, a loop would skip the rest of its work unseen."""


def main() -> None:
    source = msgspec.json.decode(pipes.receive(), type=ScriptSource)
    pipes.send(_outcome(source))


def _outcome(source: ScriptSource) -> ScriptReturned | ScriptFailed:
    limits = ResourceLimits(max_memory=source.memory, max_suspensions=1 << 31)
    interpreter, own_limits = Interpreter(source), WorkerLimits()
    try:
        with (
            Monty(min_processes=0, max_processes=1) as pool,
            # Each line is sent as it is printed, or a script that is killed would lose its last.
            pool.checkout(
                limits=limits, os_policy={"sleep": "call_host"}, print_flush_interval=0
            ) as session,
        ):
            own_limits.limit_memory(_OWN_MEMORY + _MEMORY_FACTOR * source.memory)
            return interpreter.run(session, own_limits)
    except (MontyRuntimeError, MontySyntaxError) as error:
        return ScriptFailed(_traceback(error, interpreter.shapes))
    except TooManyCalls as error:
        return ScriptFailed(str(error))
    except MemoryError:
        return ScriptFailed(f"MemoryError: a value is too big to convert. {advice.MEMORY}")
    except MontyCrashedError as error:
        return ScriptFailed(f"The interpreter crashed: {values.cut(str(error), _MAX_ERROR)}")
    except (MontyError, OSError, RuntimeError, TypeError, ValueError) as error:
        return ScriptFailed(values.cut(f"{type(error).__name__}: {error}", _MAX_ERROR))


def _traceback(error: MontyRuntimeError | MontySyntaxError, shapes: dict[str, str]) -> str:
    lines = []
    for frame in error.traceback()[-_MAX_FRAMES:]:
        start = max(frame.column - _MAX_SOURCE_LINE // 2, 0)
        text = (frame.source_line or "")[start : start + _MAX_SOURCE_LINE].strip()
        lines.append(f"line {frame.line}: {text}")
    message = values.cut(error.display("type-msg"), _MAX_ERROR)
    return "\n".join([*lines, message, *advice.remedies(message, shapes)])


def call_tool(name: object, arguments: object = None) -> tuple[str, bytes]:
    """Check the arguments of the script's function of this name. Raises TypeError, ValueError."""
    if not isinstance(name, str) or len(name) > _MAX_NAME:
        raise TypeError("call_tool() takes the name of a tool first")
    if not isinstance(arguments, dict | None):
        raise TypeError("call_tool() takes the tool's arguments as a dict")
    return name, values.as_arguments(arguments or {})


class Interpreter:
    def __init__(self, source: ScriptSource) -> None:
        self._source = source
        fenced = _FENCED.fullmatch(source.code.strip())
        self._code = fenced[1] if fenced else source.code
        self._encoded = self._code.encode()
        self.shapes: dict[str, str] = {}  # Of each tool's latest result.
        self._printed = 0
        self._has_tried_to_call = False
        self._unstarted: list[CallWanted] = []
        # By the ids of their futures.
        self._names: dict[int, str] = {}
        self._wake_times: dict[int, float] = {}

    def run(self, session: MontySession, limits: WorkerLimits) -> ScriptReturned:
        session.feed_run("import asyncio, json")  # Models often leave these out.
        pipes.send(ScriptStarted())
        timer = threading.Timer(_LOWER_PRIORITY_AFTER, limits.lower_priority)
        timer.daemon = True
        timer.start()
        step = session.feed_start(self._code, print_callback=self._print)
        while not isinstance(step, MontyComplete):
            step = self._resume(step)
        if not self._has_tried_to_call and "async def" in self._code and "call_tool(" in self._code:
            pipes.send(Printed(advice.NO_CALLS))
        value = step.output
        return ScriptReturned(
            None if value is None else values.as_text(value), len(self._unstarted)
        )

    def _resume(self, step: FunctionSnapshot | FutureSnapshot | NameLookupSnapshot) -> SyncSnapshot:
        if isinstance(step, FutureSnapshot):
            return step.resume(self._wait())
        if isinstance(step, NameLookupSnapshot):
            is_ours = step.variable_name == "call_tool"
            return step.resume(value=call_tool) if is_ours else step.resume()
        match step.is_os_function, step.function_name:
            case False, "call_tool":
                return step.resume(self._note_call(step))
            case False, _:
                return step.resume_auto()  # It knows no names, and raises NameError.
            case True, "asyncio.sleep":
                self._wake_times[step.call_id] = time.monotonic() + _seconds(step.args[0])
                return step.resume({"future": ...})
            case True, "time.sleep":
                time.sleep(_seconds(step.args[0]))
                return step.resume({"return_value": None})
            case _:
                return step.resume_not_handled()

    def _print(self, stream: str, text: str) -> None:
        room, self._printed = MAX_PRINTED - self._printed, self._printed + len(text)
        if len(text) <= room:
            pipes.send(Printed(text))
        elif room >= 0:
            pipes.send(Printed(f"{text[:room]}\n[Cut at {MAX_PRINTED:,} characters.]"))

    def _note_call(self, step: FunctionSnapshot) -> ExternalResult:
        self._has_tried_to_call = True
        try:
            name, arguments = call_tool(*step.args, **step.kwargs)
        except (TypeError, ValueError) as error:
            return {"exception": error}
        line = self._encoded.count(b"\n", 0, step.position.start) + 1
        if len(self._names) == self._source.calls:
            raise TooManyCalls(
                f"line {line}: a script may make {self._source.calls} calls. "
                "Split the work among several scripts, or raise `limits.script_calls`."
            )
        self._names[step.call_id] = name
        self._unstarted.append(CallWanted(step.call_id, line, name, msgspec.Raw(arguments)))
        return {"future": ...}

    def _wait(self) -> dict[int, ExternalSettledResult]:
        """Wait until a call has ended, or a sleep."""
        while self._unstarted:
            pipes.send(self._unstarted.pop(0))
        first = min(self._wake_times.values(), default=None)
        timeout = None if first is None else max(first - time.monotonic(), _SHORTEST_SLEEP)
        pipes.send(Blocked(timeout))
        if ended := msgspec.json.decode(pipes.receive(), type=CallEnded | None):
            return {ended.id: self._result(ended, pipes.receive())}
        assert first is not None
        now = max(time.monotonic(), first)
        over = [id for id, due in self._wake_times.items() if due <= now]
        for id in over:
            del self._wake_times[id]
        return {id: {"return_value": None} for id in over}

    def _result(self, ended: CallEnded, data: bytes) -> ExternalSettledResult:
        name = self._names[ended.id]
        too_big = MemoryError(f"the result of {name} does not fit in the script's memory")
        if len(data) > self._source.memory:
            return {"exception": too_big}
        try:
            value = msgspec.json.decode(data) if ended.is_structured else values.from_content(data)
        except MemoryError:
            return {"exception": too_big}
        except (msgspec.DecodeError, RecursionError) as error:
            return {"exception": RuntimeError(f"{name} gave a result that is unreadable: {error}")}
        if ended.is_error:
            return {"exception": RuntimeError(f"{name} failed: {values.as_text(value)}")}
        self.shapes[name] = advice.shape_of(value)
        return {"return_value": value}


def _seconds(delay: Any) -> float:
    return float(min(delay, _LONGEST_SLEEP)) if delay > 0 else 0.0

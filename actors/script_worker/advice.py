"""What to tell a model whose script failed. Monty's errors give the cause, but seldom a remedy."""

import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Final

MEMORY: Final = "Keep less at once, or raise `limits.script_memory_mb`."
NO_CALLS: Final = "It made no calls. An `async def` runs only if awaited, as in `await main()`."
_OUTSIDE: Final = "A script has no files, network or environment. Use a tool for those."
_ASYNCIO: Final = "Of asyncio, use gather, create_task, sleep and run, or `await` at the top level."
_MAX_TOOLS: Final = 5
_MAX_KEYS: Final = 20
_MAX_KEY: Final = 40

# The first pattern that matches the start of an error gives its remedy.
_REMEDIES: Final = {
    r"MemoryError": MEMORY,
    r"(Type|Attribute)Error: .*\bcoroutine('| object|$)": "Put `await` before the call.",
    r"TypeError: An asyncio.Future": "Unpack a list of calls: `await asyncio.gather(*calls)`.",
    r"TypeError: call_tool\(\)": 'Write `await call_tool("name", {"argument": value})`.',
    r"TypeError: '\w+' object is not an iterator": "Write `next(iter(...))`.",
    r"NotImplementedError: gather\(\)": (
        "To go on past failures, gather calls of an `async def` of your own that has "
        "`try: return await call_tool(...)` and `except RuntimeError as error: return str(error)`."
    ),
    r"NotImplementedError: .*'del'": "Use `.pop(key)`.",
    r"NotImplementedError: .*yield": "Return a list.",
    r"NotImplementedError: .*async with|AttributeError: module 'asyncio'": _ASYNCIO,
    r"ModuleNotFoundError": (
        "You may import json, re, math, datetime, collections, itertools, functools, statistics, "
        f"csv, base64, hashlib and random. {_OUTSIDE}"
    ),
    r"PermissionError": _OUTSIDE,
    r"NameError: name '(exit|quit)'|AttributeError: module 'sys' .*'exit'": "Use `return`.",
    r"NameError: name '\w+' is not defined$": (
        'Nothing is kept from earlier scripts. Call a tool as `await call_tool("name", {...})`.'
    ),
}
_WRONG_SHAPE: Final = re.compile(r"(Type|Key|Index|Attribute|json\.JSONDecode)Error")


def remedies(error: str, shapes: Mapping[str, str]) -> Iterator[str]:
    """`shapes` has the shape of each tool's latest result, which the model has never seen."""
    for pattern, remedy in _REMEDIES.items():
        if re.match(pattern, error):
            yield remedy
            return
    if _WRONG_SHAPE.match(error):
        for name, shape in list(shapes.items())[-_MAX_TOOLS:]:
            yield f"{name} gave {shape}."


def shape_of(value: object) -> str:
    if isinstance(value, dict) and value:
        keys = [key[:_MAX_KEY] for key in itertools.islice(value, _MAX_KEYS)]
        return f"a dict with the keys {keys}{' and more' * (len(value) > _MAX_KEYS)}"
    if isinstance(value, str) and re.match(r"\s*[\[{]", value):
        return "a str, which may need `json.loads`"
    return f"a value of type {type(value).__name__}"

"""Names of properties that model APIs take, in place of those that they refuse."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Final

from ..names import HASH_LENGTH, short_hash
from .keywords import Schema

_MAX_LENGTH: Final = 64
is_accepted = re.compile(rf"[A-Za-z0-9_.-]{{1,{_MAX_LENGTH}}}").fullmatch  # By the Messages API.
_WORD = re.compile(r"[A-Za-z0-9_]+")
_KEYED_BY_NAME: Final = "properties", "dependentRequired", "dependentSchemas", "dependencies"


def portable_names(parts: Iterable[Schema]) -> dict[str, str]:
    """Return a new name for each that needs one. No other property in the schema has it."""
    names = {name for part in parts for name in named_in(part)}
    plain = {n: "_".join(_WORD.findall(n)) for n in sorted(names) if not is_accepted(n)}
    uses = Counter(plain.values())
    new_names = {}
    for name, new in plain.items():
        clashes = 0
        while new in names or uses[new] > 1 or not is_accepted(new):
            clashes += 1
            new = f"{plain[name][: _MAX_LENGTH - HASH_LENGTH - 1]}_{short_hash(name, clashes)}"
        names.add(new)
        new_names[name] = new
    return new_names


def rename(part: Schema, new_names: Mapping[str, str]) -> None:
    if new_names.keys().isdisjoint(named_in(part)):
        return

    def renamed(value: Any) -> Any:
        return [new_names.get(each, each) for each in value] if isinstance(value, list) else value

    for name, each in part.get("properties", {}).items():
        # The model needs to know what a name said, if its letters are lost.
        is_lost = name in new_names and (not name.isascii() or len(name) > _MAX_LENGTH)
        if is_lost and isinstance(each, dict):
            each["description"] = ": ".join(filter(None, (name, each.get("description"))))
    for keyword in _KEYED_BY_NAME:
        if keyword in part:
            part[keyword] = {new_names.get(k, k): renamed(v) for k, v in part[keyword].items()}
    if "required" in part:
        part["required"] = renamed(part["required"])
    part.pop("propertyNames", None)


def named_in(part: Schema) -> list[str]:
    names = list(part.get("required", ()))
    for keyword in _KEYED_BY_NAME:
        if keyword in part:
            names += part[keyword]
            names += (n for each in part[keyword].values() if isinstance(each, list) for n in each)
    return names

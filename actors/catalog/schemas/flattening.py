"""Flattening: a root that combines schemas becomes one object, with all their properties."""

import itertools
from collections.abc import Iterable
from typing import Final

import msgspec

from .keywords import Schema
from .references import applied_with

COMBINING: Final = "anyOf", "oneOf", "allOf", "$ref", "if", "not", "enum", "const"
_UNIONS: Final = "anyOf", "oneOf"
_MAX_BRANCHES: Final = 50
_MAX_PARTS_OF_BRANCH: Final = 20
_MAX_NOTE: Final = 1000


def flatten(root: Schema) -> None:
    """What one object cannot express is left to the description, and to the server to check."""
    certain = list(applied_with([root], "allOf"))
    possible = list(applied_with([root], "allOf", *_UNIONS, "then", "else"))
    always = _definitions(certain)
    properties = {
        name: _all_of(always[name]) if always.get(name) else _any_of(variants)
        for name, variants in _definitions(possible).items()
    }
    required = _required(certain)
    notes = [part["description"] for part in certain if "description" in part][:1]
    unions = [part[keyword] for part in certain for keyword in _UNIONS if keyword in part]
    for union in unions if sum(map(len, unions)) <= _MAX_BRANCHES else ():
        branches = [_parts_of(branch) for branch in union if branch is not False]
        needs = list(map(_required, branches))
        required |= {n: None for each in needs[:1] for n in each if all(n in o for o in needs)}
        forms = dict.fromkeys(_form(branch, required) for branch in branches)
        if len(forms) > 1 and all(forms):
            notes.append(f"Give one of these sets of arguments: {'; '.join(forms)}."[:_MAX_NOTE])
    for keyword in *COMBINING, "then", "else", "unevaluatedProperties":
        root.pop(keyword, None)
    root["properties"] = properties
    if required:
        root["required"] = list(required)
    if notes:
        root["description"] = " ".join(notes)


def _parts_of(branch: Schema | bool) -> list[Schema]:
    parts = applied_with([branch] if isinstance(branch, dict) else [], "allOf")
    return list(itertools.islice(parts, _MAX_PARTS_OF_BRANCH))


def _required(parts: Iterable[Schema]) -> dict[str, None]:
    return {name: None for part in parts for name in part.get("required", ())}


def _definitions(parts: Iterable[Schema]) -> dict[str, list[Schema]]:
    """Return the distinct schemas that say something of each property."""
    found: dict[str, dict[bytes, Schema]] = {}
    for part in parts:
        for name, each in part.get("properties", {}).items():
            variants = found.setdefault(name, {})
            if each and isinstance(each, dict):
                key = msgspec.json.encode(each, enc_hook=lambda reference: id(reference.target))
                variants.setdefault(key, each)
        for name in part.get("required", ()):
            found.setdefault(name, {})
    return {name: list(variants.values()) for name, variants in found.items()}


def _all_of(schemas: list[Schema]) -> Schema:
    # The root's own comes first and stays in its place, where an x-mcp-header has to be.
    first, *rest = schemas
    return first | {"allOf": [*first.get("allOf", ()), *rest]} if rest else first


def _any_of(schemas: list[Schema]) -> Schema:
    if len(schemas) < 2:
        return schemas[0] if schemas else {}
    choices = [[each["const"]] if "const" in each else each.get("enum", [None]) for each in schemas]
    values = [value for each in choices for value in each]
    if all(isinstance(value, str) for value in values):  # It tells the branches apart.
        about = dict.fromkeys(each["description"] for each in schemas if "description" in each)
        described = {"description": " ".join(about)} if about else {}
        return {"type": "string", "enum": list(dict.fromkeys(values)), **described}
    return {"anyOf": schemas}


def _form(parts: list[Schema], required_anyway: dict[str, None]) -> str:
    """Name what a branch fixes and what it needs, as in `kind = "file", path`."""
    fixed = {
        name: f"{name} = {msgspec.json.encode(each['const']).decode()[:100]}"
        for part in parts
        for name, each in part.get("properties", {}).items()
        if isinstance(each, dict) and "const" in each
    }
    needed = (name for name in _required(parts) if not (name in fixed or name in required_anyway))
    return ", ".join([*fixed.values(), *needed])

"""Omission: an inputSchema without some of its arguments, because the config supplies them.

The result may accept more than the original, since the server checks its arguments itself.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, Final

from .arguments import IN_PLACE
from .keywords import Schema, children
from .references import Reference, ResolvedSchema, applied_with

_DEFINITIONS: Final = "$defs", "definitions"
_DEPENDENT: Final = "dependentRequired", "dependentSchemas", "dependencies"


def argument_names(schema: ResolvedSchema) -> set[str]:
    return _named_in([schema.root])


def omit(schema: ResolvedSchema, names: Collection[str], values: Mapping[str, Any]) -> Schema:
    """Change the schema, and return it. It may come to show which `values` they have."""
    _copy_for_nested_values(schema)
    for part in _in_place([schema.root]):
        _loosen_conditions(part, names, values)
    for part in _in_place([schema.root]):
        _omit_from(part, names)
    schema.parts = _used(schema.root)
    used = set(map(id, schema.parts))
    for part in schema.parts:
        for keyword in _DEFINITIONS:
            given = _table(part, keyword)
            _put(part, keyword, {name: each for name, each in given.items() if id(each) in used})
    return schema.finish()


def _in_place(schemas: Iterable[Any]) -> list[Schema]:
    """Return the parts that describe the very value that these do."""
    return list(applied_with([each for each in schemas if isinstance(each, dict)], *IN_PLACE))


def _named_in(schemas: Iterable[Any]) -> set[str]:
    return {
        name
        for part in _in_place(schemas)
        for name in (*_table(part, "properties"), *_list(part, "required"))
        if isinstance(name, str)
    }


def _used(root: Schema) -> list[Schema]:
    parts, seen = [root], {id(root)}
    for part in parts:
        for each in _reached_from(part):
            if id(each) not in seen:
                seen.add(id(each))
                parts.append(each)
    return parts


def _reached_from(part: Schema) -> Iterator[Schema]:
    yield from (each for steps, each in children(part) if steps[0] not in _DEFINITIONS)
    if isinstance(reference := part.get("$ref"), Reference):
        yield reference.target


def _copy_for_nested_values(schema: ResolvedSchema) -> None:
    """A nested value may have the schema of the whole, as in a tree. It keeps every member."""
    changing = set(map(id, _in_place([schema.root])))
    copies: dict[int, Schema] = {}
    pending = [part["$ref"] for part in schema.parts if "$ref" in part and id(part) not in changing]

    def copy(value: Any) -> Any:
        if isinstance(value, Reference):
            pending.append(value := Reference(value.text, value.target))
        if isinstance(value, dict):
            return {key: copy(each) for key, each in value.items()}
        return list(map(copy, value)) if isinstance(value, list) else value

    for reference in pending:
        if (key := id(target := reference.target)) in changing:
            if key not in copies:
                copies[key] = copy({k: v for k, v in target.items() if k not in _DEFINITIONS})
            reference.target = copies[key]


def _loosen_conditions(part: Schema, names: Collection[str], values: Mapping[str, Any]) -> None:
    """Drop what would hold for other calls once it no longer names these arguments."""

    def depends(schemas: list[Any]) -> bool:
        return not _named_in(schemas).isdisjoint(names)

    if depends([part.get("not")]):
        del part["not"]
    if depends([part.get("if")]):
        for keyword in "if", "then", "else", "unevaluatedProperties":
            part.pop(keyword, None)
    if depends(_list(part, "oneOf")):  # Its branches may now overlap.
        part.setdefault("anyOf", part.pop("oneOf"))
    if possible := [each for each in _list(part, "anyOf") if not _rules_out(each, values)]:
        part["anyOf"] = possible


def _rules_out(branch: Any, values: Mapping[str, Any]) -> bool:
    parts = applied_with([branch] if isinstance(branch, dict) else [], "allOf")
    return any(
        values[name] not in ([each["const"]] if "const" in each else each["enum"])
        for part in parts
        for (_, name), each in children(part, ["properties"])
        if name in values and ("const" in each or _list(each, "enum"))
    )


def _omit_from(part: Schema, names: Collection[str]) -> None:
    def rest(held: Any) -> Any:
        if isinstance(held, dict):
            return {name: each for name, each in held.items() if name not in names}
        return [e for e in held if not (isinstance(e, str) and e in names)]

    for keyword in _DEPENDENT:
        given = _table(part, keyword)
        for needed in (given[name] for name in given if name in names):  # It is always needed now.
            if isinstance(needed, list):
                required = _list(part, "required")
                part["required"] = required + [each for each in needed if each not in required]
            else:
                part["allOf"] = [*_list(part, "allOf"), needed]
        _put(part, keyword, {k: rest(v) if type(v) is list else v for k, v in rest(given).items()})
    _put(part, "required", rest(_list(part, "required")))
    for keyword in "properties", "default", "const":
        if isinstance(part.get(keyword), dict):
            part[keyword] = rest(part[keyword])
    for keyword in "examples", "enum":
        _put(part, keyword, [rest(e) if type(e) is dict else e for e in _list(part, keyword)])
    for keyword in "minProperties", "maxProperties":
        if type(part.get(keyword)) is int:
            part[keyword] = max(part[keyword] - len(names), 0)


def _table(part: Schema, keyword: str) -> dict[str, Any]:
    return value if isinstance(value := part.get(keyword), dict) else {}


def _list(part: Schema, keyword: str) -> list[Any]:
    return value if isinstance(value := part.get(keyword), list) else []


def _put(part: Schema, keyword: str, value: object) -> None:
    if value:
        part[keyword] = value
    else:
        part.pop(keyword, None)

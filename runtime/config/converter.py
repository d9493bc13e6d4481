"""Converts plain data to the model's classes. Nothing is coerced, and each mistake is reported."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import attrs
import cattrs
from cattrs.cols import homogenous_tuple_structure_factory, is_mapping, mapping_structure_factory
from cattrs.gen import make_dict_structure_fn

from transports.table import TRANSPORTS

from . import backslashes
from .address import Address, parse_address
from .mistakes import closest, fold
from .model import (
    JsonValue,
    ListedPath,
    OneOrMore,
    OverrideConfig,
    Plugin,
    SandboxConfig,
    ServerType,
    Text,
)

T = TypeVar("T")
Hook = Callable[[Any, Any], Any]

_NUL_OR_SURROGATE = re.compile(r"[\0\ud800-\udfff]")
_MAX_DEPTH = 50
_converter = cattrs.Converter(forbid_extra_keys=True)


def structure(table: Mapping[str, Any], kind: type[T]) -> T | list[str]:
    """Converts a table to `kind`, or returns the list of its mistakes."""
    try:
        return _converter.structure(table, kind)
    except cattrs.BaseValidationError as group:
        return list(_explain(group, ""))
    except ValueError as error:
        return [str(error)]


@cache
def keys_of(kind: type) -> tuple[str, ...]:
    return tuple(each.name for each in attrs.fields(kind) if not each.metadata.get("derived"))


def _explain(error: BaseException, where: str) -> Iterator[str]:
    if isinstance(error, cattrs.ClassValidationError):
        named, unnamed = error.group_exceptions()
        for each, field in named:
            yield from _explain(each, f"{where}.{field.name}")
        for each in unnamed:
            yield from _explain(each, where)
    elif isinstance(error, cattrs.IterableValidationError):
        for each, item in error.group_exceptions()[0]:
            step = f"[{item.index}]" if isinstance(item.index, int) else f".{item.index}"
            yield from _explain(each, where + step)
    elif isinstance(error, cattrs.ForbiddenExtraKeysError):
        for key in sorted(error.extra_fields):
            known = keys_of(error.cl)
            guess = closest(key, known)
            fix = f"did you mean `{guess}`?" if guess else f"the keys are {', '.join(known)}"
            if error.cl is OverrideConfig and not guess:
                fix += '; a tool\'s name with a dot needs quotes, as in overrides."a.b"'
            yield f"{where}.{key}: unknown key; {fix}".removeprefix(".")
    else:
        reason = "this key is required" if isinstance(error, KeyError) else error
        yield f"{where.removeprefix('.')}: {reason}"


def _string(value: Any, _: Any = None) -> str:
    if not isinstance(value, str):
        raise ValueError("expected text in quotes")
    if _NUL_OR_SURROGATE.search(value):
        raise ValueError("the text holds a NUL or half a surrogate pair")
    return value


def _text(value: Any, _: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | Decimal) else _string(value)


def _boolean(value: Any, _: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("expected true or false, without quotes")
    return value


def _positive_integer(value: Any, _: Any) -> int:
    if type(value) is not int or value < 1:
        raise ValueError("expected a whole number, 1 or more")
    return value


def _seconds(value: Any, _: Any) -> float:
    if type(value) not in (int, float, Decimal) or Decimal(value).is_nan() or value <= 0:
        raise ValueError("expected a number of seconds, more than 0")
    return float(Decimal(value))


def _choice(value: Any, choices: Sequence[str]) -> str:
    for choice in choices:
        if fold(choice) == fold(_string(value).strip()):
            return choice
    guess = closest(value, choices)
    raise ValueError(
        f"expected one of {', '.join(choices)}" + (f'; did you mean "{guess}"?' if guess else "")
    )


def _boolean_or_names(value: Any, _: Any) -> Any:
    return value if isinstance(value, bool) else _converter.structure(value, tuple[str, ...])


def _one_or_more(value: Any, _: Any) -> Any:
    is_list = isinstance(value, list)
    return _converter.structure(value, tuple[str, ...]) if is_list else (_string(value),)


def _text_or_false(value: Any, _: Any) -> Any:
    if value is True:
        raise ValueError("expected text in quotes, or false")
    return value if value is False else _string(value)


def _json_value(value: Any, _: Any, depth: int = 0) -> Any:
    if depth > _MAX_DEPTH:
        raise ValueError(f"the value is nested more than {_MAX_DEPTH} deep")
    if isinstance(value, dict):
        return {_string(key): _json_value(each, _, depth + 1) for key, each in value.items()}
    if isinstance(value, list):
        return [_json_value(each, _, depth + 1) for each in value]
    if isinstance(value, Decimal | float) and not Decimal(value).is_finite():
        raise ValueError("JSON has no inf or nan; give a finite number, or text in quotes")
    if value is None or isinstance(value, int | Decimal | float | date | time):
        return value
    return _string(value)


def _plugin(value: Any, _: Any) -> Plugin:
    if isinstance(value, dict) and len(value) == 2:
        given = {fold(key): each for key, each in value.items()}
        value = f"{given.get('plugin', '')}@{given.get('marketplace', '')}"
    if not (found := re.fullmatch(r"(?:plugin:)?([^@\s]+)@([^@\s]+)", _string(value).strip())):
        raise ValueError('expected "plugin@marketplace"')
    return Plugin(*found.groups())


def _path(value: Any, _: Any) -> Path:
    if mistake := backslashes.mistake_in(_string(value), is_path=True):
        raise ValueError(mistake)
    return Path(value)


def _listed_path(value: Any, _: Any) -> Path:
    if not _string(value).strip():
        raise ValueError('the path is empty; for the folder of this file, write "."')
    return Path(value)


def _sandbox(value: Any, _: Any) -> SandboxConfig | None:
    if value is None or isinstance(value, bool):
        return SandboxConfig() if value else None
    if not isinstance(value, dict):
        raise ValueError("expected true, false, or a table of `read`, `write` and `hosts`")
    return _converter.structure(value, SandboxConfig)


def _requiring_type(shape: type, expected: str, hook: Hook) -> Hook:
    def checked(value: Any, kind: Any) -> Any:
        if not isinstance(value, shape):
            raise ValueError(f"expected {expected}")
        return hook(value, kind)

    return checked


def _has_origin(origin: object) -> Callable[[Any], bool]:
    return lambda kind: get_origin(kind) is origin


def _class_hook(kind: type) -> Hook:
    keys = keys_of(kind)
    spellings = {fold(key): key for key in keys}
    omitted: Any = {
        each.name: cattrs.override(omit=True)
        for each in attrs.fields(kind)
        if each.name not in keys
    }
    build: Hook = make_dict_structure_fn(kind, _converter, **omitted)

    def respell(table: dict[str, Any], kind: Any) -> Any:
        respelled: dict[str, Any] = {}
        for key, value in table.items():
            if (name := spellings.get(fold(key), key)) in respelled:
                raise ValueError(f"`{name}` is given twice; remove one")
            respelled[name] = value
        return build(respelled, kind)

    return _requiring_type(dict, "a table of keys and values", respell)


def _tuple_hook(kind: Any) -> Hook:
    expected = 'a list, such as ["a", "b"]'
    if attrs.has(get_args(kind)[0]):
        expected = "a list of tables; in TOML, put each one's heading in double brackets"
    return _requiring_type(list, expected, homogenous_tuple_structure_factory(kind, _converter))


_converter.register_structure_hook_factory(attrs.has, _class_hook)
_converter.register_structure_hook_factory(_has_origin(tuple), _tuple_hook)
_converter.register_structure_hook_factory(
    is_mapping,
    lambda kind: _requiring_type(
        dict, "a table of names and values", mapping_structure_factory(kind, _converter)
    ),
)
_converter.register_structure_hook_func(
    _has_origin(Literal), lambda value, kind: _choice(value, get_args(kind))
)
_HOOKS: dict[Any, Hook] = {
    str: _string,
    Text: _text,
    JsonValue: _json_value,
    OneOrMore: _one_or_more,
    Plugin: _plugin,
    ServerType: lambda value, _: _choice(value, list(filter(None, TRANSPORTS))),
    bool: _boolean,
    int: _positive_integer,
    float: _seconds,
    Path: _path,
    ListedPath: _listed_path,
    SandboxConfig | None: _sandbox,
    Address: lambda value, kind: parse_address(_text(value, kind)),
    bool | tuple[str, ...]: _boolean_or_names,
    str | Literal[False] | None: _text_or_false,
}
for _kind, _hook in _HOOKS.items():
    _converter.register_structure_hook(_kind, _hook)

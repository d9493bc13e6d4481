"""The headers in which a modern request repeats parts of its body, for proxies to route by."""

import base64
import re
from collections.abc import Iterator, Mapping
from typing import Any, Final, TypeAlias

from ..jsonrpc import Fields, members, read

ANNOTATION: Final = "x-mcp-header"

# Header name, in lower case, to the path of the argument that it mirrors.
Mirrors: TypeAlias = Mapping[str, tuple[str, ...]]

_TOKEN = re.compile(r"[!#$%&'*+\-.^_`|~0-9A-Za-z]+")
_PLAIN = re.compile(r"(?:[!-~](?:[ -~]*[!-~])?)?")
_WRAPPED = re.compile(r"=\?base64\?(.*)\?=", re.DOTALL)
# Keywords that hold data, and keywords whose keys are names: neither holds annotations itself.
_DATA = ("const", "default", "enum", "examples")
_NAMED = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")


def wrap(text: str) -> str:
    """Encodes any text as a header value, in Base64 if it cannot be sent as it is."""
    if _PLAIN.fullmatch(text) and not _WRAPPED.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def unwrap(value: str | None) -> str | None:
    """Decodes a header value. Returns None if the value is absent or malformed."""
    if value is None or not value.isascii():
        return None
    if not (wrapped := _WRAPPED.fullmatch(value)):
        return value
    try:
        return base64.b64decode(wrapped[1], validate=True).decode()
    except ValueError:
        return None


def subschemas(
    schema: Any, path: tuple[str, ...] | None = ()
) -> Iterator[tuple[dict[str, Any], tuple[str, ...] | None]]:
    """Yields each schema within this one, with its path if `properties` alone leads there."""
    if isinstance(schema, list):
        for each in schema:
            yield from subschemas(each, None)
    elif isinstance(schema, dict):
        yield schema, path
        for keyword, value in schema.items():
            if keyword in _NAMED and isinstance(value, dict):
                for name, each in value.items():
                    reachable = path is not None and keyword == "properties"
                    yield from subschemas(each, (*(path or ()), name) if reachable else None)
            elif keyword not in _DATA and isinstance(value, list | dict):
                yield from subschemas(value, None)


def find_mirrors(input_schema: dict[str, Any]) -> Mirrors:
    """Returns the headers that a schema asks for. Raises ValueError if one is not valid."""
    mirrors: dict[str, tuple[str, ...]] = {}
    for schema, path in subschemas(input_schema):
        if ANNOTATION not in schema:
            continue
        name = schema[ANNOTATION]
        if not (isinstance(name, str) and _TOKEN.fullmatch(name)):
            raise ValueError(f"an {ANNOTATION} is not a valid header name")
        if not path or schema.get("type") not in ("string", "integer", "boolean"):
            raise ValueError(f"{ANNOTATION} {name} is not on a string, integer or boolean property")
        if mirrors.setdefault(f"mcp-param-{name.lower()}", path) != path:
            raise ValueError(f"{ANNOTATION} {name} is used twice")
    return mirrors


def mirrored(mirrors: Mirrors, params: Fields) -> dict[str, str]:
    """Returns the text that each header must carry for these arguments."""
    texts = {}
    for header, path in mirrors.items():
        holder = members(params, "arguments")
        for name in path[:-1]:
            holder = members(holder, name)
        match read(holder, path[-1], object):
            case bool(value):
                texts[header] = str(value).lower()
            case float(value) if value.is_integer():
                texts[header] = str(int(value))
            case (str() | int() | float()) as value:
                texts[header] = str(value)
    return texts


def first_mismatch(mirrors: Mirrors, params: Fields, headers: Mapping[str, str]) -> str | None:
    """Returns the name of a header that disagrees with the arguments, if there is one."""
    expected = mirrored(mirrors, params)
    for header in mirrors:
        given, wanted = unwrap(headers.get(header)), expected.get(header)
        if wanted is None:
            if header in headers:
                return header
        elif given != wanted and not _same_integer(given, wanted):
            return header
    return None


def _same_integer(given: str | None, wanted: str) -> bool:
    return wanted.lstrip("-").isdigit() and bool(re.fullmatch(rf"{wanted}\.0+", given or ""))

"""Derives JSON Schemas from a function's type hints, and decodes its arguments from JSON."""

import inspect
import typing
from collections.abc import Callable
from typing import Annotated, Any

import msgspec


class Signature:
    """A function's schemas and argument decoder. Raises TypeError if it has no JSON form."""

    def __init__(self, function: Callable[..., Any], context_type: type) -> None:
        hints = typing.get_type_hints(function, include_extras=True)
        self.context: str | None = None  # The name of the parameter that takes the Context.
        fields: list[Any] = []
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(
                    f"each parameter of a tool needs a name of its own, unlike {parameter}"
                )
            if (hint := hints.get(name, Any)) is context_type:
                self.context = name
            else:
                fields.append(_field(name, hint, parameter.default))
        struct = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)
        self._decode = msgspec.json.Decoder(struct, dec_hook=_from_plain).decode
        self.input_schema = _schema(struct)
        del self.input_schema["title"]
        try:
            returned = _schema(hints.get("return", Any))
        except TypeError:
            returned = {}
        self.output_schema = returned if returned.get("type") == "object" else None

    def arguments(self, data: bytes | msgspec.Raw) -> dict[str, Any]:
        """Decodes and validates a call's arguments. Raises msgspec.DecodeError."""
        return msgspec.structs.asdict(self._decode(data))


def _field(name: str, hint: Any, default: Any) -> tuple[str, Any, Any]:
    json_name = name
    if typing.get_origin(hint) is Annotated:
        kind, *notes = typing.get_args(hint)
        notes = [msgspec.Meta(description=n) if isinstance(n, str) else n for n in notes]
        for note in notes:
            json_name = (getattr(note, "extra", None) or {}).get("name", json_name)
        hint = Annotated[kind, *notes]
    if default is inspect.Parameter.empty:
        return name, hint, msgspec.field(name=json_name)
    if isinstance(default, list | dict | set) and default:
        return name, hint, msgspec.field(name=json_name, default_factory=default.copy)
    return name, hint, msgspec.field(name=json_name, default=default)


def _schema(hint: Any) -> dict[str, Any]:
    """Returns a type's JSON Schema with the root written out, not a `$ref`, as MCP requires."""
    definitions: dict[str, Any] = {}

    def of_model(kind: type) -> dict[str, Any]:
        if not hasattr(kind, "model_json_schema"):
            raise NotImplementedError
        schema: dict[str, Any] = kind.model_json_schema()
        definitions.update(schema.pop("$defs", {}))
        return schema

    (root,), components = msgspec.json.schema_components([hint], schema_hook=of_model)
    definitions |= components
    if reference := root.get("$ref"):
        name = reference.rpartition("/")[2]
        root = definitions[name]
        if f'"{reference}"'.encode() not in msgspec.json.encode(definitions):
            del definitions[name]
    return {**root, "$defs": definitions} if definitions else root


def _from_plain(kind: Any, value: Any) -> Any:
    return kind.model_validate(value)


def to_plain(value: Any) -> Any:
    if not hasattr(value, "model_dump"):
        raise TypeError(f"a {type(value).__name__} cannot be written as JSON")
    return value.model_dump(mode="json", by_alias=True)

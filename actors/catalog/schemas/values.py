"""Values that a schema holds, such as its `default`, with the new names of their properties."""

from collections.abc import Iterable, Mapping
from typing import Any, Final

from .arguments import IN_PLACE, schemas_below
from .keywords import Schema
from .names import named_in
from .references import applied_with

_MAX_WORK: Final = 50_000  # For one schema, in parts and names looked at.


class _TooMuchWork(Exception):
    pass


def rename_in_values(parts: Iterable[Schema], new_names: Mapping[str, str]) -> None:
    """The parts must still have their original names. A key in free-form data stays as it is."""
    work = 0

    def renamed(value: Any, schemas: list[Any]) -> Any:
        nonlocal work
        if not (isinstance(value, dict | list) and value and schemas):
            return value
        applied, names = [], set()
        for part in applied_with([each for each in schemas if isinstance(each, dict)], *IN_PLACE):
            if work > _MAX_WORK:
                raise _TooMuchWork
            applied.append(part)
            names.update(named := named_in(part))
            work += len(named) + len(value) * (1 + len(part.get("patternProperties", ())))

        def below(step: str | int, held: Any) -> Any:
            return renamed(held, [s for part in applied for s in schemas_below(part, step)])

        if isinstance(value, list):
            return [below(index, item) for index, item in enumerate(value)]
        return {new_names.get(k, k) if k in names else k: below(k, v) for k, v in value.items()}

    for part in parts:
        for keyword in filter(part.__contains__, ("const", "enum", "default", "examples")):
            try:
                if keyword in ("enum", "examples"):
                    part[keyword] = [renamed(each, [part]) for each in part[keyword]]
                else:
                    part[keyword] = renamed(part[keyword], [part])
            except _TooMuchWork:
                del part[keyword]

"""References: each `$ref` is tied to its target while a schema is changed, and spelled anew after.

The result has JSON pointers only, and so needs no `$id` or `$anchor`.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, Final
from urllib.parse import quote, unquote

import msgspec

from .keywords import CHECKS, MAX_SIZE, Schema, children

ANCHORS: Final = "$anchor", "$dynamicAnchor"
_DYNAMIC: Final = "$dynamicRef", "$recursiveRef"
_IDENTIFYING: Final = frozenset({"$id", "id", "$recursiveAnchor", *ANCHORS})
_SPELLINGS: Final = {
    "$id": re.compile(r"[^#]*#?"),
    **dict.fromkeys(ANCHORS, re.compile(r"[A-Za-z_][-A-Za-z0-9._]*")),
}
_MAX_POINTER: Final = 500
# Validators disagree on other spellings, such as a stray "%".
_POINTER = re.compile(r"#(?:/(?:[\w!$&'()*+,;=:@.-]|~[01]|%[2-7][0-9A-F])+)*", re.ASCII)
_INDEX = re.compile(r"0|[1-9][0-9]{0,8}")


class Reference:
    """Stands in a schema as the value of `$ref`."""

    def __init__(self, text: str, target: Schema) -> None:
        self.text = text
        self.target = target


class ResolvedSchema:
    """A schema to change in place. Each `$ref` in it is a `Reference`, until `finish`."""

    def __init__(self, root: Schema) -> None:
        self.root = root
        self.parts: list[Schema] = []  # Every schema in it, each before those that it holds.
        self.dropped: list[str] = []  # Keywords that were invalid, or that led nowhere.
        self._resources: dict[int, Schema] = {}  # By the id() of a part: what its "#" means.
        self._by_uri: dict[str, Schema] = {}
        self._by_anchor: dict[tuple[int, str], Schema] = {}
        self._copies: dict[int, Schema] = {}
        self._room_for_copies = MAX_SIZE
        self._add(root, root)
        targets = {id(part): self._target_of(part) for part in self.parts if "$ref" in part}
        for part in self.parts:
            if (target := targets.get(id(part))) is not None:
                part["$ref"] = Reference(part["$ref"], target)
            elif "$ref" in part:
                self._drop(part, "$ref")
        if targets:
            self._break_loops()

    def finish(self) -> Schema:
        """Return the schema as plain JSON. A target that is no longer in it goes into `$defs`."""
        holders = [part for part in self.parts if "$ref" in part]
        if not holders:
            return self.root
        found = list(_with_pointers(self.root, "#"))
        pointers = {id(part): pointer for part, pointer in found}
        wanted = {id(part["$ref"].target) for part in holders}
        names = (f"_{number}" for number in itertools.count(1))
        for part in self.parts:
            if id(part) in wanted and id(part) not in pointers:
                definitions = self.root.setdefault("$defs", {})
                name = next(each for each in names if each not in definitions)
                definitions[name] = part
                moved = list(_with_pointers(part, f"#/$defs/{name}"))
                pointers |= {id(each): pointer for each, pointer in moved}
                found += moved
        for part, _ in found:
            if isinstance(reference := part.get("$ref"), Reference):
                text, target = reference.text, reference.target
                if _POINTER.fullmatch(text) and _follow(self.root, text[1:]) is target:
                    part["$ref"] = text
                elif pointer := pointers[id(target)]:
                    part["$ref"] = pointer
                else:
                    del part["$ref"]
        return self.root

    def _add(self, schema: Schema, resource: Schema) -> None:
        pending = [(schema, resource)]
        while pending:
            part, resource = pending.pop()
            if not _IDENTIFYING.isdisjoint(part):
                resource = self._take_identifiers(part, resource)
            for keyword in _DYNAMIC:
                if keyword in part:
                    self._drop(part, keyword)
            self.parts.append(part)
            self._resources[id(part)] = resource
            pending += [(child, resource) for _, child in children(part)]

    def _take_identifiers(self, part: Schema, resource: Schema) -> Schema:
        given = {key: part.pop(key) for key in _IDENTIFYING if key in part}
        self.dropped += [
            key
            for key, spelling in _SPELLINGS.items()
            if key in given and not (isinstance(given[key], str) and spelling.fullmatch(given[key]))
        ]
        identifier = given.get("$id", given.get("id"))  # The second is that of draft-04.
        uri, _, fragment = (identifier if isinstance(identifier, str) else "").partition("#")
        if uri:
            resource = self._by_uri[uri] = part
        for anchor in fragment, *map(given.get, ANCHORS):
            if isinstance(anchor, str):
                self._by_anchor[id(resource), anchor] = part
        return resource

    def _target_of(self, part: Schema) -> Schema | None:
        if not isinstance(part["$ref"], str):
            return None
        uri, _, fragment = part["$ref"].partition("#")
        resource = self._by_uri.get(uri) if uri else self._resources[id(part)]
        if resource is None:
            return None
        if fragment and not fragment.startswith("/"):
            return self._by_anchor.get((id(resource), fragment))
        target = _follow(resource, fragment)
        if isinstance(target, bool):
            target = self._copies.setdefault(id(target), {} if target else {"not": {}})
            if id(target) not in self._resources:
                self._add(target, resource)
        if not isinstance(target, dict):
            return None
        if id(target) in self._resources:
            return target
        # As in OpenAPI's "#/components/schemas/Pet". Under a keyword, it would be no schema.
        return None if fragment.split("/")[1] in CHECKS else self._copy(target, resource)

    def _copy(self, target: Schema, resource: Schema) -> Schema | None:
        if id(target) not in self._copies and self._room_for_copies > 0:
            encoded = msgspec.json.encode(target)
            self._room_for_copies -= len(encoded)
            self._copies[id(target)] = copy = msgspec.json.decode(encoded)
            self._add(copy, resource)
        return self._copies.get(id(target))

    def _break_loops(self) -> None:
        """Drop a reference that leads only to itself, on which Ajv's stack overflows."""
        reached_from: dict[int, Schema] = {}
        for start in self.parts:
            part = start
            while "$ref" in part and id(part) not in reached_from:
                reached_from[id(part)] = start
                part = part["$ref"].target
            if reached_from.get(id(part)) is start:
                self._drop(part, "$ref")

    def _drop(self, part: Schema, keyword: str) -> None:
        del part[keyword]
        self.dropped.append(keyword)


def applied_with(schemas: Iterable[Schema], *keywords: str) -> Iterator[Schema]:
    """Yield these, and what `$ref` and these keywords apply to the same value, each once."""
    pending, seen = list(schemas), set()
    for part in pending:
        if id(part) not in seen:
            seen.add(id(part))
            yield part
            if "$ref" in part:
                pending.append(part["$ref"].target)
            pending += [each for _, each in children(part, keywords)]


def _follow(target: Any, pointer: str) -> object:
    for step in pointer.split("/")[1:]:
        key = unquote(step).replace("~1", "/").replace("~0", "~")
        if isinstance(target, list) and _INDEX.fullmatch(key) and int(key) < len(target):
            target = target[int(key)]
        elif isinstance(target, dict):
            target = target.get(key)
        else:
            return None
    return target


def _with_pointers(schema: Schema, pointer: str) -> Iterator[tuple[Schema, str | None]]:
    """Yield each part with its pointer, or None if that is too long or has an empty step."""
    pending: list[tuple[Schema, str | None]] = [(schema, pointer)]
    for part, above in pending:
        yield part, above
        for steps, child in children(part):
            escaped = (quote(each.replace("~", "~0").replace("/", "~1"), "$") for each in steps)
            below = "/".join([above, *escaped]) if above and all(steps) else None
            pending.append((child, below if below and len(below) <= _MAX_POINTER else None))

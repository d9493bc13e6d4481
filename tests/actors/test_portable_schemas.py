"""Rewriting an inputSchema for model APIs, and the way back for the arguments."""

import asyncio
import copy
import json
import re
from random import Random

import pytest
import trio
from jsonschema import Draft202012Validator
from msgspec import Raw

from actors.catalog.schemas import TooManyValues, arguments, make_portable
from actors.catalog.schemas import portable as rewriting
from actors.catalog.schemas.keywords import children
from actors.catalog.schemas.patterns import is_portable
from actors.catalog.schemas.references import ResolvedSchema
from tests.support import schemas

TEXT = {"type": "string"}


def object_of(properties, **more):
    return {"type": "object", "properties": properties, **more}


def restored(schema, given):
    names = make_portable(schema).names
    return json.loads(bytes(trio.run(names.restore, Raw(json.dumps(given).encode()))))


def parts_of(schema):
    yield schema
    for _, child in children(schema):
        yield from parts_of(child)


def test_every_generated_schema_comes_out_as_the_apis_want_it():
    random = Random(0)
    for _ in range(300):
        original = schemas.object_schema(random)
        before = copy.deepcopy(original)
        portable = make_portable(original)
        schema = json.loads(json.dumps(portable.schema))
        assert original == before
        assert not schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "const", "not", "$ref"}
        assert schema["type"] == "object" and isinstance(schema["properties"], dict)
        assert Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(schema), original
        assert not ResolvedSchema(copy.deepcopy(schema)).dropped
        for part in parts_of(schema):
            assert all(re.fullmatch(r"[\w.-]{1,64}", n, re.A) for n in part.get("properties", ()))
            assert "array" not in part.get("type", ()) or isinstance(part["items"], dict)
        if portable.names:  # The original names are left alone, wherever they are.
            value = Raw(json.dumps({"filter[id]": {"$top": [{"名前": 1}]}}).encode())
            assert trio.run(portable.names.restore, value) == value


def test_a_schema_that_the_apis_take_is_left_alone():
    sound = object_of(
        {
            "-i": {"anyOf": [TEXT | {"pattern": r"^https\:\/\/(?!x)"}, {"type": "null"}]},
            "a.b": {"type": "array", "items": {"$ref": "#/$defs/a"}},
        },
        additionalProperties=False,
        **{"$defs": {"a": {"const": 1}}, "$schema": "http://json-schema.org/draft-07/schema#"},
    )
    portable = make_portable(sound)
    assert (portable.schema, portable.problem, portable.names) == (sound, None, None)
    assert make_portable({"type": "object"}).schema == object_of({})


@pytest.mark.parametrize(
    ("refused", "taken"),
    [
        ({"type": "array"}, {"type": "array", "items": {}}),
        ({"type": ["array", "null"], "items": True}, {"type": ["array", "null"], "items": {}}),
        (
            {"type": "array", "items": [TEXT], "additionalItems": False},
            {"type": "array", "prefixItems": [TEXT], "items": {}, "maxItems": 1},
        ),
        ({"type": "unknown", "description": "Kept."}, {"description": "Kept."}),
        ({"type": "INT"}, {"type": "integer"}),
        ({"$id": "#/properties/a", "$anchor": 1}, {}),
        (TEXT | {"pattern": r"^\p{L}+$"}, TEXT),
        (TEXT | {"pattern": "(?<=a+)b"}, TEXT),
        (TEXT | {"pattern": r"\1(a)"}, TEXT),
        (TEXT | {"pattern": r"(?<year>\d+)", "description": None}, TEXT),
        ({"$ref": "https://example.invalid/a.json"}, {}),
        ({"maximum": 2, "exclusiveMaximum": True}, {"maximum": 2, "exclusiveMaximum": 2}),
        (object_of({}, required=["b"]), object_of({"b": {}}, required=["b"])),
        (object_of({"b": TEXT | {"required": True}}), object_of({"b": TEXT}, required=["b"])),
    ],
)
def test_what_an_api_refuses_is_rewritten(refused, taken):
    portable = make_portable(object_of({"a": refused}))
    assert portable.schema == object_of({"a": taken}) and portable.problem


def test_an_enum_gets_its_type_and_no_warning():
    portable = make_portable(object_of({"a": {"enum": ["x"]}}))
    assert portable.schema == object_of({"a": TEXT | {"enum": ["x"]}}) and not portable.problem


def test_a_union_at_the_root_becomes_one_object():
    def branch(kind, **more):
        return object_of({"kind": {"const": kind}, **more}, required=["kind", *more])

    schema = {
        "type": "object",
        "oneOf": [{"$ref": "#/$defs/file"}, branch("url", url=TEXT, size=TEXT)],
        "allOf": [object_of({"id": TEXT}, required=["id"])],
        "$defs": {"file": branch("file", path=TEXT, size={"type": "integer"})},
    }
    flat = make_portable(schema).schema
    assert flat["properties"] == {
        "id": TEXT,
        "kind": {"type": "string", "enum": ["url", "file"]},
        "url": TEXT,
        "path": TEXT,
        "size": {"anyOf": [TEXT, {"type": "integer"}]},
    }
    assert flat["required"] == ["id", "kind", "size"]
    assert flat["description"].endswith(': kind = "file", path; kind = "url", url.')


def test_references_still_lead_to_what_was_renamed_or_flattened():
    first = object_of({"a[b]": TEXT}, title="First")
    second = object_of({"c": {"$ref": "#/anyOf/0/properties/a[b]"}, "d": {"$ref": "#/anyOf/0"}})
    third = object_of({"e": {"$ref": "#/components/pet"}})
    schema = {"type": "object", "anyOf": [first, second, third], "components": {"pet": first}}
    is_valid = Draft202012Validator(make_portable(schema).schema).is_valid
    assert is_valid({"c": "", "d": {"a_b": ""}, "e": {"a_b": ""}})
    assert not any(map(is_valid, [{"c": 1}, {"d": {"a_b": 1}}, {"e": {"a_b": 1}}]))


def test_each_name_gets_one_of_its_own_and_lost_letters_are_described():
    names = ["a[b]", "a_b", "x y", "x/y", "$top", "名前", "", "n" * 65, "n" * 66]
    schema = object_of({name: {"const": name} for name in names}, required=names)
    portable = make_portable(schema).schema
    given = {new: each["const"] for new, each in portable["properties"].items()}
    assert list(given) == portable["required"] and given["top"] == "$top"
    assert restored(schema, given) == {name: name for name in names}
    assert {"const": "名前", "description": "名前"} in portable["properties"].values()


def test_names_are_restored_at_any_depth_and_only_where_the_schema_has_them():
    node = {"$ref": "#/$defs/node"}
    places = {
        "list": {"type": "array", "items": {"anyOf": [node, {"type": "null"}]}},
        "tuple": {"prefixItems": [{}, node]},
        "map": {"additionalProperties": node},
        "free": {"type": "object"},
    }
    schema = object_of(places, **{"$defs": {"node": object_of({"$id x": TEXT, "@next": node})}})
    new, old = {"next": {"next": {"id_x": "a"}}}, {"@next": {"@next": {"$id x": "a"}}}
    given = {"list": [None, new], "tuple": [new, new], "map": {"next": new}, "free": new}
    expected = {"list": [None, old], "tuple": [new, old], "map": {"next": old}, "free": new}
    assert restored(schema, given) == expected


def test_values_keep_their_bytes_and_keys_may_be_escaped():
    names = make_portable(object_of({"$a": {}})).names
    number = b"1.10000000000000000000001e400"
    assert (
        bytes(trio.run(names.restore, Raw(rb'{ "\u0061" : %b }' % number))) == b'{"$a":%b}' % number
    )


@pytest.mark.parametrize(
    "much", [[{}] * 50_001, [0] * 500_002, json.loads('[{"rows":' * 60 + "[]" + "}]" * 60)]
)
def test_too_many_values_are_refused_unless_they_have_the_original_names(much):
    schema = object_of({"$a": {}, "rows": {"items": {"$ref": "#"}}})
    with pytest.raises(TooManyValues):
        restored(schema, {"a": 1, "rows": much})
    assert restored(schema, {"$a": 1, "rows": much}) == {"$a": 1, "rows": much}


def test_references_that_loop_or_fan_out_do_not_make_a_schema_grow():
    definitions = {
        f"d{n}": object_of({f"p {n}": TEXT}, anyOf=[{"$ref": f"#/$defs/d{(n + 1) % 500}"}] * 2)
        for n in range(500)
    }
    schema = {"type": "object", "$ref": "#/$defs/d0", "$defs": definitions}
    assert len(json.dumps(make_portable(schema).schema)) < 2 * len(json.dumps(schema))
    assert restored(schema, {"p_499": ""}) == {"p 499": ""}


@pytest.mark.parametrize("much", [{"title": "x" * (512 << 10)}, {"anyOf": [{}] * 5000}])
def test_a_schema_past_the_limits_is_not_rewritten(much):
    huge = object_of({"$a": much})
    assert make_portable(huge).schema == huge


def test_the_shortcut_for_plain_schemas_misses_no_problem(monkeypatch):
    random = Random(1)
    parts = (
        schemas.schema(random, 1) | {"type": random.choice(["array", "object"])}
        for _ in range(3000)
    )
    plain = list(filter(rewriting._is_plain, parts))
    monkeypatch.setattr(rewriting, "_is_plain", lambda part: False)
    assert len(plain) > 100 and not any(make_portable(each).problem for each in plain)


async def test_restoring_many_values_lets_other_tasks_run(nursery):
    async def count_turns():
        while True:
            turns.append(await trio.lowlevel.checkpoint())

    row, turns = {"properties": {"$a": {}}}, []
    schema = {"type": "object", "properties": {"rows": {"type": "array", "items": row}}}
    nursery.start_soon(count_turns)
    await make_portable(schema).names.restore(Raw(json.dumps({"rows": [{"a": 1}] * 5000}).encode()))
    assert len(turns) > 40


WIDE = object_of({"rows": {"items": {"anyOf": [object_of({f"a {n}": {}}) for n in range(1500)]}}})


def test_a_wide_union_is_gone_through_once_for_all_the_items():
    assert restored(WIDE, {"rows": [{"a_7": 1}] * 1000}) == {"rows": [{"a 7": 1}] * 1000}


async def test_many_callers_and_a_wide_union_take_one_small_step_a_turn(nursery, monkeypatch):
    def counted(*given):
        for part in applied_with(*given):
            per_turn[-1] += 1
            yield part

    async def count_turns():
        while True:
            await trio.lowlevel.checkpoint()
            per_turn.append(0)

    names, applied_with, per_turn = make_portable(WIDE).names, arguments.applied_with, [0]
    monkeypatch.setattr(arguments, "applied_with", counted)
    nursery.start_soon(count_turns)
    async with trio.open_nursery() as callers:
        for _ in range(16):
            callers.start_soon(names.restore, Raw(b'{"rows":[{}]}'))
    # Each takes its first step at once.
    assert sum(per_turn) > 16 * 1500 and max(per_turn[3:]) <= 200


def test_an_asyncio_program_can_restore_many_values():
    given = Raw(json.dumps({"rows": [{"a_7": 1}] * 1000}).encode())
    assert b"a_7" not in bytes(asyncio.run(make_portable(WIDE).names.restore(given)))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_python_compiles_every_pattern_that_is_kept():
    random = Random(2)
    for pattern in filter(is_portable, (schemas.pattern(random) for _ in range(20_000))):
        re.compile(pattern)
    assert is_portable(r"(?<=[ab]{2}|cd)(e)\1")


def test_values_in_a_schema_get_the_new_names_too():
    def holding(value):
        return {"const": value, "default": value, "enum": [value, 1], "examples": [value]}

    old = {"a b": [{"a b": None}], "free": {"a b": 1}}
    new = {"a_b": [{"a_b": None}], "free": {"a b": 1}}
    node = object_of({"a b": {"items": {"$ref": "#/$defs/node"}}})
    schema = object_of({"o": {"$ref": "#/$defs/node"} | holding(old)}, **{"$defs": {"node": node}})
    assert make_portable(schema).schema["properties"]["o"].items() >= holding(new).items()
    assert restored(schema, {"o": new}) == {"o": old}


def test_values_that_would_take_long_to_rename_are_left_out():
    many = object_of({f"a {n}": {} for n in range(1000)}, enum=[{"a 1": n} for n in range(100)])
    assert "enum" not in make_portable(object_of({"o": many})).schema["properties"]["o"]

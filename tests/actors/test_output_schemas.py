"""Repairs for the TypeScript SDK, which tests/interop has that SDK judge, and pins across them."""

import json

import pytest
from jsonschema import Draft202012Validator

from actors.catalog import Kind, disk_cache
from actors.catalog.schemas.patterns import is_ecmascript
from transports import storage

from .rig import FakeServer, open_rig, tool
from .test_definitions import served

PYTHON_ONLY = {"type": "string", "pattern": "^(?P<id>[a-z]+)$"}
TEXT = {"type": "string"}


def holding(schema, **more):
    return {"type": "object", "properties": {"a": schema}, **more}


def repaired(schema):
    return served([tool("t", outputSchema=schema)])[0].get("outputSchema")


@pytest.mark.parametrize(
    "pattern",
    [r"^[\w.-]+@\S+$", r"(?<y>\d{4})-\k<y>\1", r"[\p{L}\-]{1,3}?", r"(?<!a)\u{1F600}|[^]", ""],
)
def test_a_pattern_of_ecmascript_is_kept(pattern):
    assert is_ecmascript(pattern)


@pytest.mark.parametrize(
    "pattern",
    [
        *("(?P<a>b)", "(?i)a", r"\Aa\Z", r"a\-b", r"\:", r"[\w-.]", "[z-a]", "a{,2}", "a{2,1}"),
        *("a++", "(?=a)*", "{", "]", "(", ")", r"\1"),
        *(r"(?<a>.)(?<a>.)", r"\p{Alnum}", "(" * 51 + ")" * 51, "a" * 10_001),
    ],
)
def test_any_other_pattern_is_not(pattern):
    assert not is_ecmascript(pattern)


@pytest.mark.parametrize(
    ("flawed", "sound"),
    [
        (PYTHON_ONLY, TEXT),
        ({"patternProperties": {r"\A": TEXT}, "additionalProperties": False}, {}),
        ({"minimum": 1, "exclusiveMinimum": True}, {"minimum": 1, "exclusiveMinimum": 1}),
        ({"maxLength": "9", "enum": [], "format": 1, "anyOf": {}, "items": "string"}, {}),
        ({"nullable": True, "formatMinimum": "1", "$async": True}, {}),
        ({"x-more": {"$anchor": "not valid"}}, {}),
        ({"$ref": "#/properties/a"}, {}),
        ({"oneOf": [PYTHON_ONLY, TEXT], "not": PYTHON_ONLY}, {"anyOf": [TEXT, TEXT]}),
    ],
)
def test_only_what_ajv_cannot_compile_is_taken_out(flawed, sound, caplog):
    assert repaired(holding(flawed)) == holding(sound)
    assert "t: repaired these keywords of its outputSchema" in caplog.text


def test_a_sound_schema_is_unchanged(caplog):
    definitions = {"a b": {"oneOf": [TEXT | {"nullable": True}, {"$ref": "#"}]}}
    sound = holding({"$ref": "#/$defs/a%20b", "example": {"id": 1}}, **{"$defs": definitions})
    assert repaired(sound) == sound and not caplog.records


def test_identifiers_give_way_to_pointers_so_that_no_two_tools_share_one():
    inner = {"$id": "urn:inner", "$defs": {"t": TEXT | {"$anchor": "t"}}, "items": {"$ref": "#t"}}
    schema = holding({"$ref": "urn:inner"}, **{"$id": "urn:outer", "$defs": {"i": inner}})
    expected = {"$defs": {"t": TEXT}, "items": {"$ref": "#/$defs/i/$defs/t"}}
    assert repaired(schema) == holding({"$ref": "#/$defs/i"}, **{"$defs": {"i": expected}})


@pytest.mark.parametrize(
    "schema",
    [holding(TEXT, **{"$schema": "http://json-schema.org/draft-04/schema#"}), {"items": [TEXT]}],
)
def test_an_older_dialect_is_declared_as_draft_07(schema):
    assert repaired(schema) == schema | {"$schema": "http://json-schema.org/draft-07/schema#"}


def test_a_schema_past_the_limits_is_dropped(caplog):
    many = {f"d{n}": {"items": {"$ref": f"#/$defs/d{n}"}} for n in range(201)}
    assert repaired({"$defs": many}) is None and "over 200 schemas" in caplog.text
    assert repaired({"title": "x" * (512 << 10)}) is None and "over 512 KiB" in caplog.text


def test_a_schema_whose_references_lead_too_deep_is_dropped(caplog):
    def ring(size):
        links = {f"d{n}": {"items": {"$ref": f"#/$defs/d{(n + 1) % size}"}} for n in range(size)}
        return {"$ref": "#/$defs/d0", "$defs": links}

    assert repaired(ring(70))
    assert repaired(ring(80)) is None and "over 150 levels" in caplog.text


def test_a_schema_that_is_too_wide_on_one_way_down_is_dropped(caplog):
    def union(*more):
        return {"anyOf": [*({"const": n} for n in range(300)), *more]}

    assert repaired({"properties": {"a": union(), "b": union()}, "enum": list(range(1000))})
    for wide in (
        union(union()),
        union({"$ref": "#/$defs/a"}) | {"$defs": {"a": union()}},
        {"oneOf": [True] * 501},
        {"not": {"properties": {f"p{n}": {} for n in range(501)}}},
    ):
        assert repaired(wide) is None
    assert "over 500 branches" in caplog.text


@pytest.mark.parametrize(
    "schema",
    [
        {"not": PYTHON_ONLY},
        {"oneOf": [PYTHON_ONLY, TEXT | {"maxLength": 1}]},
        {"if": PYTHON_ONLY, "then": False},
        {"contains": PYTHON_ONLY, "maxContains": 1},
        {"patternProperties": {r"\A1": {}}, "unevaluatedProperties": False},
    ],
)
def test_a_repaired_schema_accepts_every_result_that_the_original_did(schema):
    before, after = Draft202012Validator(schema), Draft202012Validator(repaired(schema))
    accepted = list(filter(before.is_valid, ["1", "ab", ["a", "1"], {"1": 1}]))
    assert accepted and all(map(after.is_valid, accepted))


@pytest.mark.parametrize(
    ("time", "is_kept"),
    [
        ("2025-01-12T15:00:58Z", True),
        ("2025-01-12T15:00:58", False),
        ("2025-02-30T00:00:00Z", False),
    ],
)
def test_a_resource_keeps_only_a_whole_time_with_an_offset(time, is_kept):
    resource = {"uri": "x:a", "name": "a", "annotations": {"lastModified": time}}
    assert bool(served([resource], Kind.RESOURCES)[0]["annotations"]) == is_kept


def pin_as_the_release_did(path, definition):
    body = {key: value for key, value in definition.items() if key != "name"}
    pin = {"digest": storage.digest(definition["name"], body), "text": json.dumps(body)}
    path.write_text(json.dumps({"version": 1, "tools": {definition["name"]: pin}}))


async def test_a_pin_is_of_the_tool_before_these_repairs(autojump_clock, tmp_path):
    pinned = tool("t", outputSchema=holding(PYTHON_ONLY))
    async with open_rig(FakeServer(tools=[], pin=True), folder=tmp_path) as rig:
        await rig.listed()
        pin_as_the_release_did(rig.pins_file("s"), pinned)
    async with open_rig(server := FakeServer(tools=[pinned], pin=True), folder=tmp_path) as rig:
        client = rig.client()
        (listed,) = (await client.ask("tools/list"))["result"]["tools"]
        assert listed["outputSchema"] == holding(TEXT)
        server.change_tools([tool("t", outputSchema=holding(TEXT | {"pattern": "(?P<other>)"}))])
        await rig.catalog.wait_until(lambda snapshot: snapshot.records["s"].withheld)


@pytest.mark.parametrize("version", [1, 2])
async def test_a_stored_list_is_repaired_and_its_pins_hold(autojump_clock, tmp_path, version):
    flawed = tool("t", inputSchema=holding({"type": "array"}), outputSchema=holding(PYTHON_ONLY))
    async with open_rig(FakeServer(tools=[flawed], pin=True), folder=tmp_path) as rig:
        await rig.listed()
        spec, (fresh,) = rig.pool["s"].spec, rig.server_list(rig.servers["s"]).entries
    if version == 1:
        file = json.loads(spec.cache[0].read_text())
        stored = json.loads(file["offer"])
        stored["items"]["tools"] = [["t", json.loads(fresh.pinned_body), None, {}, None]]
        offer = json.dumps(stored)
        file |= {"version": 1, "offer": offer, "checksum": storage.digest(offer)}
        spec.cache[0].write_text(json.dumps(file))
    (entry,) = disk_cache.load(spec, pinned=await spec.pins.get()).entries[Kind.TOOLS]
    assert json.loads(entry.legacy_body)["outputSchema"] == holding(TEXT)
    assert entry.unportable == "an array without items"

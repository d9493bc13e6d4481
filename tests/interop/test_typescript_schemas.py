"""The repairs of definitions, judged by the TypeScript SDK itself."""

import json
import os
import subprocess
from pathlib import Path
from random import Random

import pytest

from actors.catalog import Kind
from actors.catalog.schemas.patterns import is_ecmascript
from tests.actors.rig import tool
from tests.actors.test_definitions import served
from tests.interop import stock
from tests.support import schemas
from transports.protocol import Era

pytestmark = pytest.mark.interop

SDKS = "@modelcontextprotocol/sdk@1.32.3", "@modelcontextprotocol/client@2.6.0"


def errors(what, cases):
    """For each case, what the SDK threw, or None."""
    modules = stock.npm("typescript-sdks", *SDKS).parent
    output = subprocess.check_output(
        ["node", Path(__file__).with_name("judge_listings.cjs"), what],
        input=json.dumps(cases).encode(),
        env=os.environ | {"NODE_PATH": str(modules)},
    )
    return json.loads(output)


def refused(what, cases):
    return [(error, case) for error, case in zip(errors(what, cases), cases, strict=True) if error]


def generated_tools(random, count):
    made = schemas.object_schema
    return [
        tool(f"t{n}", inputSchema=made(random), outputSchema=made(random)) for n in range(count)
    ]


def test_generated_listings_are_refused_directly_and_never_once_repaired():
    random = Random(1)
    given = [generated_tools(random, 10) for _ in range(200)]
    assert len(refused("listings", [{"tools": tools} for tools in given])) > 150
    repaired = [served(tools, era=Era.LEGACY) for tools in given]
    assert refused("listings", [{"tools": tools} for tools in repaired]) == []
    kept = [each["outputSchema"] for tools in repaired for each in tools if "outputSchema" in each]
    assert len(kept) > 500 and refused("schemas", kept) == []


def test_a_long_chain_of_references_does_not_overflow_the_stack():
    def chain(length, levels=1):
        link = lambda n: {"type": "object", "properties": {"next": {"$ref": f"#/$defs/d{n}"}}}  # noqa: E731
        definitions = {f"d{n}": link(n + 1) for n in range(length)} | {f"d{length}": {}}
        for _ in range(levels - 1):
            definitions = {name: {"properties": {"a": d}} for name, d in definitions.items()}
        return [tool("t", outputSchema=link(0) | {"$defs": definitions})]

    assert refused("listings", [{"tools": chain(2000)}])
    assert not refused("listings", [{"tools": served(chain(n))} for n in (50, 99, 199, 2000)])
    assert refused("listings", [{"tools": chain(40, 30)}])
    assert not refused("listings", [{"tools": served(chain(n, 30))} for n in (4, 40)])


def test_a_wide_schema_does_not_overflow_the_stack():
    def wide(width):
        branches = [{"const": n} for n in range(width)]
        named = {f"p{n}": {"type": "string", "minLength": 1} for n in range(width)}
        chain = {f"d{n}": {"items": {"$ref": f"#/$defs/d{n + 1}"}} for n in range(73)}
        shapes = [
            {"anyOf": branches},
            {"oneOf": branches},
            {"not": {"allOf": branches}},
            {"not": {"properties": named}},
            {"dependencies": {"a": list(named)}},
            {"$ref": "#/$defs/d0", "$defs": chain | {"d73": {"oneOf": branches}}},
        ]
        return [tool(f"t{n}", outputSchema={"type": "object"} | s) for n, s in enumerate(shapes)]

    assert refused("listings", [{"tools": wide(3000)[:1]}])
    kept = served(wide(495))
    assert all("outputSchema" in each for each in kept)
    assert not refused("listings", [{"tools": kept}, {"tools": served(wide(3000))}])


def test_no_pattern_is_kept_that_node_refuses_and_few_are_dropped_that_it_takes():
    random = Random(2)
    patterns = [schemas.pattern(random) for _ in range(100_000)]
    valid = {
        p for p, error in zip(patterns, errors("patterns", patterns), strict=True) if not error
    }
    kept = set(filter(is_ecmascript, patterns))
    assert kept - valid == set()
    assert len(kept) > 0.9 * len(valid)


def test_a_time_is_kept_exactly_if_the_sdk_takes_it():
    times = ["2025-01-12T15:00:58Z", "2025-01-12T15:00:58.5+02:00", "2025-01-12T15:00:58", "today"]
    times += ["2025-01-12", "2025-02-30T00:00:00Z", "2025-01-12 15:00:58Z", "2025-01-12T15:00Z"]
    given = [[{"uri": "x:a", "name": "a", "annotations": {"lastModified": t}}] for t in times]
    taken = [not error for error in errors("listings", [{"resources": each} for each in given])]
    assert [served(each, Kind.RESOURCES) == each for each in given] == taken
    assert not refused("listings", [{"resources": served(each, Kind.RESOURCES)} for each in given])

"""Naming and vetting: whatever a server lists, clients get something that they accept."""

import json
import re

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp_types.methods import parse_server_result

from actors.catalog import CatalogSettings, Kind, Listing, ServerList, ServerRecord, catalog_servers
from actors.catalog.entries import EntryMaker
from actors.catalog.section import Section
from tests.support.specs import spec_of
from transports.jsonrpc import raw
from transports.protocol import LATEST_LEGACY_VERSION, MODERN_VERSION, Era

from .rig import tool

VERSIONS = {Era.LEGACY: LATEST_LEGACY_VERSION, Era.MODERN: MODERN_VERSION}


def listing(lists, kind=Kind.TOOLS, max_length=50, **spec):
    settings = CatalogSettings(max_length, 2048, {})
    sources = catalog_servers([spec_of(name, **spec) for name in lists], settings)
    records = {}
    for name, server in sources.items():
        entries = trio.run(EntryMaker(server, kind).entries_of, map(raw, lists[name]))
        records[name] = ServerRecord(
            server=server, lists={kind: ServerList(Section(kind, entries))}
        )
    return Listing(kind, records)


def served(items, kind=Kind.TOOLS, era=Era.MODERN, **spec):
    return json.loads(bytes(listing({"s": items}, kind, **spec).encoded(era)))


def exposed(lists, **options):
    tools = {server: [tool(name) for name in names] for server, names in lists.items()}
    routes = listing(tools, **options).routes
    return {(entry.server, entry.original): name for name, entry in routes.items()}


# Few letters, so that names often differ only in what is replaced or cut off.
names = st.builds(str.__add__, st.sampled_from(["", "x" * 60]), st.text("a_. é", min_size=1))


@given(
    st.dictionaries(names, st.sets(names, max_size=6), max_size=4),
    st.integers(24, 128),
    st.sampled_from([None, "", "my.prefix-"]),
)
def test_every_tool_gets_a_safe_short_name_of_its_own(lists, max_length, prefix):
    given_names = exposed(lists, max_length=max_length, prefix=prefix)
    assert set(given_names) == {(server, name) for server in lists for name in lists[server]}
    for name in given_names.values():
        assert re.fullmatch(r"[A-Za-z0-9_-]+", name) and len(name) <= max_length


@given(names, st.lists(names, min_size=1, unique=True))
def test_a_name_depends_on_no_other_tool_of_its_server(server, tools):
    together = exposed({server: tools})
    for name in tools:
        assert exposed({server: [name]}).items() <= together.items()


def test_plain_names_are_kept_and_the_first_server_wins_a_clash():
    first, second = exposed({"a": ["b__c"], "a__b": ["c"]}).values()
    assert first == "mcp__a__b__c"
    assert re.fullmatch("mcp__a__b__c_[0-9a-f]{6}", second)


def objects(**members):
    return st.fixed_dictionaries({}, optional={key: each | junk for key, each in members.items()})


junk = st.sampled_from([None, True, 0, -1, 0.5, 2**70, "", "x", [], [1], ["x"], [{}], {}, {"a": 1}])
text, flag = st.just("text"), st.booleans()
schemas = objects(
    type=st.sampled_from(["object", "array", ["object", "null"]]),
    properties=objects(a=objects(type=st.just("string"), **{"x-mcp-header": text})),
    required=st.just(["a"]),
    **{"$schema": text, "$ref": st.just("#/properties/a"), "$id": text},
)
definitions = objects(
    title=text,
    description=text,
    icons=st.lists(objects(src=text, sizes=text, mimeType=text, theme=st.just("dark")), max_size=1),
    annotations=objects(
        title=text, readOnlyHint=flag, audience=st.just(["user"]), priority=flag, lastModified=text
    ),
    _meta=junk,
    inputSchema=schemas,
    outputSchema=schemas,
    execution=objects(taskSupport=st.just("optional")),
    arguments=st.lists(objects(name=text, title=text, description=text, required=flag), max_size=1),
    name=text,
    mimeType=text,
    size=junk,
)


@pytest.mark.parametrize("kind", Kind)
@settings(max_examples=120)
@given(odd=definitions, nameless=junk)
def test_the_official_types_accept_the_listing_whatever_was_in_it(kind, odd, nameless):
    items = [odd | {kind.key: "x:odd"}, nameless, tool("good") | {kind.key: "x:good"}]
    for era, version in VERSIONS.items():
        listed = served(items, kind, era)
        result = {
            kind.member: listed,
            "resultType": "complete",
            "ttlMs": 0,
            "cacheScope": "private",
        }
        parse_server_result(kind.method, version, result)
        assert any("good" in each[kind.key] for each in listed)


def test_a_sound_tool_passes_unchanged_and_unremarked(caplog):
    sound = tool("t", description="x" * 2048, outputSchema={"type": "object"}, novel=[2**70])
    assert served([sound]) == [sound | {"name": "mcp__s__t"}]
    assert not caplog.records


def test_a_long_description_is_cut():
    (cut,) = served([tool("t", description="é" * 2049)])
    assert cut["description"] == "é" * 2048 + "… [truncated]"


@pytest.mark.parametrize(
    ("flaw", "warning"),
    [
        ({"inputSchema": None}, "supplied its missing inputSchema"),
        ({"inputSchema": {}}, "set the type"),
        ({"description": 7}, "dropped its invalid description"),
        ({"outputSchema": {"$ref": "#/nowhere"}}, "dropped its invalid outputSchema"),
    ],
)
def test_a_flaw_is_repaired_with_a_warning(flaw, warning, caplog):
    assert served([tool("t", **flaw)]) == [tool("mcp__s__t")]
    assert warning in caplog.text


@pytest.mark.parametrize(
    "flaw", [{"inputSchema": {"type": "string"}}, {"deep": json.loads("[" * 150 + "]" * 150)}]
)
def test_a_tool_past_mending_is_withheld_alone(flaw, caplog):
    assert served([tool("bad", **flaw), tool("good")]) == [tool("mcp__s__good")]
    assert "bad: withheld" in caplog.text


def test_only_modern_clients_get_an_output_schema_that_is_no_object():
    tools = [tool("t", outputSchema={"type": "array"})]
    assert [era for era in Era if "outputSchema" in served(tools, era=era)[0]] == [Era.MODERN]


def test_filters_apply_and_the_order_is_not_the_servers():
    tools = [tool(name) for name in ("read_b", "write", "read_secret", "read_a")]
    kept = served(tools, include_tools=["read_*"], exclude_tools=["*secret"], prefix="")
    assert kept == [tool("read_a"), tool("read_b")]

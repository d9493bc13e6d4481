"""Search's recall on the tools of published servers, and its speed on 10,000 copies of them."""

import json
import statistics
import time
from pathlib import Path

import attrs

from actors.catalog import Entry
from actors.catalog.search import SearchIndex
from bench.rig import stop
from tests.interop import stock

PACKAGES = {
    "mcp-server-github": "@modelcontextprotocol/server-github@2025.4.8",
    "mcp-server-gitlab": "@modelcontextprotocol/server-gitlab@2025.4.25",
    "mcp-server-slack": "@modelcontextprotocol/server-slack@2025.4.25",
    "mcp-server-google-maps": "@modelcontextprotocol/server-google-maps@0.6.2",
    "mcp-server-filesystem": "@modelcontextprotocol/server-filesystem@2026.8.31",
    "mcp-server-memory": "@modelcontextprotocol/server-memory@2026.8.31",
    "playwright-mcp": "@playwright/mcp@0.0.86",
    "notion-mcp-server": "@notionhq/notion-mcp-server@2.5.2",
    "mcp-amap": "@amap/amap-maps-mcp-server@0.0.8",
}
# They start only with a key. None of their tools is called.
KEYS = (
    "SLACK_BOT_TOKEN",
    "SLACK_TEAM_ID",
    "GITLAB_PERSONAL_ACCESS_TOKEN",
    "GOOGLE_MAPS_API_KEY",
    "AMAP_MAPS_API_KEY",
)


def queries():
    for line in Path(__file__).with_name("queries.tsv").read_text().splitlines():
        if not line.startswith("#"):
            query, server, tools = line.split("\t")
            yield query, {f"mcp__{server}__{tool}" for tool in tools.split()}


async def measure(rig):
    commands, env = stock.npm("searched", *PACKAGES.values()), dict.fromkeys(KEYS, "-")
    servers = {
        "-".join(word for word in command.split("-") if word not in ("mcp", "server")): {
            "command": str(commands / command),
            "args": ["."] * command.endswith("filesystem"),
            "env": env,
        }
        for command in PACKAGES
    }
    endpoint = {"max_name_length": 128}
    tools = await (await rig.start(servers, endpoint=endpoint)).tools()
    assert {name for _, names in queries() for name in names} <= {tool["name"] for tool in tools}
    await stop(rig.process)
    caller, hits = await rig.start(servers, endpoint=endpoint | {"mode": "search"}), []
    for query, wanted in queries():
        found = json.loads(await caller.call("search_tools", query=query, limit=5))["tools"]
        hits.append(any(tool["name"] in wanted for tool in found))
    return {
        "tools": len(tools),
        "queries": len(hits),
        "recall at 5": statistics.mean(hits),
        **_speed(tools),
    }


def _speed(tools):
    entries = [
        Entry(*t["name"].split("__")[1:], t["name"], json.dumps(t).encode(), b"") for t in tools
    ]
    copies = [attrs.evolve(entries[n % len(entries)], exposed=str(n)) for n in range(10_000)]
    began, index, took = time.perf_counter(), SearchIndex(copies), []
    built = time.perf_counter() - began
    for query, _ in queries():
        began = time.perf_counter()
        index.search(query, 5)
        took.append((time.perf_counter() - began) * 1e3)
    return {
        "s to index 10,000": built,
        "ms, median": statistics.median(took),
        "ms, slowest": max(took),
    }

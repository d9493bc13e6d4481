"""Search's recall on the tools of published servers, and its speed on 10,000 copies of them.

SEARCH_MODELS may name other models or folders to measure, with spaces between them.
"""

import asyncio
import json
import os
import sqlite3
import statistics
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from unittest import mock

import msgspec

from actors.catalog import Entry
from actors.search.model_runner import key_of
from actors.search.worker.vector_cache import VectorCache, cache_file
from bench.rig import local, stop
from tests.interop import stock
from tests.support import search_model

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


def queries(name):
    """Yields each query, with the tools that would serve it."""
    for line in Path(__file__).with_name(f"{name}.tsv").read_text().splitlines():
        if not line.startswith("#"):
            query, *labels = line.split("\t")
            pairs = zip(labels[::2], labels[1::2], strict=True)
            yield query, {f"mcp__{s}__{tool}" for s, tools in pairs for tool in tools.split()}


def query_sets():
    sets = {"first": list(queries("queries"))}
    for half in "tuning", "unseen":
        labelled = list(queries(f"queries_{half}"))
        sets[half] = [each for each in labelled if each[0].isascii()]
        sets[f"{half} Chinese"] = [each for each in labelled if not each[0].isascii()]
    return sets


def published_servers():
    commands, env = stock.npm("searched", *PACKAGES.values()), dict.fromkeys(KEYS, "-")
    return {
        "-".join(word for word in command.split("-") if word not in ("mcp", "server")): {
            "command": str(commands / command),
            "args": ["."] * command.endswith("filesystem"),
            "env": env,
        }
        for command in PACKAGES
    }


async def recall(rig, *, model):
    rig.env |= search_model.ENVIRONMENT
    servers, sets = published_servers(), query_sets()
    tools = await _listed(rig, servers)
    labels = {name for each in sets.values() for _, wanted in each for name in wanted}
    assert labels <= tools.keys()
    caller, figures = await _ready(rig, servers, model), {"tools": len(tools)}
    for title, labelled in sets.items():
        hits = [bool(wanted & await _found(caller, query)) for query, wanted in labelled]
        figures[f"recall at 5, {title}"] = statistics.mean(hits)
    empty = [not await _found(caller, query) for query, _ in queries("queries_unanswerable")]
    return figures | {"of the unanswerable find nothing": statistics.mean(empty)}


async def speed(rig, *, model):
    rig.env |= search_model.ENVIRONMENT
    tools = await _listed(rig, published_servers())
    await _ready(rig, published_servers(), model)
    figures = {f"s until ready with {len(tools)}, none cached": rig.age()}
    await stop(rig.process)
    originals = list(tools.values()) * (10_000 // len(tools) + 1)
    copies = [t | {"name": f"{t['name'].split('__')[2]}_{n}"} for n, t in enumerate(originals)]
    (file := rig.folder / "copies.json").write_text(json.dumps(copies[:10_000]))
    servers = {"many": {"command": sys.executable, "args": [search_model.SERVER, str(file)]}}
    if model:
        _share_vectors(rig, zip(originals, (await _listed(rig, servers)).values(), strict=False))
    caller = await _ready(rig, servers, model)
    figures["s until ready with 10,000, all cached"] = rig.age()
    figures["s for the first search"] = await _timed(_found(caller, "first")) / 1e3
    texts = [query for each in query_sets().values() for query, _ in each]
    took = sorted([await _timed(_found(caller, query)) for query in texts])
    figures |= {"ms, median": statistics.median(took), "ms, slowest": took[-1]}
    figures |= {"ms, 95th percentile": took[len(took) * 95 // 100], "MB": rig.megabytes()}
    await stop(rig.process)
    # Another client's calls, while the model is loaded and those tools are embedded afresh.
    rig.env["XDG_CACHE_HOME"] += "-empty"
    caller = await rig.start(servers | {"p": local()}, endpoint=_searching(model))
    await _found(caller, "first")
    echo = partial(caller.call, "mcp__p__echo", text="a")
    took = sorted([await _timed(echo()) for _ in range(2000)])
    return figures | {"ms for a call while indexing, 99th percentile": took[-20]}


def _share_vectors(rig, pairs):
    """Gives each copy the stored vector of its original, which saves ten minutes."""
    with mock.patch.dict(os.environ, rig.env), closing(sqlite3.connect(cache_file())) as database:
        rows = database.execute("SELECT model, key, vector FROM vectors").fetchall()
        cache, vectors = VectorCache(rows[0][0]), {key: vector for _, key, vector in rows}
    for original, copy in pairs:
        cache.store(_key(copy), vectors[_key(original)])


def _key(tool):
    body = msgspec.json.encode({key: value for key, value in tool.items() if key != "name"})
    return key_of(Entry(*tool["name"].split("__")[1:], tool["name"], body, body))


def _searching(model):
    return {"max_name_length": 128, "mode": "search"} | ({"search_model": model} if model else {})


async def _listed(rig, servers):
    await rig.start(servers, endpoint={"max_name_length": 128})
    tools = await (await rig.caller(modern=True)).tools()
    await stop(rig.process)
    return {tool["name"]: tool for tool in tools}


async def _ready(rig, servers, model):
    caller = await rig.start(servers, endpoint=_searching(model))
    await caller.tools()  # It waits for the servers' lists.
    argv = sys.executable, "-m", "runtime", "status", "--json", rig.config
    while model:
        output = await asyncio.to_thread(subprocess.check_output, argv, env=rig.env)
        status = json.loads(output)["search"]
        assert not status["error"], status
        if status["state"] == "ready":
            break
        await asyncio.sleep(0.5)
    return caller


async def _found(caller, query):
    found = json.loads(await caller.call("search_tools", query=query, limit=5))["tools"]
    return {tool["name"] for tool in found}


async def _timed(work):
    began = time.perf_counter()
    await work
    return (time.perf_counter() - began) * 1e3


WORKLOADS = {
    f"Search {measure.__name__}, {model or 'BM25'}": partial(measure, model=model)
    for measure in (recall, speed)
    for model in [None, *os.environ.get("SEARCH_MODELS", search_model.NAME).split()]
}

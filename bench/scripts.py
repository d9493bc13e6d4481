"""The bytes that a model would read and write for a job: with all tools, with search, with scripts.

No model takes part. Each job is one piece of Python. As a script it is sent to `run_script`.
Otherwise it runs here, and each of its calls counts as one that a model makes and reads.
"""

import ast
import asyncio
import json
import random
import shutil
import sqlite3
import statistics
import subprocess
import time
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path

import attrs

from bench.rig import local, stop
from bench.search import published_servers
from tests.interop import stock

WAYS = {
    "all tools": {},
    "search": {"mode": "search"},
    "scripts": {"scripts": True},
    "search and scripts": {"mode": "search", "scripts": True},
}


@attrs.frozen
class Job:
    searches: dict[str, str]  # A query for each tool that it needs.
    code: str
    answer: object  # Worked out from the data, with no server.


def count_classes(folder):
    """Which three modules of the standard library's asyncio define the most classes?"""
    for module in Path(asyncio.__file__).parent.glob("*.py"):
        shutil.copy(module, folder)
    counts = {path.name: path.read_text().count("\nclass ") for path in folder.iterdir()}
    code = f"""found = await call_tool("mcp__filesystem__search_files", {{"path": "{folder}", "pattern": "*.py"}})
counts = []
for path in found["content"].splitlines():
    file = await call_tool("mcp__filesystem__read_text_file", {{"path": path}})
    counts.append((-file["content"].count("\\nclass "), path.split("/")[-1]))
[name for _, name in sorted(counts)[:3]]"""  # noqa: E501
    searches = {"search files": "filesystem__search_files"}
    searches["read a text file"] = "filesystem__read_text_file"
    return Job(searches, code, sorted(counts, key=lambda name: (-counts[name], name))[:3])


def busiest_file(folder):
    """To which file did the last 20 commits add the most lines, and how many?"""
    git = partial(subprocess.run, cwd=folder, check=True)
    git(["git", "init", "--quiet"])
    chance, added = random.Random(0), Counter()
    lines = Path(statistics.__file__).read_text().splitlines(keepends=True)
    for number in range(20):
        for name in chance.sample([f"{letter}.py" for letter in "abcdefgh"], 2):
            with (folder / name).open("a") as file:
                file.writelines(new := chance.sample(lines, chance.randint(5, 30)))
            added[name] += len(new)
        git(["git", "add", "."])
        author = "-c", "user.name=bench", "-c", "user.email=bench@example.com"
        git(["git", *author, "commit", "--quiet", "--no-gpg-sign", "-m", f"Change {number}"])
    code = f"""import re
repo = {{"repo_path": "{folder}"}}
log = await call_tool("mcp__git__git_log", {{**repo, "max_count": 20}})
commits = re.findall(r"Commit: (\\w+)", log)
diffs = await asyncio.gather(*[call_tool("mcp__git__git_show", {{**repo, "revision": c}}) for c in commits])
added = {{}}
for line in "\\n".join(diffs).splitlines():
    if line.startswith("+++ b/"):
        name = line[6:]
    elif line.startswith("+"):
        added[name] = added.get(name, 0) + 1
list(max(added.items(), key=lambda item: item[1]))"""  # noqa: E501
    searches = {"commit log": "git__git_log", "show a commit": "git__git_show"}
    return Job(searches, code, list(added.most_common(1)[0]))


def note_debtors(folder):
    """Put each customer with unpaid invoices into the knowledge graph. How many are there then?"""
    chance = random.Random(0)
    rows = [
        (f"Customer {chance.randrange(100)}", chance.randint(10, 900), chance.random() < 0.9)
        for _ in range(500)
    ]
    with closing(sqlite3.connect(folder / "shop.db")) as database, database:
        database.execute("create table invoices (customer, amount, paid)")
        database.executemany("insert into invoices values (?, ?, ?)", rows)
    code = """query = "select customer, sum(amount) as owed from invoices where not paid group by 1"
rows = eval(await call_tool("mcp__sqlite__read_query", {"query": query}))
entities = [{"name": r["customer"], "entityType": "debtor", "observations": [f"Owes {r['owed']}"]} for r in rows]
await call_tool("mcp__memory__create_entities", {"entities": entities})
len((await call_tool("mcp__memory__search_nodes", {"query": "debtor"}))["entities"])"""  # noqa: E501
    searches = {"select query": "sqlite__read_query", "search nodes": "memory__search_nodes"}
    searches["create entities"] = "memory__create_entities"
    return Job(searches, code, len({customer for customer, _, paid in rows if not paid}))


def desk_servers(folder):
    """The servers that the jobs use, and seven more that are only listed."""
    git = stock.venv("python-servers", "mcp-server-git==2026.10.19") / "mcp-server-git"
    sqlite = stock.venv("sqlite-server", "mcp-server-sqlite==2025.4.25", "mcp<2")
    servers = published_servers()
    servers["memory"]["env"] = {"MEMORY_FILE_PATH": str(folder / "graph")}
    database = ["--db-path", str(folder / "shop.db")]
    servers["sqlite"] = {"command": str(sqlite / "mcp-server-sqlite"), "args": database}
    return servers | {"git": {"command": str(git)}}


def size(value):
    return len(json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode())


class Transcript:
    """Counts the text of each result as read, and each call's name and arguments as written."""

    def __init__(self, caller, tools):
        self._caller = caller
        self._listed = {tool["name"] for tool in tools}
        shown = "name", "description", "inputSchema"
        self.listing = size([{key: tool.get(key) for key in shown} for tool in tools])
        self.results = self.written = self.calls = 0

    async def call_tool(self, name, arguments):
        params = {"name": name, "arguments": arguments}
        if name not in self._listed:
            params = {"name": "call_tool", "arguments": params}
        result = await self._caller.request("tools/call", params)
        assert not result.get("isError"), result
        text = "\n".join(block["text"] for block in result["content"])
        self.calls += 1
        self.written += size(params)
        self.results += len(text.encode())
        return result.get("structuredContent", text)

    async def do(self, job):
        if "search_tools" in self._listed:
            for query, tool in job.searches.items():
                assert f'"mcp__{tool}"' in await self.call_tool("search_tools", {"query": query})
        if "run_script" in self._listed:
            return json.loads(await self.call_tool("run_script", {"code": job.code}))
        steps, _, last = job.code.rpartition("\n")
        flags, names = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, {"call_tool": self.call_tool}
        code = compile(f"import asyncio\n{steps}\nanswer = {last}", "job", "exec", flags)
        await eval(code, names)
        return names["answer"]


async def measure(rig, *, prepare):
    (folder := rig.folder / "job").mkdir()
    job, figures = prepare(folder), {}
    for way, endpoint in WAYS.items():
        (folder / "graph").unlink(missing_ok=True)
        caller = await rig.start(servers := desk_servers(folder), endpoint=endpoint)
        # A listing waits only so long for servers that are starting.
        while not all(f"{name}: connected" in rig.log.read_text() for name in servers):
            await asyncio.sleep(0.1)
        transcript = Transcript(caller, tools := await caller.tools())
        assert (answer := await transcript.do(job)) == job.answer, (way, answer, job.answer)
        figures.setdefault("tools", len(tools))
        figures |= {
            f"read, {way}": transcript.listing + transcript.results,
            f"of that listing, {way}": transcript.listing,
            f"written, {way}": transcript.written,
            f"calls, {way}": transcript.calls,
        }
        await stop(rig.process)
        rig.log.unlink()
    return figures


async def overhead(rig):
    sections = {"endpoint": {"scripts": True}, "limits": {"script_timeout": 12}}
    caller = await rig.start({"p": local()}, **sections)

    async def milliseconds(calls):
        code, took = f"for _ in range({calls}): await call_tool('mcp__p__pid')", []
        for _ in range(9):
            began = time.perf_counter()
            assert await caller.call("run_script", code=code) == "[No output.]"
            took.append((time.perf_counter() - began) * 1e3)
        return statistics.median(took)

    async def plain_call():
        took = []
        for _ in range(200):
            began = time.perf_counter()
            await caller.call("mcp__p__pid")
            took.append((time.perf_counter() - began) * 1e3)
        return statistics.median(took)

    figures = {"ms with no call": await milliseconds(0), "ms with 100": await milliseconds(100)}
    figures["ms for a plain call"] = await plain_call()
    other = await rig.caller()
    spinning = [
        asyncio.create_task(other.call("run_script", code="while True: pass")) for _ in range(8)
    ]
    await asyncio.sleep(3)
    figures["ms for a plain call beside 8 that spin"] = await plain_call()
    figures["ms with no call beside them"] = await milliseconds(0)
    assert all("TimeoutError" in text for text in await asyncio.gather(*spinning))
    return figures


WORKLOADS = {
    "Scripts, files": partial(measure, prepare=count_classes),
    "Scripts, git": partial(measure, prepare=busiest_file),
    "Scripts, SQLite to memory": partial(measure, prepare=note_debtors),
    "Scripts, overhead": overhead,
}

"""Runs the real `runtime` command in a scratch folder, and talks to it with no SDK in between."""

import contextlib
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import trio

from runtime.control import channel
from runtime.control.instances import ask
from transports.lines import LineSplitter

from .system import OWN_GROUP, WINDOWS, kill_group, python_pid

PUPPET = str(Path(__file__).with_name("puppet.py"))
RUNTIME = [sys.executable, "-m", "runtime"]
MODERN = "2026-07-28"
META = "io.modelcontextprotocol/"
PATIENCE = 30  # Only ever reached when a test is about to fail.
EXIT_TIMEOUT = 5


async def until(condition):
    with trio.fail_after(PATIENCE):
        while not (value := condition()):
            await trio.sleep(0.01)
    return value


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def said(response):
    if "error" in response:
        return response["error"]["message"]
    return "".join(part.get("text", "") for part in response["result"]["content"])


class Gateway:
    def __init__(self, folder):
        self.folder = folder
        self.config = folder / "mcp.json"
        homes = ("CONFIG", "CACHE", "STATE", "DATA")
        self.env = os.environ | {f"XDG_{kind}_HOME": str(folder / kind.lower()) for kind in homes}
        self.env["NO_PROXY"] = "127.0.0.1,localhost"
        self.env["PYTHON_KEYRING_BACKEND"] = "keyring.backends.fail.Keyring"  # Not the user's.
        self.env["BROWSER"] = "true"
        self.processes = []
        self.clients = []

    def puppet(self, *flags, name="p", **extra):
        journal = str(self.folder / f"{name}.jsonl")
        args = [PUPPET, "--journal", journal, *map(str, flags)]
        return {"command": sys.executable, "args": args, **extra}

    def events(self, event, name="p"):
        path = self.folder / f"{name}.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [entry for entry in map(json.loads, lines) if entry["event"] == event]

    def write(self, servers, **sections):
        self.config.write_text(json.dumps({"servers": servers, **sections}))

    @property
    def log(self):
        return (self.folder / "log").read_text("utf-8", "replace")

    async def launch(self, argv, **options):
        options = {"env": self.env, "cwd": self.folder} | OWN_GROUP | options
        process = await trio.lowlevel.open_process(list(map(str, argv)), **options)
        self.processes.append(process)
        return process

    async def start(self, servers=None, *, http=True, flags=(), **sections):
        if servers is not None:
            self.write(servers, **sections)
        argv = [*RUNTIME, "run", self.config, *flags, *(["--http", "127.0.0.1:0"] * http)]
        with open(self.folder / "log", "w") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self.process = await self.launch(argv, **pipes)
        if http:
            await until(lambda: "Serving on" in self.log or self.process.returncode is not None)
            found = re.search(r"Serving on (https?://\S+:(\d+)/mcp)", self.log)
            assert found, self.log
            self.url, self.port = found[1], int(found[2])

    def instances(self):
        records = []
        for path in self.folder.glob("state/*/instances/*.json"):
            with contextlib.suppress(FileNotFoundError, PermissionError):  # It is being removed.
                records.append(json.loads(path.read_bytes()))
        return [each for each in records if alive(each["pid"])]

    def terminate(self, pid=None):
        """Sends a runtime SIGTERM. Windows has none, so there it is asked to stop."""
        pid = pid or python_pid(self.process)
        if not WINDOWS:
            return os.kill(pid, signal.SIGTERM)
        [path] = [each["socket"] for each in self.instances() if each["pid"] == pid]
        with channel.connect(path, PATIENCE) as connection:
            ask(connection, "stop", {})

    async def client(self, version="2025-11-25", **options):
        self.clients.append(client := HttpClient(self.url, version, **options))
        await client.open()
        return client

    async def serve(self, servers, version="2025-11-25", **sections):
        await self.start(servers, **sections)
        return await self.client(version)

    async def command(self, *words, stdin=b""):
        done = await trio.run_process(
            [*RUNTIME, *map(str, words)],
            stdin=stdin,
            capture_stdout=True,
            capture_stderr=True,
            check=False,
            env=self.env,
            cwd=self.folder,
        )
        assert b"Traceback" not in done.stderr, done.stderr.decode()
        return done.returncode, done.stdout.decode(), done.stderr.decode()

    async def aclose(self):
        for client in self.clients:
            await client.http.aclose()
        # Coverage is saved at exit, so runtimes may exit by themselves, while their servers live.
        runtimes = [each for each in self.processes if each.args[: len(RUNTIME)] == RUNTIME]
        with trio.move_on_after(EXIT_TIMEOUT):
            for process in runtimes:
                process.send_signal(signal.SIGTERM if WINDOWS else signal.SIGINT)
            for process in runtimes:
                await process.wait()
        for process in self.processes:
            if process.returncode is None:
                kill_group(process.pid)
            await process.wait()
            for stream in filter(None, [process.stdin, process.stdout, process.stderr]):
                await stream.aclose()


class HttpClient:
    """Keeps what it hears in `heard`. `answer` is called with each question put to it."""

    def __init__(self, url, version, capabilities=None, answer=None, headers=None):
        self.url, self.version, self.answer = url, version, answer
        self.capabilities = capabilities or {}
        self.http = httpx.AsyncClient(
            timeout=PATIENCE, trust_env=False, verify=False, headers=headers
        )
        self.ids = itertools.count(1)
        self.heard = []
        self.listening = trio.Event()

    async def open(self):
        if self.version == MODERN:
            self.greeting = (await self.request("server/discover"))["result"]
            return
        info = {"name": "test", "version": "1"}
        opening = {"protocolVersion": self.version, "capabilities": self.capabilities}
        self.greeting = (await self.request("initialize", opening | {"clientInfo": info}))["result"]
        await self.notify("notifications/initialized")

    def envelope(self, method, params=None, id=None):
        params, headers = dict(params or {}), {}
        if self.version == MODERN:
            terms = {"protocolVersion": MODERN, "clientCapabilities": self.capabilities}
            params["_meta"] = {META + k: v for k, v in terms.items()} | params.get("_meta", {})
            headers = {"mcp-protocol-version": MODERN, "mcp-method": method}
            if name := params.get("name") or params.get("uri") or params.get("taskId"):
                headers["mcp-name"] = name
        id = next(self.ids) if id is None else id
        return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}, headers

    async def request(self, method, params=None, id=None, headers=None):
        body, mirrors = self.envelope(method, params, id)
        return await self.exchange("POST", json=body, headers=mirrors | (headers or {}))

    async def notify(self, method, params=None):
        await self.exchange("POST", json={"jsonrpc": "2.0", "method": method, "params": params})

    async def call(self, tool, /, **arguments):
        return await self.request("tools/call", {"name": tool, "arguments": arguments})

    async def listing(self, kind="tools"):
        return (await self.request(f"{kind}/list"))["result"][kind]

    async def listen(self):
        with contextlib.suppress(httpx.HTTPError, trio.ClosedResourceError):
            await self.exchange("GET")

    async def exchange(self, verb, **options):
        """The response in it, if there is one."""
        async with self.http.stream(verb, self.url, **options) as response:
            self.status = response.status_code
            if verb == "GET":
                self.listening.set()
            if session := response.headers.get("mcp-session-id"):
                self.http.headers["mcp-session-id"] = session
            if response.headers.get("content-type") != "text/event-stream":
                return json.loads(await response.aread() or b"null")
            splitter, final = LineSplitter(), None
            async for chunk in response.aiter_bytes():
                for line in splitter.feed(chunk):
                    if line.startswith(b"data: "):
                        final = await self.receive(json.loads(line[6:])) or final
            return final

    async def receive(self, message):
        if "method" not in message:
            return message
        self.heard.append(message)
        if "id" in message and self.answer:
            reply = {"jsonrpc": "2.0", "id": message["id"], "result": self.answer(message)}
            await self.exchange("POST", json=reply)
        return None

    def notifications(self, what):
        return [each["params"] for each in self.heard if each["method"] == f"notifications/{what}"]

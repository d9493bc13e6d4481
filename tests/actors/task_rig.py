"""A server that runs its calls as tasks in either era, and a client of each kind that calls it."""

import itertools

import trio

from transports.jsonrpc import INVALID_PARAMS, Failure, Request, RpcError, Success, pack
from transports.protocol import (
    CLIENT_CAPABILITIES,
    MISSING_CAPABILITY,
    RELATED_TASK,
    TASKS_EXTENSION,
    Era,
)

from .rig import FakeServer, settle, tool
from .test_relay import ABLE, FORM, join

EXTENSION = {"extensions": {TASKS_EXTENSION: {}}}
LEGACY_TASKS = {"tasks": {"cancel": {}, "requests": {"tools": {"call": {}}}}}
DONE = {"content": [{"type": "text", "text": "done"}]}
ENDED = "completed", "failed", "cancelled"
# The four kinds of client: its era, and whether it takes tasks.
KINDS = {
    "legacy": (Era.LEGACY, True),
    "modern": (Era.MODERN, True),
    "plain legacy": (Era.LEGACY, False),
    "plain modern": (Era.MODERN, False),
}
WITH_TASKS = "legacy", "modern"


class FakeTask:
    """A task as the server has it. It changes only when the test says so."""

    def __init__(self, server, id, asked):
        self.server, self.id, self.call, self.peer = server, id, asked, asked.peer
        self.status, self.message = "working", None
        self.result = self.error = None
        self.polled_at = []
        self.cancellations = 0
        self.questions = {}  # That a modern server lists.
        self.responses = {}  # To those.
        self.waiting = []  # A legacy server's `tasks/result` requests.

    @property
    def related(self):
        return {"_meta": {RELATED_TASK: {"taskId": self.id}}}

    def describe(self):
        unit = "Ms" if self.server.is_modern else ""
        task = {"taskId": self.id, "status": self.status, "statusMessage": self.message}
        task |= {f"ttl{unit}": self.server.ttl, f"pollInterval{unit}": self.server.interval}
        if self.server.is_modern:
            task |= {"result": self.result, "error": self.error}
            task |= {"inputRequests": self.questions or None}
        return task

    def end(self, status="completed", result=DONE, error=None):
        self.status, self.result, self.error = status, None if error else result, error
        self.send_result()

    def fail(self, code=-1, message="It broke."):
        self.end("failed", error={"code": code, "message": message})

    def ask(self, key="k", method="elicitation/create", params=FORM):
        self.status = "input_required"
        if self.server.is_modern:
            self.questions[key] = {"method": method, "params": params}
        else:
            self.peer.send(Request(key, method, pack(params | self.related)))

    def answer_to(self, key="k"):
        answer = (self.responses if self.server.is_modern else self.peer.answers).get(key)
        if isinstance(answer, dict) and not self.server.is_modern:
            assert answer["_meta"] == self.related["_meta"]
            return {name: value for name, value in answer.items() if name != "_meta"}
        return answer

    def send_result(self):
        while self.waiting and self.status in ENDED:
            if self.error:
                self.peer.send(Failure(self.waiting.pop().id, RpcError(**self.error)))
            else:
                self.waiting.pop().answer(**self.result, **self.related)


class TaskServer(FakeServer):
    """The tool `job` runs only as a task, and `either` does if it may. The others never do."""

    def __init__(self, name="s", *, speaks=Era.MODERN, **keys):
        super().__init__(name, speaks=speaks, **keys)
        self.is_modern = speaks is Era.MODERN
        self.capabilities |= EXTENSION if self.is_modern else LEGACY_TASKS
        for tool_name, support in ("job", "required"), ("either", "optional"):
            execution = {} if self.is_modern else {"execution": {"taskSupport": support}}
            self.tools.append(tool(tool_name, **execution))
        self.ttl, self.interval = 60_000, 2000
        self.tasks = []
        self.ids = (f"theirs-{number}" for number in itertools.count())
        for method in "get", "cancel", "update" if self.is_modern else "result":
            self.handlers[f"tasks/{method}"] = self._for_task(getattr(self, f"_{method}"))

    @property
    def task(self):
        return self.tasks[-1]

    def call_tool(self, asked):
        name = asked.params["name"]
        if name in ("job", "either") and self.may_be_task(asked):
            self.make_task(asked)
        elif name == "job" and self.is_modern:
            asked.refuse(MISSING_CAPABILITY, {"requiredCapabilities": EXTENSION})
        elif name == "job":
            asked.refuse()
        else:
            super().call_tool(asked)

    def may_be_task(self, asked):
        if not self.is_modern:
            return "task" in asked.params
        return TASKS_EXTENSION in asked.params["_meta"][CLIENT_CAPABILITIES].get("extensions", {})

    def make_task(self, asked):
        self.tasks.append(task := FakeTask(self, next(self.ids), asked))
        if self.is_modern:
            asked.answer(resultType="task", **task.describe())
        else:
            asked.answer(task=task.describe())

    def _for_task(self, handle):
        def handler(asked):
            found = [each for each in self.tasks if each.id == asked.params["taskId"]]
            if self.is_modern and not self.may_be_task(asked):
                asked.refuse(MISSING_CAPABILITY)
            elif found and found[0].peer is asked.peer:
                handle(found[0], asked)
            else:
                asked.refuse(INVALID_PARAMS)

        return handler

    def _get(self, task, asked):
        task.polled_at.append(trio.current_time())
        asked.answer(**task.describe())

    def _result(self, task, asked):
        task.waiting.append(asked)
        task.send_result()

    def _update(self, task, asked):
        task.responses |= asked.params["inputResponses"]
        task.questions = {k: v for k, v in task.questions.items() if k not in task.responses}
        if task.status == "input_required" and not task.questions:
            task.status = "working"
        asked.answer()

    def _cancel(self, task, asked):
        task.cancellations += 1
        if task.status not in ENDED:
            task.status = "cancelled"
        asked.answer(**{} if self.is_modern else task.describe())


class Caller:
    """Makes a call, and follows it in the way of its kind of client."""

    def __init__(self, client, takes_tasks):
        self.client = client
        self.takes_tasks = takes_tasks
        self.is_modern = client.era is Era.MODERN
        self.task_id = None

    async def call(self, name="job", task=(), **params):
        """Returns the response, if there is one yet."""
        self._params = {"name": f"mcp__s__{name}", "meta": {"progressToken": "p"}, **params}
        if self.takes_tasks and not self.is_modern:
            self._params["task"] = dict(task)
        self.id = self.client.send("tools/call", **self._params)
        await trio.sleep(0.01)
        for response in self.client.responses(self.id):
            result = response.get("result", {})
            self.task_id = (result if self.is_modern else result.get("task", {})).get("taskId")
            return response

    async def about(self, method, task_id=None, **params):
        return await self.client.ask(f"tasks/{method}", taskId=task_id or self.task_id, **params)

    async def task(self):
        return (await self.about("get"))["result"]

    async def outcome(self):
        """Wait for the end. Returns something with a `result` or an `error`."""
        if not self.task_id:
            return await self.client.response(self.id)
        if not self.is_modern:
            return await self.about("result")
        while (task := await self.task())["status"] not in ENDED:
            await trio.sleep(1)
        return task

    async def cancel(self):
        if self.task_id:
            assert "result" in await self.about("cancel")
        else:
            self.client.cancel(self.id)
        await settle()

    def questions(self):
        return [each for each in self.client.heard if "method" in each and "id" in each]

    async def reply(self, answer):
        """Wait for the next poll, and answer the one open question. Returns that."""
        await trio.sleep(3)
        if not self.is_modern:
            question = self.questions()[-1]
            self.client.link.send(Success(question["id"], pack(answer)))
        elif self.task_id:
            ((key, question),) = (await self.task())["inputRequests"].items()
            assert "result" in await self.about("update", inputResponses={key: answer})
        else:
            result = (await self.client.response(self.id))["result"]
            ((key, question),) = result["inputRequests"].items()
            retry = {"inputResponses": {key: answer}, "requestState": result["requestState"]}
            self.id = self.client.send("tools/call", **self._params, **retry)
        await trio.sleep(0.01)
        return question


async def caller(rig, kind, capabilities=ABLE):
    era, takes_tasks = KINDS[kind]
    if takes_tasks and era is Era.MODERN:
        capabilities = capabilities | EXTENSION
    return Caller(await join(rig, era, capabilities), takes_tasks)


async def calling(rig, kind, name="job", **params):
    await (made := await caller(rig, kind)).call(name, **params)
    return made

"""The real actors, under a virtual clock, through whatever order of events Hypothesis finds."""

import itertools
import queue
import threading
from collections import Counter
from contextlib import asynccontextmanager

import outcome
import trio
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from trio.testing import MockClock

from actors import errors
from actors.connection import (
    Cancel,
    Connected,
    Disable,
    Disabled,
    Enable,
    Idle,
    NeedsAuth,
    Reconnect,
)
from actors.connection.lifecycle import TABLE
from transports.link import Unauthorized, Unreachable
from transports.protocol import CLIENT_CAPABILITIES, Era

from .rig import OPENING, ignore, open_rig, plain, settle, tool
from .task_rig import ENDED, EXTENSION, TaskServer

WINDOWS = {False: 2, True: 1}  # By whether the servers are remote.
LIMITS = {"local_connects": WINDOWS[False], "remote_connects": WINDOWS[True], "calls_per_server": 2}
EDGES = {(source, target) for (source, _), (target, _) in TABLE.items()}
MOODS = ("well", "slow", "silent", "unreachable", "unauthorized", "crashing", "not listing")


class MoodyServer(TaskServer):
    """Lists one tool that is named for the link, so that a listing shows where it came from."""

    def __init__(self, world, name, **options):
        super().__init__(name, connect_timeout=5, request_timeout=4, env={"EDITS": 0}, **options)
        self.remote = self.entry.get("type") == "ws"
        self._world = world
        self._usual = dict(self.handlers)
        self.edition = 0
        self.ttl, self.interval = 10**7, 1000

    def behave(self, mood):
        self.start_delay = {"slow": 3, "silent": 1000}.get(mood, 0)
        refusals = {"unreachable": Unreachable("no route"), "unauthorized": Unauthorized("401")}
        self.dial_error = refusals.get(mood)
        self.handlers = dict(self._usual)
        if mood == "crashing":
            for method in "server/discover", "initialize":
                self.handlers[method] = lambda asked: asked.peer.close()
        elif mood == "not listing":
            self.handlers["tools/list"] = ignore

    def edit_entry(self):
        self.entry["env"] = {"EDITS": self.entry["env"]["EDITS"] + 1}

    @property
    def current_peer(self):
        edits = str(self.entry["env"]["EDITS"])
        return [each for each in self.peers if each.entry.env["EDITS"] == edits][-1]

    def list_tools(self, asked):
        marks = [tool(f"link{asked.peer.number}"), tool(f"edition{self.edition}")]
        asked.answer(tools=self.tools + marks)

    @asynccontextmanager
    async def dial(self, *arguments):
        async with super().dial(*arguments) as link:
            self._world.note_dial(self)
            yield link


class World:
    """The servers, what was asked of them, and what must be true of it all."""

    def __init__(self, moods, stop_delay):
        self.servers = [
            MoodyServer(self, "a", call_timeout=3),
            MoodyServer(self, "b", speaks=Era.LEGACY),
            MoodyServer(self, "c", lazy=True, idle_timeout=2),
            MoodyServer(self, "r", type="ws", call_timeout=3),
            MoodyServer(self, "q", type="ws", speaks=Era.LEGACY, idle_timeout=4),
        ]
        for server, mood in zip(self.servers, moods, strict=True):
            server.behave(mood)
            server.stop_delay = stop_delay
        self.most_links = 0
        self.most_connecting = Counter()
        self.numbers = itertools.count()
        self.tickets = {}  # By number: the calls that went to a mailbox,
        self.requests = {}  # and those that went through the endpoint.
        self.cancelled = set()
        self.task_calls = {}  # By number: the client, for a call that may become a task.

    def note_dial(self, server):
        """A limit can only be passed at the moment that a link opens."""
        links = Counter(peer.entry.env["EDITS"] for peer in server.peers if not peer.released)
        self.most_links = max(self.most_links, *links.values())
        remote = server.remote
        connecting = sum(
            not (peer.greeted or peer.closed)
            for each in self.servers
            for peer in each.peers
            # A link that has timed out gives up its slot a turn before it is closed.
            if each.remote == remote
            and trio.current_time() < peer.opened_at + each.entry["connect_timeout"]
        )
        self.most_connecting[remote] = max(self.most_connecting[remote], connecting)

    def check_always(self):
        assert self.most_links <= 1
        for remote, size in WINDOWS.items():
            assert self.most_connecting[remote] <= size
        for states in self.rig.history.values():
            assert set(itertools.pairwise(map(type, states))) <= EDGES
        assert all(count == 1 for count in self.sent().values())
        for number, client in self.task_calls.items():
            statuses = self.statuses(number)
            assert len(client.responses(number)) <= 1 and not set(statuses[:-1]) & set(ENDED)
        assert all(task.cancellations <= 1 for server in self.servers for task in server.tasks)
        assert all(len(ticket.outcomes) <= 1 for _, ticket in self.tickets.values())
        assert all(len(self.client.responses(number)) <= 1 for number in self.requests)

    def check_at_rest(self):
        """News takes a few turns to travel, so these hold once no task can run."""
        for server in self.servers:
            state, server_list = self.rig.state(server), self.rig.server_list(server)
            if isinstance(state, Connected):
                assert not server.current_peer.closed
            if isinstance(state, Idle):
                assert server.current_peer.closed
            if isinstance(state, Disabled):
                assert not self.rig.originals(server)
            if server_list and server_list.entries and server_list.fresh:
                assert isinstance(state, Connected)
                assert f"link{server.current_peer.number}" in self.rig.originals(server)
            for asked in server.held:
                if asked.peer.closed or asked.id in asked.peer.cancelled:
                    assert self.is_over(asked.params["arguments"]["number"])
            for task in server.tasks:
                number = task.call.params["arguments"]["number"]
                if task.peer.closed or task.cancellations:
                    assert self.is_over(number)
                elif task.status not in ENDED:
                    assert not self.is_over(number), "it was left running"
        for number, (_, ticket) in self.tickets.items():
            at_rest = isinstance(ticket.connection.statistics().state, Disabled | NeedsAuth | Idle)
            if number in self.cancelled or at_rest:
                assert ticket.outcomes

    def check_finally(self):
        self.check_always()
        assert all(peer.released for server in self.servers for peer in server.peers)
        assert all(map(self.is_over, [*self.tickets, *self.requests]))
        for number, (_, ticket) in self.tickets.items():
            (result,) = ticket.outcomes
            if isinstance(result, outcome.Value):
                assert plain(result.value)["structuredContent"] == {"number": number}
            elif getattr(result.error, "code", None) in (errors.UNAVAILABLE, errors.BUSY):
                assert not self.sent()[number], "it was said not to have run"
        for number in self.requests:
            for response in self.client.responses(number):
                if "result" in response:
                    assert response["result"]["structuredContent"] == {"number": number}

        for number, client in self.task_calls.items():
            for task in client.notified("tasks"):
                if task["taskId"] == self.task_id(number) and "result" in task:
                    assert task["result"]["structuredContent"] == {"number": number}

    def sent(self):
        calls = [
            asked
            for server in self.servers
            for asked in server.asked("tools/call")
            if asked.params["name"] != "job" or server.may_be_task(asked)  # Else it was refused.
        ]
        return Counter(asked.params["arguments"]["number"] for asked in calls)

    def task_id(self, number):
        for response in self.task_calls[number].responses(number):
            result = response.get("result", {})
            return result.get("task", result).get("taskId")

    def statuses(self, number):
        """Each that its client was told of."""
        client, id = self.task_calls[number], self.task_id(number)
        heard = client.notified("tasks/status") + client.notified("tasks")
        return [task["status"] for task in heard if task["taskId"] == id]

    def call_and_listen(self, number, client, params):
        client.send("tools/call", id=number, **params)  # Before any cancellation of it.
        self.rig.nursery.start_soon(self.listen, number, client)

    async def listen(self, number, client):
        await client.response(number)
        if client.era is Era.MODERN and (id := self.task_id(number)):
            client.send("subscriptions/listen", notifications={"taskIds": [id]})

    def is_over(self, number):
        if number in self.task_calls and self.task_id(number):
            return bool(set(self.statuses(number)) & set(ENDED))
        if number in self.task_calls:
            return number in self.cancelled or bool(self.task_calls[number].responses(number))
        if number in self.tickets:
            return bool(self.tickets[number][1].outcomes)
        return number in self.cancelled or bool(self.client.responses(number))

    async def recover(self):
        """Whatever came before, servers that are well again end up connected and freshly listed."""
        for server in self.servers:
            server.behave("well")
        self.answer_all()
        for _ in range(2):  # An attempt that was under way may yet be refused.
            for server in self.servers:
                self.rig.tell(server, Enable())
            await trio.sleep(100)
        for server in self.servers:
            if "idle_timeout" in server.entry:
                self.rig.tell(server, Reconnect())
        await trio.sleep(1.9)
        for server in self.servers:
            assert self.rig.server_list(server).fresh
            assert f"edition{server.edition}" in self.rig.originals(server)

    def answer_all(self):
        for asked in (asked for server in self.servers for asked in server.held):
            asked.answer(structuredContent=asked.params["arguments"])
        for task in (task for server in self.servers for task in server.tasks):
            end(task, "completed")

    def reload(self, server):
        server.edit_entry()
        self.rig.nursery.start_soon(self.rig.reload)

    async def wind_down(self):
        for server in self.servers:
            self.rig.tell(server, Disable())
        for _ in range(30):  # A replaced server waits for its calls.
            self.answer_all()
            await trio.sleep(5)
        await settle()
        tasks = {task.name: task for task in descendants(trio.lowlevel.current_root_task())}
        assert len(tasks["pool"].child_nurseries[0].child_tasks) == len(self.servers)
        for actor in self.rig.catalog, *self.rig.pool:
            assert descendants(tasks[actor.name]) == []
        assert len(descendants(tasks[self.rig.endpoint.name])) == 1  # Its tick.
        assert all(map(self.is_over, [*self.tickets, *self.requests, *self.task_calls]))


def end(task, status):
    if task.status not in ENDED:
        error = {"code": 1, "message": "No."} if status == "failed" else None
        task.end(status, {"structuredContent": task.call.params["arguments"]}, error)


def descendants(task):
    children = [child for nursery in task.child_nurseries for child in nursery.child_tasks]
    return children + [each for child in children for each in descendants(child)]


class Stepper:
    """Runs a world in a trio thread. Between steps that thread is blocked, so nothing moves."""

    def __init__(self, world):
        self._world = world
        self._steps, self._results = queue.SimpleQueue(), queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        self.run(trio.lowlevel.checkpoint)  # The world exists once it takes a step.

    def _run(self):
        clock = MockClock(autojump_threshold=0)
        self._results.put(outcome.capture(trio.run, self._main, clock=clock))

    async def _main(self):
        world = self._world
        async with open_rig(*world.servers, limits=LIMITS) as world.rig:
            world.client = world.rig.client()
            eras = Era.LEGACY, Era.LEGACY, Era.MODERN
            *legacy, modern = world.task_clients = [world.rig.client(era) for era in eras]
            modern.meta = {CLIENT_CAPABILITIES: EXTENSION | {"elicitation": {}}}
            for client in legacy:
                client.send("initialize", **OPENING | {"capabilities": {"elicitation": {}}})
            while step := self._steps.get():
                self._results.put(await outcome.acapture(step))

    def run(self, step):
        self._steps.put(step)
        return self._results.get(timeout=60).unwrap()

    def stop(self):
        if self._thread.is_alive():
            self.run(None)
        self._thread.join()


servers = st.integers(0, 4)
picks = st.integers(0, 20)
# How many turns of the scheduler follow a step: None for all it takes. A few make steps race.
turns = st.none() | st.integers(0, 4)


class Actors(RuleBasedStateMachine):
    stepper = None

    @initialize(
        moods=st.lists(st.just("well") | st.sampled_from(MOODS), min_size=5, max_size=5),
        stop_delay=st.sampled_from([0, 1.5]),
        ending=st.sampled_from([(), (World.wind_down,), (World.recover, World.wind_down)]),
    )
    def start(self, moods, stop_delay, ending):
        self.world = World(moods, stop_delay)
        self.stepper = Stepper(self.world)
        self.ending = ending

    def act(self, action, turns, seconds=0):
        async def step():
            action()
            if turns is None:
                await trio.sleep(seconds)
                await settle()
                self.world.check_at_rest()
            else:
                for _ in range(turns):
                    await trio.lowlevel.checkpoint()

        self.stepper.run(step)

    @rule(seconds=st.sampled_from([0, 0.1, 0.3, 1, 2, 3, 5, 12, 70]))
    def wait(self, seconds):
        self.act(lambda: None, None, seconds)

    @rule(index=servers, mood=st.sampled_from(MOODS))
    def change_mood(self, index, mood):
        self.world.servers[index].behave(mood)

    @rule(index=servers, turns=turns)
    def close(self, index, turns):
        if (server := self.world.servers[index]).peers:
            self.act(server.peer.close, turns)

    @rule(index=servers, message=st.sampled_from([Disable(), Enable(), Reconnect()]), turns=turns)
    def switch(self, index, message, turns):
        self.act(lambda: self.world.rig.tell(self.world.servers[index], message), turns)

    @rule(index=servers, turns=turns)
    def reload(self, index, turns):
        self.act(lambda: self.world.reload(self.world.servers[index]), turns)

    @rule(index=servers, turns=turns)
    def change_list(self, index, turns):
        if (server := self.world.servers[index]).peers:
            server.edition += 1
            self.act(lambda: [p.notify("tools/list_changed") for p in server.peers], turns)

    @rule(index=servers, name=st.sampled_from(["hold", "echo"]), turns=turns)
    def call(self, index, name, turns):
        world, server = self.world, self.world.servers[index]
        number = next(world.numbers)

        def action():
            world.tickets[number] = server, world.rig.call(server, name, number=number)

        self.act(action, turns)

    @rule(index=servers, name=st.sampled_from(["hold", "echo"]), turns=turns)
    def call_through_the_endpoint(self, index, name, turns):
        world, server = self.world, self.world.servers[index]
        number = next(world.numbers)
        world.requests[number] = server
        params = {"name": f"mcp__{server.name}__{name}", "arguments": {"number": number}}
        self.act(lambda: world.client.send("tools/call", id=number, **params), turns)

    @rule(pick=picks, turns=turns)
    def cancel(self, pick, turns):
        world = self.world
        if numbers := sorted([*world.tickets, *world.requests], reverse=True)[:3]:
            world.cancelled.add(number := numbers[pick % len(numbers)])
            if number in world.tickets:
                _, ticket = world.tickets[number]
                self.act(lambda: ticket.connection.mailbox.post(Cancel(ticket.call)), turns)
            else:
                self.act(lambda: world.client.cancel(number), turns)

    @rule(pick=picks, turns=turns)
    def answer(self, pick, turns):
        """Perhaps too late, or for the second time."""
        if held := [asked for server in self.world.servers for asked in server.held]:
            asked = held[pick % len(held)]
            self.act(lambda: asked.answer(structuredContent=asked.params["arguments"]), turns)

    # A remote server would get further links for these clients.
    @rule(index=st.integers(0, 2), kind=st.integers(0, 2), turns=turns)
    def call_a_task(self, index, kind, turns):
        """As a legacy client with tasks or without, or as a modern one with them."""
        world, server = self.world, self.world.servers[index]
        number = next(world.numbers)
        client = world.task_calls[number] = world.task_clients[kind]
        params = {"name": f"mcp__{server.name}__job", "arguments": {"number": number}}
        params |= {"task": {}} if kind == 0 else {}
        self.act(lambda: world.call_and_listen(number, client, params), turns)

    @precondition(lambda self: self.world.task_calls)
    @rule(pick=picks, turns=turns)
    def cancel_a_task(self, pick, turns):
        world = self.world
        numbers = sorted(world.task_calls, reverse=True)[:3]
        client = world.task_calls[number := numbers[pick % len(numbers)]]
        if id := world.task_id(number):
            self.act(lambda: client.send("tasks/cancel", taskId=id), turns)
        else:
            world.cancelled.add(number)
            self.act(lambda: client.cancel(number), turns)

    @precondition(lambda self: any(server.tasks for server in self.world.servers))
    @rule(pick=picks, status=st.sampled_from([*ENDED, "input_required"]), turns=turns)
    def change_a_task(self, pick, status, turns):
        tasks = [task for server in self.world.servers for task in server.tasks]
        task = tasks[pick % len(tasks)]
        if status in ENDED:
            self.act(lambda: end(task, status), turns)
        elif task.status == "working":
            self.act(lambda: task.ask(task.id), turns)

    @invariant()
    def nothing_forbidden_has_happened(self):
        self.world.check_always()

    def teardown(self):
        if not self.stepper:
            return
        try:
            self.stepper.run(settle)  # A request still on its link has nobody to answer it.
            for step in self.ending:
                self.stepper.run(step.__get__(self.world))
        finally:
            self.stepper.stop()
        self.world.check_finally()


TestActors = Actors.TestCase
TestActors.settings = settings(
    max_examples=100,
    stateful_step_count=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)

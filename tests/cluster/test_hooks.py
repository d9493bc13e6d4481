"""Call hooks with replicas."""

from tests.actors.conftest import running_clock as running_clock
from tests.actors.hook_rig import AFTER, ALLOW, BEFORE, Guard, result
from tests.actors.task_rig import TaskServer
from tests.support.gateway import said
from transports.protocol import Era

from .homes_rig import open_replicas


async def test_a_tasks_result_has_passed_the_hooks_once_wherever_it_is_read(running_clock, valkey):
    jobs, guards = [], []

    def servers():
        jobs.append(TaskServer(speaks=Era.LEGACY))
        guards.append(Guard(lambda given: result("masked") if "result" in given else ALLOW))
        return [jobs[-1], guards[-1]]

    async with open_replicas(valkey, servers, call_hooks=[BEFORE, AFTER]) as replicas:
        client = await replicas.client()
        made = await client.at(0).request("tools/call", {"name": "mcp__s__job", "task": {}})
        task = {"taskId": made["result"]["task"]["taskId"]}
        await client.at(1).request("tasks/get", task)
        jobs[0].task.end()
        for index in range(3):
            assert said(await client.at(index).request("tasks/result", task)) == "masked"
    assert [len(each.seen) for each in guards] == [2, 0, 0]

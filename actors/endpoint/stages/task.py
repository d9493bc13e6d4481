"""The task stage, which decides whether a call may become a task, and makes room for that."""

import attrs

from transports.jsonrpc import Fields, read
from transports.protocol import TASKS_EXTENSION, Era

from ..active_requests import Waiting
from ..eras import has_legacy_tasks
from ..tasks.table import TaskTable
from ..views import Views
from .context import CallContext


@attrs.frozen
class TaskStage:
    _tasks: TaskTable
    _views: Views

    def run(self, call: CallContext) -> Waiting | None:
        request = call.request
        client = request.client_context
        if request.parent:  # A script waits for the result, so the connection follows any task.
            return None
        if client.era is Era.MODERN:
            if client.has_extension(TASKS_EXTENSION) and self._allows_task(call):
                call.task = self._tasks.reserve(request, None)
        elif "task" in call.params and has_legacy_tasks(client):
            asked = read(call.params, "task", Fields)
            if asked is not None and self._allows_task(call):
                ttl = max(read(asked, "ttl", float) or 0, 0) / 1000
                call.task = self._tasks.reserve(request, ttl or None)
                request.expects_task = True
                return self._tasks.announce(call.principal)  # Its client may list it at once.
        return None

    def _allows_task(self, call: CallContext) -> bool:
        if call.tool.task_support != "forbidden":
            return True
        record = self._views.of(call.request.client).published.records.get(call.tool.server)
        if not (record and record.server_info):
            return True  # A reload has replaced it, and the new one is yet to say.
        return record.has_modern_tasks

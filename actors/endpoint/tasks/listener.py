"""A modern client's `subscriptions/listen` to some of its tasks."""

from collections.abc import Mapping
from typing import Final

from actors.kernel import Scheduler, Timer
from transports.backoff import Backoff

from ..notifier import notify_listener
from ..request import ClientRequest
from .task import Task

_WHILE_UNREAD: Final = Backoff(first=0.05, longest=5.0)


class TaskListener:
    """Sends each changed task as it is by then: one in a turn, and as fast as the client reads."""

    def __init__(
        self, scheduler: Scheduler, request: ClientRequest, tasks: Mapping[str, Task]
    ) -> None:
        self._scheduler = scheduler
        self._request = request
        self._tasks = tasks
        self._changed: dict[str, None] = {}  # An ordered set of ids, which keep no result alive.
        self._timer: Timer | None = None
        self._failures = 0
        request.when_ended(self._close)

    def task_changed(self, task: Task) -> None:
        self._changed[task.id] = None
        if not self._timer:
            self._send_next()

    def _send_next(self) -> None:
        self._timer, pause = None, 0.0
        if not self._changed:
            return
        id = next(iter(self._changed))
        if id not in self._tasks or self._send(self._tasks[id]):
            del self._changed[id]
            self._failures = 0
        else:
            pause = _WHILE_UNREAD.pause(self._failures)
            self._failures += 1
        self._timer = self._scheduler.call_later(pause, self._send_next)

    def _send(self, task: Task) -> bool:
        detailed = task.describe_in_detail(self._request.client_context)
        if is_sent := notify_listener(self._request, "notifications/tasks", detailed):
            task.release()
        return is_sent

    def _close(self, request: ClientRequest) -> None:
        if self._timer:
            self._timer.cancel()

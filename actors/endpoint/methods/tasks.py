"""The `tasks/*` methods of both eras. They are answered from our own table."""

from collections.abc import Iterable

import attrs

from actors.principal import LOCAL
from transports.jsonrpc import INVALID_PARAMS, Fields, RpcError, pack, read
from transports.protocol import MISSING_CAPABILITY, TASKS_EXTENSION, Era

from ..request import ClientRequest
from ..routing import required
from ..tasks.table import PAGE_SIZE, TaskTable
from ..tasks.task import Task, TaskStatus


@attrs.frozen
class TaskMethods:
    _tasks: TaskTable

    async def get(self, request: ClientRequest) -> None:
        await self._find(request).refresh()
        task = self._find(request)
        if request.client_context.era is Era.LEGACY:
            request.answer(described := task.describe(Era.LEGACY))
            if read(described, "status", str) != TaskStatus.COMPLETED:
                task.release()  # Few clients fetch the result of a failure.
            return
        self._tasks.will_read(task, request)
        request.answer(task.describe_in_detail(request.client_context))
        if isinstance(request.answered_with, dict):  # Else there was no room to send the result.
            task.release()

    def result(self, request: ClientRequest) -> None:
        task = self._find(request)
        self._tasks.will_read(task, request)
        task.add_waiter(request)

    def update(self, request: ClientRequest) -> None:
        task = self._find(request)
        if (responses := read(request.params, "inputResponses", Fields)) is None:
            raise RpcError(INVALID_PARAMS, "tasks/update needs inputResponses.")
        task.input.respond(responses)
        request.answer({})

    def cancel(self, request: ClientRequest) -> None:
        task, is_legacy = self._find(request), request.client_context.era is Era.LEGACY
        had_ended = task.has_ended
        task.request.cancel()
        task.release()
        if had_ended and is_legacy:
            raise RpcError(INVALID_PARAMS, "This task has already ended.")
        request.answer(task.describe(Era.LEGACY) if is_legacy else {})

    def list(self, request: ClientRequest) -> None:
        client = request.client
        tasks: Iterable[Task] = self._tasks.visible_to(client)
        if client.principal is LOCAL:  # Without a token, only the session tells callers apart.
            tasks = (task for task in tasks if task.request.client is client)
        after = read(request.params, "cursor", object) or ""
        if after and not (isinstance(after, str) and self._tasks.is_id_of(after, client.principal)):
            raise RpcError(INVALID_PARAMS, "Unknown cursor. List the tasks again without one.")
        # In the order of their ids, so that a cursor holds though its task has expired.
        later = sorted((task for task in tasks if task.id > str(after)), key=lambda task: task.id)
        page = later[:PAGE_SIZE]
        cursor = page[-1].id if len(later) > PAGE_SIZE else None
        described = [task.describe(Era.LEGACY) for task in page]
        request.answer(pack({"tasks": described, "nextCursor": cursor}))

    def _find(self, request: ClientRequest) -> Task:
        _check_extension(request)
        id = required(request, "taskId", read(request.params, "taskId", str))
        return self._tasks.find(id, request.client)


def tasks_to_listen_to(table: TaskTable, request: ClientRequest, wanted: Fields) -> list[Task]:
    """Return the client's own among the tasks in a listener's filter. Raises RpcError."""
    if not (ids := read(wanted, "taskIds", list[str])):
        return []
    _check_extension(request)
    chosen = set(ids)
    own = table.visible_to(request.client)
    return [task for task in own if task.id in chosen and task.has_room_for_listener]


def _check_extension(request: ClientRequest) -> None:
    client = request.client_context
    if client.era is Era.MODERN and not client.has_extension(TASKS_EXTENSION):
        raise RpcError(
            MISSING_CAPABILITY,
            f"Declare the extension {TASKS_EXTENSION} to use tasks.",
            {"requiredCapabilities": {"extensions": {TASKS_EXTENSION: {}}}},
        )

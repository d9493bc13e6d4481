"""A legacy server's task. `tasks/result` brings its questions, and in the end its result."""

from functools import partial

from actors import errors
from transports.jsonrpc import Fields, RpcError, pack, raw, read

from .followed_task import MAX_FAILURES, FollowedTask
from .messages import Call
from .related_task import without_related_task


class LegacyTask(FollowedTask):
    _TTL, _POLL_INTERVAL = "ttl", "pollInterval"

    _result_request: Call | None = None
    _lost_results = 0

    def close(self) -> None:
        super().close()
        if self._result_request:
            self._session.cancel(self._result_request, errors.cancelled())

    def _act_on(self, status: str | None, task: Fields) -> None:
        if (self._ended_as or status == "input_required") and not self._result_request:
            self._result_request = self._request("tasks/result", {}, self._got_result)

    def _got_result(self, answer: Fields | RpcError) -> None:
        self._result_request = None
        if isinstance(answer, RpcError) and errors.is_ours(answer):
            # It was lost on the way, so a later poll asks for it again.
            self._lost_results += bool(self._ended_as)
            if self._lost_results >= MAX_FAILURES:
                self._finish(answer)
        elif self._ended_as:
            self._conclude(answer)
        else:
            self._result_request = self._request("tasks/get", {}, partial(self._got_end, answer))

    def _got_end(self, answer: Fields | RpcError, task: Fields | RpcError) -> None:
        if not isinstance(task, RpcError):
            self.observe(task)
        if not self._is_closed:
            self._conclude(answer)

    def _conclude(self, answer: Fields | RpcError) -> None:
        if not isinstance(answer, RpcError):
            answer = without_related_task(answer)
        if self._ended_as == "failed":
            answer = _as_failure(answer, self._update.status_message)
        self._finish(answer)


def _as_failure(answer: Fields | RpcError, said: str | None) -> Fields | RpcError:
    """The official SDKs may tell of a failure, or of its cause, only in the task's status."""
    if isinstance(answer, RpcError):
        if not said or said in str(answer):
            return answer
        return RpcError.received(raw(answer.fields | pack({"message": f"{said} ({answer})"})))
    if not read(answer, "content", list[Fields]):
        answer = answer | pack({"content": [{"type": "text", "text": said or "The task failed."}]})
    return answer | pack({"isError": True})

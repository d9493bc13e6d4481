"""The built-in tools `Bash` and `TaskStop`."""

import math
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Final

import attrs
import trio
from msgspec import Meta

from actors.kernel.threads import Threads
from runtime.errors import ToolError
from runtime.library.functions import Context
from transports import files
from transports.stdio.job import run_job
from transports.storage import make_private

from . import system
from .environment import Job, ToolEnvironment

if TYPE_CHECKING:
    from transports.sandbox.refusals import RefusedHost

DEFAULT_TIMEOUT: Final = 120.0
MAX_OUTPUT: Final = 30_000
MAX_JOBS: Final = 16
MAX_JOB_OUTPUT: Final = 10_000_000
_KEPT_JOBS: Final = 100
_MAX_REFUSALS: Final = 5
_SPOOL_INTERVAL: Final = 0.05
# Stopping a job waits for its last write, which must not wait for slow reads and searches.
_JOB_THREADS: Final = Threads("output of background jobs")


class _HeadAndTail:
    """Keeps the start and the end of any amount of output."""

    def __init__(self, head: int, tail: int) -> None:
        self._room, self._tail_room = head, tail
        self._head = self._tail = b""
        self._dropped = 0

    def add(self, data: bytes) -> None:
        first, rest = data[: self._room], self._tail + data[self._room :]
        self._head += first
        self._room -= len(first)
        self._tail = rest[-self._tail_room :]
        self._dropped += len(rest) - len(self._tail)

    def take_head(self) -> bytes:
        head, self._head = self._head, b""
        return head

    def take_all(self) -> bytes:
        gap = f"\n[… {self._dropped:,} bytes left out …]\n" if self._dropped else ""
        return self.take_head() + gap.encode() + self._tail


class ShellTools:
    def __init__(self, environment: ToolEnvironment, bash: str) -> None:
        self._environment = environment
        self._bash = bash

    async def bash(
        self,
        context: Context,
        command: Annotated[str, Meta(min_length=1)],
        timeout: Annotated[
            int, Meta(ge=0, le=600_000), "In ms; 120000 unless in the background."
        ] = 0,
        description: Annotated[str, "What it does, for whoever approves it."] = "",
        run_in_background: Annotated[bool, "Return at once, with a file to Read."] = False,
        dangerouslyDisableSandbox: Annotated[
            bool, "Has no effect: only the config decides."
        ] = False,
    ) -> str:
        """Run a command with bash, in the root. Nothing carries over from one call to the next."""
        if run_in_background:
            return await self._start_job(context, command, timeout / 1000 or math.inf)
        output = _HeadAndTail(MAX_OUTPUT // 2, MAX_OUTPUT // 2)
        failure = await self._run(command, timeout / 1000 or DEFAULT_TIMEOUT, output.add)
        text = output.take_all().decode(errors="replace").rstrip("\n")
        if failure:
            raise ToolError(f"{text}\n[{failure}]".lstrip("\n"))
        return text or "[No output.]"

    async def stop(
        self,
        context: Context,
        task_id: str = "",
        shell_id: Annotated[str, "Deprecated; use task_id."] = "",
    ) -> str:
        """Stop a command that you started in the background."""
        jobs = self._environment.client_state(context).jobs
        if not (job := jobs.get(task_id or shell_id)):
            running = ", ".join(id for id, job in jobs.items() if not job.done.is_set())
            raise ToolError(f"You have no such task. Running now: {running or 'none'}.")
        if job.done.is_set():
            return "The task had already ended."
        job.scope.cancel()
        await job.done.wait()
        return "The task was stopped."

    async def _run(self, command: str, seconds: float, sink: Callable[[bytes], None]) -> str | None:
        """Runs a command. Returns a description of its failure, or None if it succeeded."""
        environment = self._environment
        refusals: dict[str, None] = {}

        def note(refused: "RefusedHost") -> None:
            assert environment.sandbox
            environment.sandbox.on_refusal(refused)
            if len(refusals) < _MAX_REFUSALS:
                refusals[f"\n[The sandbox refused a connection: {refused}]"] = None

        sandbox = environment.sandbox and attrs.evolve(environment.sandbox, on_refusal=note)
        with trio.move_on_after(seconds):
            try:
                shell = system.bash_command(self._bash, command, environment.env)
                shell = attrs.evolve(shell, cwd=environment.root, sandbox=sandbox)
                code = await run_job(shell, environment.launcher, sink)
            except (OSError, ValueError) as error:
                return f"bash could not be started: {getattr(error, 'strerror', error)}"
            finally:
                sink("".join(refusals).encode())
            return f"Exit code {code}" if code else None
        return f"Timed out after {seconds:g} s. Raise `timeout`, or use run_in_background"

    async def _start_job(self, context: Context, command: str, seconds: float) -> str:
        jobs = self._environment.client_state(context).jobs
        ended = [id for id, job in jobs.items() if job.done.is_set()]
        if len(jobs) - len(ended) >= MAX_JOBS:
            raise ToolError(f"You have {MAX_JOBS} tasks running. Stop one with TaskStop.")
        id = secrets.token_hex(6)
        jobs[id] = job = Job(self._environment.job_folder / f"{id}.output")
        stale = [jobs.pop(each).output for each in ended[:-_KEPT_JOBS]]

        def prepare() -> None:
            make_private(job.output.parent)
            job.output.touch(0o600)
            for path in stale:
                with suppress(OSError):  # On Windows, another program may hold it open.
                    path.unlink()

        try:
            await trio.to_thread.run_sync(prepare, limiter=_JOB_THREADS.limiter)
        except BaseException:
            del jobs[id]
            raise
        self._environment.nursery.start_soon(self._run_in_background, job, command, seconds)
        return f"Started in the background with task_id {id}. Read its output in {job.output}"

    async def _run_in_background(self, job: Job, command: str, seconds: float) -> None:
        output, ending = _HeadAndTail(MAX_JOB_OUTPUT, MAX_OUTPUT), "Stopped"

        async def spool(data: bytes) -> None:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(_append, job, data, limiter=_JOB_THREADS.limiter)

        async def spool_periodically() -> None:
            while True:
                await trio.sleep(_SPOOL_INTERVAL)
                if data := output.take_head():
                    await spool(data)

        try:
            with job.scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(spool_periodically)
                    ending = await self._run(command, seconds, output.add) or "Exit code 0"
                    nursery.cancel_scope.cancel()
            await spool(output.take_all() + f"\n[{ending}]\n".encode())
        finally:
            job.done.set()


def _append(job: Job, data: bytes) -> None:
    # Not mode "a", which would bring back the file of a client that has left.
    with (
        suppress(OSError),
        open(files.open_private(job.output, os.O_WRONLY | os.O_APPEND), "ab") as file,
    ):
        file.write(data)

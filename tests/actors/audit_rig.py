"""Ways to make a call, to read the audit log, and to keep it from being written."""

import json
from contextlib import contextmanager
from unittest import mock

import pytest
import trio

from .rig import settle

ECHO, HOLD = "mcp__s__echo", "mcp__s__hold"
AUDIT = {"path": "audit"}
LARGE = {"text": "x" * 10_000}


def records(rig):
    return [json.loads(line) for line in (rig.folder / "audit").read_text().splitlines()]


async def call(rig, name=ECHO, **params):
    response = await rig.client().ask("tools/call", name=name, **params)
    await settle()
    return response


@contextmanager
def limited(what, limit):
    resource = pytest.importorskip("resource", reason="not on Windows: it has no resource limits")
    before = resource.getrlimit(what := getattr(resource, f"RLIMIT_{what}"))
    resource.setrlimit(what, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(what, before)


@contextmanager
def broken(rig):
    """Put a folder in the place of the log."""
    # On Windows, a deleted file may keep its name until it is closed.
    (log := rig.folder / "audit").rename(rig.folder / "deleted").unlink()
    log.mkdir()
    yield
    log.rmdir()


def stalled(seconds=10):
    """Make all that is done in a thread take this long."""

    async def run_late(function, *arguments, **options):
        await trio.sleep(seconds)
        return function(*arguments)

    return mock.patch.object(trio.to_thread, "run_sync", run_late)

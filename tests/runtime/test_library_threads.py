"""Users' plain functions that block hold up nothing but their own kind."""

import threading
from contextlib import asynccontextmanager

import trio

from actors.kernel.threads import MAX_THREADS
from runtime import InProcessServer, open_runtime, tool
from tests.support.gateway import PATIENCE, until


class Blocker:
    def __init__(self):
        self._entered, self._released = [], threading.Event()

    def block(self) -> bool:
        self._entered.append(None)
        return self._released.wait()

    @asynccontextmanager
    async def filling_its_threads(self, call, *arguments):
        async with trio.open_nursery() as nursery:
            try:
                for _ in range(MAX_THREADS + 1):
                    nursery.start_soon(call, *arguments)
                await until(lambda: len(self._entered) == MAX_THREADS)
                with trio.fail_after(PATIENCE):
                    assert await trio.to_thread.run_sync(str, "default") == "default"
                    yield
                assert len(self._entered) == MAX_THREADS
            finally:
                self._released.set()


def quick() -> str:
    return "done"


async def test_slow_functions_hold_up_no_other_server_and_no_handler():
    blocker = Blocker()
    servers = {"slow": InProcessServer([blocker.block]), "other": InProcessServer([quick])}
    settings = {"permissions": {"ask": ["mcp__other"]}}
    async with (
        open_runtime(servers=servers, settings=settings, on_approval=lambda _: True) as host,
        blocker.filling_its_threads(host.call, "mcp__slow__block", {}),
    ):
        assert (await host.call("mcp__other__quick", {})).text == "done"


async def test_a_slow_handler_holds_up_no_function():
    blocker = Blocker()
    servers = {"asks": InProcessServer([quick]), "other": InProcessServer([quick])}
    settings = {"permissions": {"ask": ["mcp__asks"]}}
    async with (
        open_runtime(
            servers=servers, settings=settings, on_approval=lambda _: blocker.block()
        ) as host,
        blocker.filling_its_threads(host.call, "mcp__asks__quick", {}),
    ):
        assert (await host.call("mcp__other__quick", {})).text == "done"


async def test_slow_direct_calls_hold_up_no_server():
    blocker = Blocker()
    async with (
        open_runtime(servers={"other": InProcessServer([quick])}) as host,
        blocker.filling_its_threads(tool(blocker.block).call, {}),
    ):
        assert (await host.call("mcp__other__quick", {})).text == "done"

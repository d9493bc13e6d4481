import os

import pytest
import trio
from hypothesis import settings

from tests.interop import stock
from tests.support.gateway import Gateway
from tests.support.replicas import Replicas
from tests.support.valkey import ValkeyServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
async def gateway(tmp_path):
    gateway = Gateway(tmp_path)
    try:
        yield gateway
    finally:
        with trio.CancelScope(shield=True):
            await gateway.aclose()


@pytest.fixture
async def replicas(tmp_path, valkey):
    replicas = Replicas(tmp_path, valkey.url)
    try:
        yield replicas
    finally:
        with trio.CancelScope(shield=True):
            await replicas.aclose()


@pytest.fixture
def valkey(tmp_path):
    with ValkeyServer(tmp_path / "valkey") as server:
        yield server


@pytest.fixture
def bubblewrap(monkeypatch):
    """Puts bwrap on the PATH. Ask for it before `gateway`, which copies the environment."""
    monkeypatch.setenv(
        "PATH", os.environ["PATH"] + os.pathsep + os.path.dirname(stock.bubblewrap())
    )


@pytest.fixture
def collector(monkeypatch):
    """A receiver of traces, to which every runtime that starts from now on exports."""
    from tests.support.collector import Collector

    with Collector() as collector:
        for name, value in collector.env.items():
            monkeypatch.setenv(name, value)
        yield collector

import subprocess
import sys
import time

import pytest
import trio

from tests.support.client_files import Machine
from tests.support.desk import Desk
from tests.support.gateway import free_port, listening
from tests.support.sign_in import AUTHORITY, User
from transports.credentials.store_key import KEY_VARIABLE


@pytest.fixture(scope="module")
def authority_origin():
    argv = [sys.executable, AUTHORITY, str(port := free_port())]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as server:
        while server.poll() is None and not listening(port):
            time.sleep(0.02)
        yield f"http://127.0.0.1:{port}"
        server.kill()


@pytest.fixture
def user(authority_origin, tmp_path, monkeypatch):
    for kind in "STATE", "CACHE":
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(tmp_path / kind))
    monkeypatch.setenv(KEY_VARIABLE, "k" * 32)
    user = User(authority_origin, tmp_path / "config.json")
    with user.browser:
        user.turn(reset=True)
        user.configure()
        yield user


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path, monkeypatch)


@pytest.fixture(params=["load_and_report", "import_"])
def read(request, machine):
    """Reads another client's file in each of the two ways."""
    return getattr(machine, request.param)


@pytest.fixture
async def desk(gateway):
    desk = Desk(gateway)
    try:
        yield desk
    finally:
        with trio.CancelScope(shield=True):
            await desk.aclose()

"""The control channel on Windows: a port on loopback, and a private file that holds its token."""

import base64
import json
import socket
from pathlib import Path

import pytest
import trio

from runtime.control import instances, listener
from runtime.control.listener import ControlListener
from tests.support.gateway import PATIENCE
from tests.support.system import only_on_windows, owner_only

pytestmark = only_on_windows


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "config.toml"


@pytest.mark.parametrize("shown", ["right", "wrong", "half", "none"])
async def test_only_the_whole_token_admits(config, nursery, monkeypatch, shown):
    async def greet(stream):
        await stream.send_all(b"welcome")

    if shown in ("half", "none"):
        monkeypatch.setattr(listener, "_TOKEN_TIMEOUT", 0.2)
    (control := ControlListener(config, "attach", "attach", None, "")).open()
    nursery.start_soon(control.serve, greet)
    [instance] = instances.running(config)
    address = json.loads(Path(instance.socket).read_bytes())
    token = base64.b64decode(address["token"])
    wrong = token[:-1] + bytes([token[-1] ^ 1])
    with trio.fail_after(PATIENCE):
        async with await trio.open_tcp_stream("127.0.0.1", address["port"]) as stream:
            await stream.send_all(
                {"right": token, "wrong": wrong, "half": token[:16]}.get(shown, b"")
            )
            assert await stream.receive_some() == (b"welcome" if shown == "right" else b"")
    control.close()


def test_its_files_are_the_owners_alone_and_go_with_it(config):
    with instances.open_instance(config, "attach") as control:
        assert control.listener.getsockname()[0] == "127.0.0.1" and len(control.token) == 32
        kept = list(config.parent.glob("state/*/instances/**/*"))
        assert len(kept) == 3 and all(map(owner_only, kept))
    assert not any(each.exists() for each in kept)


def test_port_of_a_stale_record_gets_no_connection(config):
    with instances.open_instance(config, "attach") as control:
        [instance] = instances.running(config)
        [record] = config.parent.rglob("*.json")
        saved = record.read_bytes()
    with socket.create_server(("127.0.0.1", 0)) as successor:
        address = {"port": successor.getsockname()[1], "token": "c2VjcmV0"}
        Path(control.path).parent.mkdir()
        Path(control.path).write_text(json.dumps(address))
        record.write_bytes(saved)
        assert instances.has_crashed(instance)
        assert instances.running(config) == []
        successor.setblocking(False)
        with pytest.raises(BlockingIOError):
            successor.accept()
    assert not list(record.parent.iterdir())


def test_a_reader_of_the_record_neither_delays_a_stop_nor_makes_it_a_crash(config, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("It waited for the reader"))
    with instances.open_instance(config, "attach"):
        [instance] = instances.running(config)
        [record] = config.parent.rglob("*.json")
        reader = record.open()
    with reader:
        assert not instances.has_crashed(instance) and instances.running(config) == []
    assert instances.running(config) == [] and not list(record.parent.iterdir())


def test_config_that_is_not_there_yet_is_matched_in_any_letter_case(config):
    other = config.with_name("CONFIG.TOML")
    with instances.open_instance(config, "attach"):
        assert instances.running(other) and instances.log_file(other) == instances.log_file(config)

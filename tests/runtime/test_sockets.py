"""The endpoint's listeners and the control socket."""

import os
import socket
from pathlib import Path

import pytest

from runtime.app.listeners import listen
from runtime.config import ConfigError, from_table, parse_address
from runtime.control import instances
from runtime.errors import Error
from tests.support.system import not_on_windows, owner_only

from .test_library import own_folders  # noqa: F401


async def test_a_certificate_that_cannot_be_read_is_a_config_error(tmp_path):
    (tmp_path / "tls.pem").write_text("not a certificate")
    config = from_table({"endpoint": {"tls_cert": "tls.pem"}}, tmp_path / "config.toml", {})
    with pytest.raises(ConfigError, match="in PEM form"):
        await listen(config, parse_address("127.0.0.1:0"))


async def test_beyond_loopback_needs_clients_and_warns_without_tls(tmp_path, monkeypatch, caplog):
    async def bind_nothing(port, host):
        raise OSError(0, "not bound")

    monkeypatch.setattr("trio.open_tcp_listeners", bind_nothing)
    path, address = tmp_path / "config.toml", parse_address("0.0.0.0:0")
    with pytest.raises(ConfigError, match="needs authentication"):
        await listen(from_table({"servers": {}}, path, {}), address)
    with pytest.raises(Error, match="not bound"):
        await listen(from_table({"clients": {"a": {"token": "a" * 16}}}, path, {}), address)
    assert "in the clear" in caplog.text


async def test_a_port_in_use_is_explained(tmp_path):
    config = from_table({"servers": {}}, tmp_path / "config.toml", {})
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = parse_address(f"127.0.0.1:{taken.getsockname()[1]}")
        with pytest.raises(Error, match="already running"):
            await listen(config, address)


def test_a_control_socket_is_private_and_found_only_by_its_config(tmp_path):
    with instances.open_instance(config := tmp_path / "a.toml", "stdio"):
        (instance,) = instances.running(config)
        path = Path(instance.socket)
        assert owner_only(path) and owner_only(path.parent)
        assert not instances.running(tmp_path / "b.toml")
    assert not path.parent.exists()


@not_on_windows("its folder is in the user's own profile")
def test_a_control_socket_in_another_users_folder_is_not_used(tmp_path, monkeypatch):
    with instances.open_instance(config := tmp_path / "a.toml", "stdio"):
        (instance,) = instances.running(config)
        another_user = os.getuid() + 1
        monkeypatch.setattr(os, "getuid", lambda: another_user)
        with pytest.raises(PermissionError, match="another user's"):
            instances.connect(instance).close()
        assert not instances.running(config) and Path(instance.socket).exists()


def test_a_damaged_record_hides_no_other_instance(tmp_path):
    with instances.open_instance(config := tmp_path / "a.toml", "stdio"):
        (record,) = tmp_path.rglob("instances/*.json")
        record.with_name("damaged.json").write_text("{")
        assert [each.pid for each in instances.running(config)] == [os.getpid()]

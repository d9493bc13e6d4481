"""A scratch home to run a client in, with a proxy that refuses whatever is not for loopback."""

import json
import os
from contextlib import suppress
from pathlib import Path

import trio

from tests.interop import stock

PATIENCE = 120  # Only ever reached when a test is about to fail.


class Home:
    def __init__(self, folder):
        self.folder = folder
        self.project = folder / "project"
        self.project.mkdir(parents=True)
        self.refused = []
        self.env = {
            "HOME": str(folder),
            "PATH": f"{Path(stock.node()).parent}:{os.defpath}",
            "LANG": "C.UTF-8",
            "XDG_CONFIG_HOME": str(folder / ".config"),
            "XDG_CACHE_HOME": str(folder / ".cache"),
            "XDG_DATA_HOME": str(folder / ".local/share"),
            "XDG_STATE_HOME": str(folder / ".local/state"),
            "DBUS_SESSION_BUS_ADDRESS": f"unix:path={folder}/no-bus",  # Not the user's keyring.
            "PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring",
            "NODE_USE_ENV_PROXY": "1",  # Node's own `fetch` ignores the proxy without it.
        }

    async def start(self, nursery):
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        await nursery.start(trio.serve_listeners, self._refuse, listeners)
        proxy = f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}"
        self.proxies = dict.fromkeys(["http_proxy", "https_proxy", "all_proxy"], proxy)
        self.proxies["no_proxy"] = "127.0.0.1"
        self.env |= self.proxies | {name.upper(): value for name, value in self.proxies.items()}

    async def _refuse(self, stream):
        with suppress(trio.BrokenResourceError):
            self.refused.append((await stream.receive_some()).partition(b"\r\n")[0].decode())
            await stream.send_all(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    async def run(self, *argv, status=0):
        """Runs a command in the project folder, and returns what it printed."""
        with trio.fail_after(PATIENCE):
            done = await trio.run_process(
                list(map(str, argv)),
                capture_stdout=True,
                capture_stderr=True,
                check=False,
                env=self.env,
                cwd=self.project,
            )
        assert done.returncode == status, (done.stdout + done.stderr).decode()
        assert not self.refused, "Something tried to leave loopback."
        return done.stdout.decode()

"""A real Valkey on loopback, which a test can stop, freeze and start again empty."""

import signal
import subprocess
import time

from tests.interop import stock
from tests.support.gateway import free_port, listening


class ValkeyServer:
    """Its methods block, for a few milliseconds."""

    def __init__(self, folder, *options, port=None):
        self.folder, self.options = folder, options
        self.port = port or free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def argv(self):
        where = "--bind", "127.0.0.1", "--port", self.port, "--dir", self.folder
        return [stock.valkey(), *where, "--save", "", *self.options]

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        with open(self.folder / "valkey.log", "ab") as log:
            self.process = subprocess.Popen(list(map(str, self.argv())), stdout=log, stderr=log)
        while not listening(self.port):
            assert self.process.poll() is None, (self.folder / "valkey.log").read_text()
            time.sleep(0.01)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def cli(self, *words):
        """What `valkey-cli` prints for a command."""
        argv = stock.valkey().removesuffix("server") + "cli", "-p", self.port, *words
        return subprocess.check_output(list(map(str, argv)), timeout=30).decode("latin-1").strip()

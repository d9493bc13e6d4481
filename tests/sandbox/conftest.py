import attrs
import pytest

from transports.sandbox.settings import Sandbox
from transports.stdio import Command, open_launcher
from transports.stdio.job import run_job

from .network import net  # noqa: F401


class Machine:
    """A home folder with a key in it and a project, and a way to run commands in a sandbox."""

    def __init__(self, folder):
        self.folder, self.home, self.project = folder, folder / "home", folder / "home/project"
        self.key = self.file("home/.ssh/key", "the key")
        self.project.mkdir()
        self.hidden = []
        self.env = {"PATH": "/usr/bin:/bin"}

    def file(self, name, text="", mode=0o644):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path

    def command(self, argv, **listed):
        sandbox = Sandbox(cache=self.folder / "cache", find_hidden=lambda: self.hidden)
        listed = {key: tuple(values) for key, values in listed.items()}
        argv = ["sh", "-c", argv] if isinstance(argv, str) else list(map(str, argv))
        return Command(argv, self.env, self.project, attrs.evolve(sandbox, **listed))

    async def run(self, argv, **listed):
        """Returns all that it printed."""
        output = bytearray()
        async with open_launcher() as launcher:
            self.code = await run_job(self.command(argv, **listed), launcher, output.extend)
        return output.decode().strip()


@pytest.fixture
def machine(bubblewrap, tmp_path, monkeypatch):
    machine = Machine(tmp_path)
    monkeypatch.setenv("HOME", str(machine.home))
    return machine

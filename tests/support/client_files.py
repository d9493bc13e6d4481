"""A scratch home and project, in which tests put other clients' files."""

import json

import tomlkit
from click.testing import CliRunner

from runtime.cli.import_command import import_
from runtime.config import load
from runtime.config.clients import Folders

from .system import WINDOWS


def home_variables(home):
    """Returns the variables that put the user's files in one folder, laid out as on Linux."""
    if not WINDOWS:
        return {"HOME": str(home)}
    folders = {"USERPROFILE": "", "APPDATA": ".config", "LOCALAPPDATA": ".local"}
    # These lay out the runtime's own folders as on Linux too.
    folders |= {"XDG_CONFIG_HOME": ".config", "XDG_STATE_HOME": ".local/state"}
    folders |= {"XDG_CACHE_HOME": ".cache"}
    return {name: str(home / each) for name, each in folders.items()}


class Machine:
    """Paths start with `~/`, with `/` for the system's settings, or else in the project."""

    def __init__(self, folder, monkeypatch):
        self.home, self.project, self.system = folder / "home", folder / "project", folder / "etc"
        self.target = folder / "own/config.toml"
        self.environ = home_variables(self.home)
        self.project.mkdir()
        monkeypatch.chdir(self.project)
        monkeypatch.setattr("os.environ", self.environ)
        monkeypatch.setattr(Folders, "system", lambda _, name, *elsewhere: self.system / name)
        monkeypatch.setattr(Folders, "apps", Folders.roaming)

    def path(self, name):
        if name.startswith("~/"):
            return self.home / name[2:]
        return self.system / name[1:] if name.startswith("/") else self.project / name

    def save(self, files):
        for name, content in files.items():
            path = self.path(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            dump = tomlkit.dumps if path.suffix == ".toml" else json.dumps
            path.write_bytes((content if isinstance(content, str) else dump(content)).encode())

    def load(self, files):
        """Saves the files, and loads the first."""
        self.save(files)
        return load(self.path(next(iter(files))), self.environ)

    def import_(self, files):
        """Saves the files, and returns the config that `import` writes. `said` is its report."""
        self.save(files)
        result = CliRunner().invoke(import_, [str(self.target)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        self.said = result.output
        return load(self.target, self.environ) if self.target.exists() else None

    def load_and_report(self, files):
        config = self.load(files)
        problems = [
            f"{name}: {each.problem}" for name, each in config.servers.items() if each.problem
        ]
        self.said = "\n".join([*config.warnings, *problems])
        return config

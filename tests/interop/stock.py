"""Outside programs, installed into .stock/ on first use."""

import shutil
import subprocess
from pathlib import Path

HOME = Path(__file__).parents[2] / ".stock"


def once(name, build):
    folder = HOME / name
    if not (folder / ".ready").exists():
        folder.mkdir(parents=True, exist_ok=True)
        build(folder)
        (folder / ".ready").touch()
    return folder


def run(*argv):
    subprocess.run(list(map(str, argv)), check=True)


def npm(name, *packages):
    """The folder of the commands that `packages` bring."""
    assert shutil.which("npm"), "These tests need Node.js and npm."
    folder = once(name, lambda to: run("npm", "install", "--silent", "--prefix", to, *packages))
    return folder / "node_modules/.bin"


def reference_servers():
    names = "filesystem", "memory", "everything"
    return npm("servers", *(f"@modelcontextprotocol/server-{name}@2026.8.31" for name in names))

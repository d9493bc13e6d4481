"""Windows' Python, Node and bash from conda-forge, and what the tests need of PyPI and npm."""

import shutil
import tomllib
import zlib
from pathlib import Path

from tests.interop import stock

from .prefix import windows_path

ROOT = Path(__file__).parents[2]
EXTRAS = "cluster", "console", "otel", "scripts"
FOR_TESTS = (
    "authlib flask hypothesis psutil pytest pytest-cov pytest-trio pytest-xdist pyyaml trustme"
)


def from_conda_forge(name, package):
    def build(folder):
        shutil.rmtree(folder / "env", ignore_errors=True)
        create = "micromamba", "create", "-qy", "--platform", "win-64", "-c", "conda-forge"
        stock.run(*create, "-p", folder / "env", package)
        # Packages for Linux's layout. Windows could not have this beside `Lib`.
        shutil.rmtree(folder / "env/lib", ignore_errors=True)

    return stock.once(f"windows-{name}", build) / "env"


def make_venv(prefix):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [each for name in EXTRAS for each in project["optional-dependencies"][name]]
    packages = *project["dependencies"], *extras, *FOR_TESTS.split()
    constraints = ROOT / "constraints.txt"

    def build(folder):
        prefix.check(from_conda_forge("python", "python=3.11") / "python.exe", "-m", "venv", folder)
        # Windows' own pip, since another would judge the packages' markers for Linux.
        pip = folder / "Scripts/python.exe", "-m", "pip", "install", "--quiet", "--no-compile"
        prefix.check(*pip, "--only-binary", ":all:", "-c", windows_path(constraints), *packages)

    versions = zlib.crc32(f"{packages}{constraints.read_text()}".encode())
    venv = stock.once(f"windows-venv-{versions:08x}", build)
    (venv / "Lib/site-packages/project.pth").write_text(windows_path(ROOT), "utf-8")
    shutil.copy(Path(__file__).parent / "site/sitecustomize.py", venv / "Lib/site-packages")
    return venv


def install(prefix):
    """Returns the environment's python.exe, and the variables that lead tests to other programs."""
    scripts = make_venv(prefix) / "Scripts"
    return scripts / "python.exe", {
        "WINEPATH": ";".join(map(windows_path, [scripts, from_conda_forge("node", "nodejs=22")])),
        "TESTS_NODE_MODULES": windows_path(stock.reference_servers().parent),
        "TESTS_BASH": windows_path(
            from_conda_forge("bash", "m2-bash") / "Library/usr/bin/bash.exe"
        ),
    }

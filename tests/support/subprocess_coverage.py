"""A pytest plugin that extends `--cov` to the `runtime` commands that tests start.

Coverage's own way to follow subprocesses is a variable in the environment. Servers and puppets
would inherit it and be slowed, so here the runtime's command line is changed instead.
"""

from tests.support.gateway import RUNTIME


def pytest_configure(config):
    if config.getoption("--cov") and not config.getoption("--no-cov"):
        # The command runs in a scratch folder, so both paths are absolute.
        settings, data = config.rootpath / "pyproject.toml", config.rootpath / ".coverage"
        RUNTIME[1:1] = ["-m", "coverage", "run", f"--rcfile={settings}", f"--data-file={data}"]

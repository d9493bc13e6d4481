"""A pytest plugin that prepares a run with `--cov`. Without that option it does nothing."""

import subprocess
import sys


def pytest_configure(config):
    if config.getoption("--cov") and not config.getoption("--no-cov"):
        measure_runtime_commands(config.rootpath)
        if not hasattr(config, "workerinput"):  # Once, and not again in each xdist worker.
            cache_unicode_tables()


def measure_runtime_commands(root):
    """Makes the `runtime` commands that tests start run under coverage.

    Coverage's own way to follow subprocesses is a variable in the environment. Servers and puppets
    would inherit it and be slowed, so the runtime's command line is changed instead.
    """
    # Imported late, because plugins are loaded before coverage starts.
    from tests.support.gateway import RUNTIME

    options = f"--rcfile={root / 'pyproject.toml'}", f"--data-file={root / '.coverage'}"
    RUNTIME[1:1] = ["-m", "coverage", "run", *options]


def cache_unicode_tables():
    """Has Hypothesis build its Unicode tables in a process that is not measured.

    In a fresh checkout the first test of arbitrary text would build them, which under coverage
    takes long enough to fail Hypothesis's health check.
    """
    code = "from hypothesis import find, strategies; find(strategies.text(), bool)"
    subprocess.run([sys.executable, "-c", code], check=True)

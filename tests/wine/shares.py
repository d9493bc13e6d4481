"""A pytest plugin that runs every Nth test, so that several Wines can share a run."""


def pytest_addoption(parser):
    parser.addoption("--share", nargs=2, type=int, metavar=("INDEX", "COUNT"))


def pytest_collection_modifyitems(config, items):
    index, count = config.getoption("--share")
    items[:] = items[index::count]

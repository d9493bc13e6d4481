from tests.runtime.conftest import desk  # noqa: F401

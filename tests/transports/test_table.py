"""The table of transports."""

import pytest

from transports.dial_settings import DialSettings
from transports.remote import Remote
from transports.table import TRANSPORTS


@pytest.mark.parametrize("type", TRANSPORTS)
def test_each_row_names_a_function_that_makes_a_dial(type):
    remote = Remote("http://server.invalid/", request_timeout=1)
    settings = DialSettings(command=None, launcher=None, remote=remote, factory="a:b", folder=None)
    assert hasattr(TRANSPORTS[type].make_dial(settings)(), "__aenter__")
